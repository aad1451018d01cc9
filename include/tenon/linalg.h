/* Linear algebra on the matrices in the last two axes; the axes before them are a batch. Matrices
 * are f32, f64, c64 or c128, with m rows and n columns, and k is the lesser of those. A matrix that
 * an op cannot take is TN_ERROR_BAD_MATRIX, with its place in the batch. A function with several
 * results stores them through pointers, of which any may be NULL; on failure each result is NULL.
 * docs/linalg.md gives the derivatives at repeated and zero values. */
#ifndef TENON_LINALG_H
#define TENON_LINALG_H

#include <tenon/view.h>

/** The x for which `a` x = `b`. `b` is one vector, or matrices whose batch broadcasts with that of
 * `a`. A singular matrix is an error. */
TN_API tn_tensor *tn_linalg_solve(tn_tensor *a, tn_tensor *b);

typedef struct {
    bool left;          /**< solve a x = b; else x a = b */
    bool unitriangular; /**< take the diagonal as ones, without reading it */
} tn_triangular_options;
#define TN_TRIANGULAR(...) TN_OPTIONS(tn_triangular_options, .left = true, __VA_ARGS__)

/** Solves for x, reading only the `upper` or the lower triangle of `a`. A zero on the diagonal is
 * an error. */
TN_API tn_tensor *tn_linalg_solve_triangular(tn_tensor *a, tn_tensor *b, bool upper,
                                             const tn_triangular_options *options);
/** The inverse. A singular matrix is an error. */
TN_API tn_tensor *tn_linalg_inv(tn_tensor *x);
/** The determinant. Its first derivative is right at singular matrices too. */
TN_API tn_tensor *tn_linalg_det(tn_tensor *x);
/** The determinant as a sign of modulus 1 and the real logarithm of its modulus, which does not
 * overflow. A singular matrix gives 0 and -inf. */
TN_API tn_status tn_linalg_slogdet(tn_tensor *x, tn_tensor **sign, tn_tensor **logabsdet);

/** The lower triangle L for which `x` = L L^H, or with `upper` its adjoint. It reads that triangle
 * of `x`. A matrix that is not positive definite is an error. */
TN_API tn_tensor *tn_linalg_cholesky(tn_tensor *x, bool upper);
/** `x` = P L U, by partial pivoting: a permutation [m, m], a lower triangle [m, k] with ones on its
 * diagonal, and an upper triangle [k, n]. The matrix may be singular. */
TN_API tn_status tn_linalg_lu(tn_tensor *x, tn_tensor **p, tn_tensor **l, tn_tensor **u);

/** Whether a unitary factor has k columns, or is square. */
typedef enum { TN_FACTORS_REDUCED, TN_FACTORS_COMPLETE } tn_factors;

/** `x` = Q R, where Q has orthonormal columns and R is an upper triangle with a real diagonal. The
 * derivative needs the first k columns of `x` to be independent. */
TN_API tn_status tn_linalg_qr(tn_tensor *x, tn_factors mode, tn_tensor **q, tn_tensor **r);

typedef struct {
    double broadening; /**< if positive, derivatives use d / (d^2 + broadening) for 1 / d */
} tn_vectors_options;
#define TN_VECTORS(...) TN_OPTIONS(tn_vectors_options, .broadening = 0, __VA_ARGS__)

/** The rising real eigenvalues of a Hermitian matrix, of which it reads the lower triangle, and its
 * orthonormal eigenvectors as columns. The largest entry of each is real and positive. */
TN_API tn_status tn_linalg_eigh(tn_tensor *x, tn_tensor **values, tn_tensor **vectors,
                                const tn_vectors_options *options);
/** The rising real eigenvalues of a Hermitian matrix, of which it reads the lower triangle. */
TN_API tn_tensor *tn_linalg_eigvalsh(tn_tensor *x);
/** The complex eigenvalues, in no certain order, and unit eigenvectors as columns. The largest
 * entry of each is real and positive. */
TN_API tn_status tn_linalg_eig(tn_tensor *x, tn_tensor **values, tn_tensor **vectors,
                               const tn_vectors_options *options);
/** The complex eigenvalues, in no certain order. */
TN_API tn_tensor *tn_linalg_eigvals(tn_tensor *x);

/** `x` = U diag(S) Vh, with k falling real singular values. The largest entry of each of the first
 * k columns of U is real and positive. */
