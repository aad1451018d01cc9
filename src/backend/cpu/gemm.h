/* One thread's matrix product: the kernel under matmul and convolution. */
#ifndef TN_BACKEND_CPU_GEMM_H
#define TN_BACKEND_CPU_GEMM_H

#include "backend/cpu/isa.h"
#include "backend/cpu/move.h"
#include "core/dtype.h"

typedef struct {
    char *data;
    int64_t row_stride, column_stride; /* in elements, signed */
} tn_matrix;

static inline tn_matrix tn_transposed(tn_matrix x) {
    return (tn_matrix){x.data, x.column_stride, x.row_stride};
}

/* The part of `x` that starts at a row and a column. */
static inline tn_matrix tn_matrix_from(tn_matrix x, int64_t row, int64_t column, int64_t itemsize) {
    x.data += (row * x.row_stride + column * x.column_stride) * itemsize;
    return x;
}

/* Fastest if the columns of `to` are adjacent. */
static inline void tn_move_matrix(tn_matrix to, tn_matrix from, int64_t rows, int64_t columns,
                                  int64_t size) {
    tn_find_mover(size)(to.data, from.data,
                        &(tn_span){rows, to.row_stride * size, from.row_stride * size},
                        &(tn_span){columns, to.column_stride * size, from.column_stride * size});
}

/* c [m, n] = a [m, k] b [k, n] + bias. No size is 0, and the columns of c are adjacent. */
typedef struct {
    int64_t m, n, k;
    tn_matrix a, b, c;
    /* If not NULL, each row's or column's offset in elements, in place of the stride. With these, a
     * can be the windows of an image, which are then never copied out. For real dtypes. */
    const int64_t *a_rows, *a_columns, *c_rows;
    const char *bias; /* NULL, or n adjacent values that are added to each row */
    bool accumulate;  /* add to what c holds; there is then no bias */
    bool complex, conj_a, conj_b;
    /* If not NULL, b is one of a series of dense panels that come from beyond the caches, and this
     * is the next. It is fetched meanwhile. */
    const char *next_b;
} tn_gemm;

static inline bool tn_has_tables(const tn_gemm *g) {
    return g->a_rows || g->a_columns || g->c_rows;
}

static inline bool tn_is_plain_gemm(const tn_gemm *g) {
    return !g->complex && !tn_has_tables(g);
}

/* The product that makes the transpose of c, but for the bias. */
static inline tn_gemm tn_transposed_gemm(tn_gemm g) {
    tn_gemm turned = g;
    turned.m = g.n, turned.a = tn_transposed(g.b), turned.conj_a = g.conj_b;
    turned.n = g.m, turned.b = tn_transposed(g.a), turned.conj_b = g.conj_a;
    turned.c = tn_transposed(g.c);
    return turned;
}

typedef struct {
    int64_t size;
    int64_t strides[3]; /* of a, b and c, in elements */
} tn_batch_axis;

typedef struct {
    /* `space` is aligned, and has tn_gemm_space bytes. */
    void (*multiply)(const tn_gemm *gemm, void *space);
    /* Does all the products along an axis with one in each lane, unless that would not pay: then it
     * returns false. Its sums are accurate at any length. */
    bool (*multiply_across)(const tn_gemm *first, const tn_batch_axis *axis);
    /* Moves `count` real values of `recent` into `total`, but for what rounding would lose, which
     * stays behind. Sums that gather in `recent` between calls are accurate at any length. */
    void (*settle)(void *total, void *recent, int64_t count);
} tn_gemm_kernels;

TN_SIMD_DECLARE(tn_gemm_kernels, tn_gemm_f32);
TN_SIMD_DECLARE(tn_gemm_kernels, tn_gemm_f64);
TN_SIMD_DECLARE(tn_gemm_kernels, tn_gemm_u32);
TN_SIMD_DECLARE(tn_gemm_kernels, tn_gemm_u64);

/* The kernels for a dtype of at least 32 bits. Signed integers wrap just as unsigned ones do. */
static inline const tn_gemm_kernels *tn_find_gemm(tn_dtype dtype) {
    dtype = tn_real_dtype(dtype);
    return dtype == TN_F32           ? TN_SIMD_PICK(tn_gemm_f32)
           : dtype == TN_F64         ? TN_SIMD_PICK(tn_gemm_f64)
           : tn_itemsize(dtype) == 4 ? TN_SIMD_PICK(tn_gemm_u32)
                                     : TN_SIMD_PICK(tn_gemm_u64);
}

/* Kernels whose a and b hold pairs of bf16 along k, and whose c is f32; NULL unless the CPU does
 * those faster than f32. They read subnormal values as 0. */
static inline const tn_gemm_kernels *tn_find_bf16_gemm(void) {
#ifdef __x86_64__
    extern const tn_gemm_kernels tn_gemm_bf16_pairs;
    if (tn_cpu_isa() == TN_AVX512 && __builtin_cpu_is("amd") &&
        __builtin_cpu_supports("avx512bf16"))
        return &tn_gemm_bf16_pairs;
#endif
    return NULL;
}

/* The most work space that any product needs. */
#define TN_GEMM_SPACE (576 << 10)

/* The work space for a product whose b is at most [k, n]: a multiple of 64 bytes. */
static inline int64_t tn_gemm_space(int64_t k, int64_t n, tn_dtype dtype) {
    if (k > 256 || n > 64)
        return TN_GEMM_SPACE;
    int64_t row_bytes = (n * tn_itemsize(dtype) + 63) & -64;
    return row_bytes * k * (tn_isdtype(dtype, TN_KIND_COMPLEX) ? 2 : 1);
}

#endif
