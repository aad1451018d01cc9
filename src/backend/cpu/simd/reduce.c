/* The table of reduction kernels. Other dtypes are converted to one of these as they are read. */
#include "backend/cpu/reduce.h"

#include "backend/cpu/simd/extremes.h"
#include "backend/cpu/simd/fold.h"
#include "backend/cpu/simd/lanes.h"

/* Rows that are combined among themselves before they join a column's total. */
#define BAND 8
/* The most pieces that a search cuts a row into. */
#define STRETCHES 16

#define T f32
#define I i32
#define LOWEST (-__builtin_inff())
#define HIGHEST __builtin_inff()
#include "backend/cpu/simd/reduce_type.h"

#define T f64
#define I i64
#define LOWEST (-__builtin_inf())
#define HIGHEST __builtin_inf()
#include "backend/cpu/simd/reduce_type.h"

#define T u8
#define I i8
#define LOWEST 0
#define HIGHEST UINT8_MAX
#include "backend/cpu/simd/reduce_type.h"

#define T i8
#define I i8
#define LOWEST INT8_MIN
#define HIGHEST INT8_MAX
#include "backend/cpu/simd/reduce_type.h"

#define T i16
#define I i16
#define LOWEST INT16_MIN
#define HIGHEST INT16_MAX
#include "backend/cpu/simd/reduce_type.h"

#define T i32
#define I i32
#define LOWEST INT32_MIN
#define HIGHEST INT32_MAX
#include "backend/cpu/simd/reduce_type.h"

#define T i64
#define I i64
#define LOWEST INT64_MIN
#define HIGHEST INT64_MAX
#include "backend/cpu/simd/reduce_type.h"

#define T u64
#define I i64
#define LOWEST 0
#define HIGHEST UINT64_MAX
#include "backend/cpu/simd/reduce_type.h"

/* clang-format off */
#define REDUCERS(X)                                                                 \
    X(F32, f32, SUM) X(F32, f32, PROD) X(F32, f32, SQUARES)                         \
    X(F64, f64, SUM) X(F64, f64, PROD) X(F64, f64, SQUARES)                         \
    X(U64, u64, SUM) X(U64, u64, PROD) ROW_SEARCHERS(X)
#define ROW_SEARCHERS(X)                                                            \
    X(U8, u8, MAX) X(I8, i8, MAX) X(I16, i16, MAX)                                  \
    X(U8, u8, MIN) X(I8, i8, MIN) X(I16, i16, MIN) COLUMN_SEARCHERS(X)
#define COLUMN_SEARCHERS(X)                                                             \
    X(F32, f32, MAX) X(F64, f64, MAX) X(I32, i32, MAX) X(I64, i64, MAX) X(U64, u64, MAX) \
    X(F32, f32, MIN) X(F64, f64, MIN) X(I32, i32, MIN) X(I64, i64, MIN) X(U64, u64, MIN)
/* clang-format on */

#define REDUCER(DTYPE, T, KIND)                                      \
    static void rows_##T##_##KIND(const tn_reduce_block *block) {    \
        reduce_rows_##T(TN_REDUCE_##KIND, *block);                   \
    }                                                                \
    static void columns_##T##_##KIND(const tn_reduce_block *block) { \
        reduce_columns_##T(TN_REDUCE_##KIND, *block);                \
    }
REDUCERS(REDUCER)

#define ROW_SEARCHER(DTYPE, T, KIND)                                     \
    static void search_rows_##T##_##KIND(const tn_reduce_block *block) { \
        search_rows_##T(TN_REDUCE_##KIND, rows_##T##_##KIND, block);     \
    }
ROW_SEARCHERS(ROW_SEARCHER)

#define COLUMN_SEARCHER(DTYPE, T, KIND)                                     \
    static void search_columns_##T##_##KIND(const tn_reduce_block *block) { \
        search_columns_##T(TN_REDUCE_##KIND, *block);                       \
    }
COLUMN_SEARCHERS(COLUMN_SEARCHER)

/* Complex sums are real sums of the two parts. */
#define T f32
#define I i32
#include "backend/cpu/simd/complex_product.h"

#define T f64
#define I i64
#include "backend/cpu/simd/complex_product.h"

#define SCALE(T)                                                                                  \
    static void scale_##T(void *y, int64_t count, int64_t factor, double divisor) {               \
        /* A mean divides alone, so that it cannot overflow on the way. */                        \
        bool divides = divisor >= (double)factor;                                                 \
        T up = divides ? 1 : (T)factor, down = (T)(divides ? divisor / (double)factor : divisor); \
        for (int64_t i = 0; i < count; i += LANES(T)) {                                           \
            store_some_##T((T *)y + i, load_some_##T((T *)y + i, count - i) * up / down,          \
                           count - i);                                                            \
        }                                                                                         \
    }
SCALE(f32)
SCALE(f64)

static void scale_u64(void *y, int64_t count, int64_t factor, double divisor) {
    (void)divisor;
    for (int64_t i = 0; i < count; i++)
        ((u64 *)y)[i] *= (u64)factor;
}

#define REDUCER_ENTRY(DTYPE, T, KIND) \
    [TN_##DTYPE][TN_REDUCE_##KIND] = {rows_##T##_##KIND, columns_##T##_##KIND},
#define ROW_ENTRY(DTYPE, T, KIND) [TN_##DTYPE][TN_REDUCE_##KIND].rows = search_rows_##T##_##KIND,
#define COLUMN_ENTRY(DTYPE, T, KIND) \
    [TN_##DTYPE][TN_REDUCE_##KIND].columns = search_columns_##T##_##KIND,

const tn_reduce_kernels TN_SIMD(tn_reduce_kernels) = {
    .reduce = {[TN_C64][TN_REDUCE_PROD] = {complex_rows_f32, complex_columns_f32},
               [TN_C128][TN_REDUCE_PROD] = {complex_rows_f64, complex_columns_f64},
               REDUCERS(REDUCER_ENTRY)},
    .search = {ROW_SEARCHERS(ROW_ENTRY) COLUMN_SEARCHERS(COLUMN_ENTRY)},
    .scale = {[TN_F32] = scale_f32, [TN_F64] = scale_f64, [TN_U64] = scale_u64},
};
