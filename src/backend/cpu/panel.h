/* One matrix of any floating-point or complex dtype that LAPACK has. */
#ifndef TN_BACKEND_CPU_PANEL_H
#define TN_BACKEND_CPU_PANEL_H

#include "backend/cpu/lapack.h"
#include "backend/cpu/panel_kernels.h"

#include <complex.h>
#include <string.h>

/* A member of tn_gemm has that name. */
#undef complex
typedef double _Complex tn_wide;

typedef struct {
    char *data;
    int rows, columns;
    tn_dtype dtype;
    int64_t row_stride, column_stride; /* in elements; one of them is 1 */
} tn_panel;

/* Dense and column-major, as LAPACK takes them. */
static inline tn_panel tn_dense_panel(char *data, int rows, int columns, tn_dtype dtype) {
    return (tn_panel){data, rows, columns, dtype, 1, rows};
}

static inline tn_matrix tn_matrix_of(tn_panel x) {
    return (tn_matrix){x.data, x.row_stride, x.column_stride};
}

static inline size_t tn_panel_bytes(tn_panel x) {
    return (size_t)((int64_t)x.rows * x.columns * tn_itemsize(x.dtype));
}

static inline void *tn_entry(tn_panel x, int64_t row, int64_t column) {
    return x.data + (row * x.row_stride + column * x.column_stride) * tn_itemsize(x.dtype);
}

static inline tn_panel tn_part_of(tn_panel x, int row, int column, int rows, int columns) {
    return (tn_panel){tn_entry(x, row, column), rows, columns, x.dtype, x.row_stride,
                      x.column_stride};
}

/* The transpose. */
static inline tn_panel tn_turned(tn_panel x) {
    return (tn_panel){x.data, x.columns, x.rows, x.dtype, x.column_stride, x.row_stride};
}

static inline tn_wide tn_get(tn_panel x, int64_t row, int64_t column) {
    int64_t i = row * x.row_stride + column * x.column_stride;
    return x.dtype == TN_F32   ? ((const float *)x.data)[i]
           : x.dtype == TN_F64 ? ((const double *)x.data)[i]
           : x.dtype == TN_C64 ? ((const float _Complex *)x.data)[i]
                               : ((const tn_wide *)x.data)[i];
}

static inline void tn_put(tn_panel x, int64_t row, int64_t column, tn_wide value) {
    int64_t i = row * x.row_stride + column * x.column_stride;
    if (x.dtype == TN_F32)
        ((float *)x.data)[i] = (float)creal(value);
    else if (x.dtype == TN_F64)
        ((double *)x.data)[i] = creal(value);
    else if (x.dtype == TN_C64)
        ((float _Complex *)x.data)[i] = (float _Complex)value;
    else
        ((tn_wide *)x.data)[i] = value;
}

/* A number as BLAS reads it, until the end of the enclosing block. */
#define TN_BLAS_NUMBER(dtype, value) tn_blas_number(&(tn_wide){0}, dtype, value)
static inline void *tn_blas_number(void *room, tn_dtype dtype, tn_wide value) {
    float _Complex narrow = (float _Complex)value;
    return tn_real_dtype(dtype) == TN_F32 ? memcpy(room, &narrow, sizeof narrow)
                                          : memcpy(room, &value, sizeof value);
}

/* Copies between any layouts and dtypes. */
void tn_copy_panel(tn_panel to, tn_panel from);
void tn_conjugate_panel(tn_panel x);
/* Multiplies by 2 to the `exponent`. */
void tn_shift_panel(tn_panel x, int exponent);

/* c = a b, or c = a^H b, or c += a b, on the calling thread. `space` has TN_GEMM_SPACE bytes. */
typedef enum { TN_PRODUCT, TN_ADJOINT_PRODUCT, TN_ADD_PRODUCT } tn_panel_product;
void tn_multiply_panels(tn_panel c, tn_panel_product what, tn_panel a, tn_panel b, void *space);

/* c += a b on up to so many threads of the pool, each with its share of `space`. */
void tn_add_shared_product(tn_panel c, tn_panel a, tn_panel b, int threads, char *space);

/* The rest take column-major panels, and those that they fill are dense. */

void tn_set_identity(tn_panel x);
/* Sets `to` to one triangle of `from`, with the diagonal, and zeros. */
void tn_copy_triangle(tn_panel to, tn_panel from, bool upper);
void tn_scale_column(tn_panel x, int first_row, int column, tn_wide factor);
/* The greatest real or imaginary part, in modulus. It is not finite if one of those is not. */
double tn_largest_part(tn_panel x, bool lower_half);

#endif
