/* Values whose dtype is known only at run time. A cell holds one in its dtype's SOURCE type.
 * EACH_DTYPE(X) gives X the number and the name of each dtype. */
#ifndef CELLS_CL
#define CELLS_CL

#include "dtypes.cl"

typedef union {
    u64 words[2], as_u64;
    i64 as_i64;
    f32 as_f32;
    c64 as_c64;
    WITH_F64(f64 as_f64; c128 as_c128;)
} cell;

#define HELD_IN(x, T) (x).PASTE(as_, PASTE(SOURCE_, T))
#define TAKEN_FROM(x, T) NOT_ROUNDED(T, HELD_IN(x, T))
#define NOT_ROUNDED(T, x) PASTE(not_rounded_, T)(x)
#define DEFINE_NOT_ROUNDED(number, T)                       \
    INLINE value_##T not_rounded_##T(PASTE(SOURCE_, T) x) { \
        return x;                                           \
    }
EACH_DTYPE(DEFINE_NOT_ROUNDED)

OUTLINE cell load_cell(int dtype, GLOBAL const char *address) {
    cell y = {{0, 0}};
    switch (dtype) {
#define LOAD_CELL(number, T)              \
    case number:                          \
        HELD_IN(y, T) = LOAD(T, address); \
        break;
        EACH_DTYPE(LOAD_CELL)
    }
    return y;
}

OUTLINE void store_cell(int dtype, GLOBAL char *address, cell x) {
    switch (dtype) {
#define STORE_CELL(number, T)                \
    case number:                             \
        STORE(T, address, TAKEN_FROM(x, T)); \
        break;
        EACH_DTYPE(STORE_CELL)
    }
}

#define CAST_CELL(number, T)                       \
    case number:                                   \
        HELD_IN(y, T) = PASTE(T##_from_, FROM)(x); \
        break;
#define DEFINE_CAST_CELL                                   \
    OUTLINE cell PASTE(cell_from_, FROM)(int to, FROM x) { \
        cell y = {{0, 0}};                                 \
        switch (to) { EACH_DTYPE(CAST_CELL) }              \
        return y;                                          \
    }
/* clang-format off */
#define FROM i64
DEFINE_CAST_CELL
#undef FROM
#define FROM u64
DEFINE_CAST_CELL
#undef FROM
#define FROM f32
DEFINE_CAST_CELL
#undef FROM
#define FROM c64
DEFINE_CAST_CELL
#undef FROM
#if HAS_F64
#define FROM f64
DEFINE_CAST_CELL
#undef FROM
#define FROM c128
DEFINE_CAST_CELL
#undef FROM
#endif
/* clang-format on */

OUTLINE cell cast_cell(int to, int from, cell x) {
    switch (from) {
#define CAST_FROM(number, T) \
    case number:             \
        return PASTE(cell_from_, PASTE(SOURCE_, T))(to, HELD_IN(x, T));
        EACH_DTYPE(CAST_FROM)
    }
    return x;
}

OUTLINE cell conjugate_cell(int dtype, cell x) {
    switch (dtype) {
#define CONJUGATE_CELL(number, T)                       \
    case number:                                        \
        HELD_IN(x, T) = CONJUGATE(T, TAKEN_FROM(x, T)); \
        break;
        EACH_DTYPE(CONJUGATE_CELL)
    }
    return x;
}

#endif
