/* The words for bools, which are held as masks of bytes. T is `truth`. */
typedef int8_t truth;
typedef vi8 vtruth;

/* clang-format off */
INLINE V OP(load)(const void *from)                     { return load_i8(from) != 0; }
INLINE V OP(load_part)(const void *from, int64_t count) { return load_mask(from, count, 1); }
INLINE void OP(store)(void *to, V x)                    { store_i8(to, x & 1); }
INLINE void OP(store_part)(void *to, V x, int64_t count) { store_mask(to, x, count, 1); }
INLINE V OP(constant)(double value) { return splat_i8(value != 0 ? -1 : 0); }

INLINE V OP(add)(V x, V z)          { return x | z; }
INLINE V OP(multiply)(V x, V z)     { return x & z; }
INLINE V OP(maximum)(V x, V z)      { return x | z; }
INLINE V OP(minimum)(V x, V z)      { return x & z; }
INLINE V OP(isinf)(V x)             { return x & 0; }
INLINE V OP(equal)(V x, V z)        { return ~(x ^ z); }
INLINE V OP(not_equal)(V x, V z)    { return x ^ z; }
INLINE V OP(less)(V x, V z)         { return ~x & z; }
INLINE V OP(less_equal)(V x, V z)   { return ~x | z; }
INLINE V OP(where)(V c, V x, V z)   { return select_i8(c, x, z); }
/* clang-format on */
