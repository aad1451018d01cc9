/* TN_PRIMITIVE_LINALG: one routine on each matrix of a batch.
 *
 * The outputs share their leading axes, and those of the inputs broadcast to them. Matrices are
 * f32, f64, c64 or c128, and k is the lesser of m and n. The output overlaps no input.
 *
 *   routine     inputs                 outputs
 *   SOLVE       a [n, n], b [n, r]     x, where a x = b
 *   SUBSTITUTE  the same               the same, reading one triangle of a
 *   PIVOTS      a [n, n]               [n] values whose product is the determinant
 *   ADJUGATE    a [n, n]               the determinant times the inverse, even if there is none
 *   LU          a [m, n]               i64 rows [m], l [m, k], u [k, n], where a[rows] = l u
 *   CHOLESKY    a [n, n]               l, from the lower triangle
 *   QR          a [m, n]               q [m, k or m], r [k or m, n]
 *   EIGH        a [n, n]               rising real values [n], perhaps vectors; from the lower half
 *   SVD         a [m, n]               falling real values [k], perhaps u [m, k or m] and vh
 *   EIG         a [n, n]               complex values [n], perhaps vectors
 *   SQRT        a [n, n]               the principal square root
 *   SYLVESTER   a [n, n], c [n, n]     z, where a z + z a = c; 0 in the directions left open
 *   SQUARINGS   a [n, n], real s []    a, squared s times
 *   CHECK       bool []                0; unless `deferred`, `fault` where the input is true
 *
 * The entry of largest modulus in each eigenvector, and in each of the first k columns of u, is
 * real and positive. From EIGH to SYLVESTER, a matrix that is not finite gives NaN throughout. */
#ifndef TN_KERNEL_LINALG_H
#define TN_KERNEL_LINALG_H

#include <stdbool.h>
#include <stdint.h>

typedef enum {
    TN_LINALG_SOLVE,
    TN_LINALG_SUBSTITUTE,
    TN_LINALG_PIVOTS,
    TN_LINALG_ADJUGATE,
    TN_LINALG_LU,
    TN_LINALG_CHOLESKY,
    TN_LINALG_QR,
    TN_LINALG_EIGH,
    TN_LINALG_SVD,
    TN_LINALG_EIG,
    TN_LINALG_SQRT,
    TN_LINALG_SYLVESTER,
    TN_LINALG_SQUARINGS,
    TN_LINALG_CHECK
} tn_linalg_routine;

/* What can be wrong with one matrix. */
typedef enum {
    TN_MATRIX_FINE,
    TN_MATRIX_SINGULAR,
    TN_MATRIX_INDEFINITE,
    TN_MATRIX_UNCONVERGED,
    TN_MATRIX_NO_ROOT,
    TN_MATRIX_NO_REAL_ROOT,
    TN_MATRIX_MIXED_VECTORS,
    TN_MATRIX_FREE_COLUMNS,
    TN_MATRIX_LOW_RANK,
    TN_MATRIX_DEPENDENT,
    TN_MATRIX_DEFECTIVE,
    TN_MATRIX_SINGULAR_ROOT,
    TN_MATRIX_FIRST_ORDER_ONLY
} tn_matrix_fault;

typedef struct {
    int16_t routine;   /* a tn_linalg_routine */
    int16_t fault;     /* CHECK: a tn_matrix_fault */
    bool upper, unit;  /* SUBSTITUTE: which triangle, and whether its diagonal is taken as ones */
    bool complete;     /* QR, SVD: the unitary factors are square */
    bool deferred;     /* CHECK */
    double broadening; /* for derivative rules alone */
} tn_linalg_params;

#endif
