/* The words that bools, integers and real floats share. */

/* clang-format off */
INLINE u8 OP(equal)(VALUE(T) x, VALUE(T) z)      { return x == z; }
INLINE u8 OP(not_equal)(VALUE(T) x, VALUE(T) z)  { return x != z; }
INLINE u8 OP(less)(VALUE(T) x, VALUE(T) z)       { return x < z; }
INLINE u8 OP(less_equal)(VALUE(T) x, VALUE(T) z) { return x <= z; }

INLINE VALUE(T) OP(maximum)(VALUE(T) x, VALUE(T) z)     { return x < z || z != z ? z : x; }
INLINE VALUE(T) OP(minimum)(VALUE(T) x, VALUE(T) z)     { return z < x || z != z ? z : x; }
INLINE VALUE(T) OP(where)(u8 c, VALUE(T) x, VALUE(T) z) { return c ? x : z; }
/* clang-format on */
