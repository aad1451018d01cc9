/* What TN_PRIMITIVE_LINALG hands its two kinds of kernel: those that take a vector of small
 * matrices at a time, and those that take one larger matrix. */
#ifndef TN_BACKEND_CPU_LINALG_H
#define TN_BACKEND_CPU_LINALG_H

#include "backend/cpu/isa.h"
#include "core/dtype.h"
#include "kernel/linalg.h"

/* Dense matrices, `step` bytes apart. A vector is one column. */
typedef struct {
    char *data;
    int64_t rows, columns, step;
    tn_dtype dtype;
    bool column_major; /* only the first input of tn_large_linalg may be */
} tn_matrices;

typedef struct {
    tn_linalg_params params;
    int output_count;
    int threads; /* of the pool, for each matrix */
    tn_matrices in[2], out[3];
} tn_linalg_job;

typedef struct {
    tn_matrix_fault fault;
    int64_t place; /* of the first matrix with a fault */
} tn_linalg_outcome;

typedef struct {
    /* The bytes of aligned work space that `run` needs. */
    int64_t (*space)(const tn_linalg_job *job);
    /* Does the matrices from `begin` to before `end`. */
    tn_linalg_outcome (*run)(const tn_linalg_job *job, int64_t begin, int64_t end, void *space);
} tn_linalg_kernels;

/* For the routines up to SVD. */
TN_SIMD_DECLARE(tn_linalg_kernels, tn_small_linalg_f32);
TN_SIMD_DECLARE(tn_linalg_kernels, tn_small_linalg_f64);
TN_SIMD_DECLARE(tn_linalg_kernels, tn_small_linalg_c64);
TN_SIMD_DECLARE(tn_linalg_kernels, tn_small_linalg_c128);

/* For those up to SYLVESTER, on matrices with elements, between tn_lapack_begin and tn_lapack_end.
 * `space` is -1 past LAPACK's 32-bit sizes. */
extern const tn_linalg_kernels tn_large_linalg;

#endif