TN_API tn_status tn_linalg_svd(tn_tensor *x, tn_factors mode, tn_tensor **u, tn_tensor **s,
                               tn_tensor **vh, const tn_vectors_options *options);
/** The falling real singular values. */
TN_API tn_tensor *tn_linalg_svdvals(tn_tensor *x);

typedef struct {
    int64_t rank;      /**< the most values to keep, unless TN_NONE */
    double rtol;       /**< if positive, also drop those up to this times the largest */
    double broadening; /**< if positive, derivatives use d / (d^2 + broadening) for 1 / d */
} tn_truncation_options;
#define TN_TRUNCATION(...) TN_OPTIONS(tn_truncation_options, .rank = TN_NONE, __VA_ARGS__)

/** The largest singular values with their vectors, and the discarded weight: the sum of the squares
 * of the others. With `rtol` the shapes depend on the data, and a batch keeps as many values as any
 * of its matrices needs. */
TN_API tn_status tn_linalg_truncated_svd(tn_tensor *x, tn_tensor **u, tn_tensor **s, tn_tensor **vh,
                                         tn_tensor **discarded,
                                         const tn_truncation_options *options);

/** How many singular values exceed `rtol` times the largest, as i64. `rtol` broadcasts to the
 * batch; NULL stands for max(m, n) times the dtype's epsilon. */
TN_API tn_tensor *tn_linalg_matrix_rank(tn_tensor *x, tn_tensor *rtol);
/** The pseudo-inverse, from the singular values that tn_linalg_matrix_rank counts. */
TN_API tn_tensor *tn_linalg_pinv(tn_tensor *x, tn_tensor *rtol);
/** The shortest x that minimizes |`a` x - `b`|, the squared residual of each column, and the rank
 * and singular values of `a`. `b` is one vector, or matrices. `rtol` is as for the rank. */
TN_API tn_status tn_linalg_lstsq(tn_tensor *a, tn_tensor *b, tn_tensor *rtol, tn_tensor **solution,
                                 tn_tensor **residuals, tn_tensor **rank,
                                 tn_tensor **singular_values);
/** `x` = U P, where U is the nearest matrix with orthonormal columns (or rows, if it is wide), and
 * P [n, n] is Hermitian and positive semidefinite. */
TN_API tn_status tn_linalg_polar(tn_tensor *x, tn_tensor **u, tn_tensor **p);

/** A square matrix of any numeric dtype to the power `n`. A negative one takes the inverse. */
TN_API tn_tensor *tn_linalg_matrix_power(tn_tensor *x, int64_t n);
/** The matrix exponential. */
TN_API tn_tensor *tn_linalg_matrix_exp(tn_tensor *x);
/** The principal square root. It is an error if there is none, or if `x` is real and has a negative
 * eigenvalue. */
TN_API tn_tensor *tn_linalg_matrix_sqrt(tn_tensor *x);

/** The real `ord`-norm over some axes, without overflow: sum(|x|^ord)^(1/ord). An infinite `ord`
 * gives the largest or smallest modulus, and 0 the count of values that are not zero. */
TN_API tn_tensor *tn_linalg_vector_norm(tn_tensor *x, double ord, tn_ints axes, bool keepdims);

typedef enum {
    TN_NORM_FROBENIUS,
    TN_NORM_NUCLEAR,  /**< the sum of the singular values */
    TN_NORM_2,        /**< the largest of them */
    TN_NORM_MINUS_2,  /**< the smallest */
    TN_NORM_1,        /**< the largest sum of moduli down a column */
    TN_NORM_MINUS_1,  /**< the smallest */
    TN_NORM_INF,      /**< the largest sum of moduli along a row */
    TN_NORM_MINUS_INF /**< the smallest */
} tn_matrix_norm;

/** A real norm of each matrix. */
TN_API tn_tensor *tn_linalg_matrix_norm(tn_tensor *x, tn_matrix_norm ord, bool keepdims);
/** A view of a diagonal of each matrix. A positive `offset` is above the main one. */
TN_API tn_tensor *tn_linalg_diagonal(tn_tensor *x, int64_t offset);
/** The sum along a diagonal of each matrix, in the dtype that tn_sum gives. */
TN_API tn_tensor *tn_linalg_trace(tn_tensor *x, int64_t offset);
/** The cross product along `axis`, which has size 3 in both and is best counted from the end. The
 * other axes broadcast. */
TN_API tn_tensor *tn_linalg_cross(tn_tensor *a, tn_tensor *b, int axis);

#endif
