/* One column-major matrix of any dtype, as the routines on LAPACK see it. */
#ifndef TN_BACKEND_CPU_FACTOR_H
#define TN_BACKEND_CPU_FACTOR_H

#include "backend/cpu/lapack.h"
#include "kernel/linalg.h"

#include <complex.h>
#include <float.h>
#include <math.h>
#include <string.h>

typedef struct {
    char *data;
    int rows, columns;
    tn_dtype dtype;
} tn_panel;

/* One matrix's operands, and its work space: `work` has `work_size` values of `a`'s dtype. */
typedef struct {
    tn_linalg_params params;
    bool vectors; /* there is more than one output */
    tn_panel a, b, out[3];
    char *work, *real_work;
    char *spare; /* 2 n values of c128, and after them what the routine asks for */
    int *integers;
    int work_size, real_work_size, integer_count;
} tn_factoring;

typedef tn_matrix_fault tn_factor_fn(const tn_factoring *f);
tn_factor_fn tn_factor_sqrt, tn_factor_sylvester;

/* Overwrites a Hermitian `a` with its eigenvectors, if they are wanted. */
tn_matrix_fault tn_diagonalize(const tn_factoring *f, tn_panel a, bool vectors, void *values);

static inline size_t tn_panel_bytes(tn_panel x) {
    return (size_t)((int64_t)x.rows * x.columns * tn_itemsize(x.dtype));
}

static inline void *tn_entry(tn_panel x, int64_t row, int64_t column) {
    return x.data + (row + column * x.rows) * tn_itemsize(x.dtype);
}

static inline double complex tn_get(tn_panel x, int64_t row, int64_t column) {
    int64_t i = row + column * x.rows;
    return x.dtype == TN_F32   ? ((const float *)x.data)[i]
           : x.dtype == TN_F64 ? ((const double *)x.data)[i]
           : x.dtype == TN_C64 ? ((const float complex *)x.data)[i]
                               : ((const double complex *)x.data)[i];
}

static inline void tn_put(tn_panel x, int64_t row, int64_t column, double complex value) {
    int64_t i = row + column * x.rows;
    if (x.dtype == TN_F32)
        ((float *)x.data)[i] = (float)creal(value);
    else if (x.dtype == TN_F64)
        ((double *)x.data)[i] = creal(value);
    else if (x.dtype == TN_C64)
        ((float complex *)x.data)[i] = (float complex)value;
    else
        ((double complex *)x.data)[i] = value;
}

/* A number as BLAS reads it, until the end of the enclosing block. */
#define TN_BLAS_NUMBER(dtype, value) tn_blas_number(&(double complex){0}, dtype, value)
static inline void *tn_blas_number(void *room, tn_dtype dtype, double complex value) {
    float complex narrow = (float complex)value;
    return tn_real_dtype(dtype) == TN_F32 ? memcpy(room, &narrow, sizeof narrow)
                                          : memcpy(room, &value, sizeof value);
}

#endif
