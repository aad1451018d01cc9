/* The matrix square root and Sylvester's equation, which are recurrences in Schur's basis. */
#include "backend/cpu/factor.h"

/* a = q t q^H. A Hermitian matrix keeps its dtype, and its t is diagonal. Any other becomes c128.
 */
typedef struct {
    tn_panel q, t, other, product; /* the last two are work space */
    bool diagonal;
    double epsilon;    /* of the matrix's own dtype */
    double negligible; /* as an eigenvalue */
} schur_form;

static double size_of(tn_wide value) {
    return fabs(creal(value)) + fabs(cimag(value));
}

static bool is_hermitian(tn_panel x, double tolerance) {
    for (int j = 0; j < x.rows; j++)
        for (int i = j; i < x.rows; i++)
            if (size_of(tn_get(x, i, j) - conj(tn_get(x, j, i))) > tolerance)
                return false;
    return true;
}

static tn_matrix_fault decompose(tn_factoring *f, schur_form *s) {
    int n = f->a.rows, info, sorted;
    s->epsilon = tn_real_dtype(f->a.dtype) == TN_F32 ? FLT_EPSILON : DBL_EPSILON;
    s->diagonal = is_hermitian(f->a, 8 * s->epsilon * f->largest);
    tn_panel *panels[] = {&s->q, &s->t, &s->other, &s->product};
    for (int i = 0; i < 4; i++)
        *panels[i] = tn_take_panel(f, n, n, s->diagonal ? f->a.dtype : TN_C128);
    if (s->diagonal) {
        tn_panel values = tn_take_panel(f, n, 1, tn_real_dtype(f->a.dtype));
        info = (int)tn_diagonalize(*f, f->a, values, s->q);
        memset(s->t.data, 0, tn_panel_bytes(s->t));
        for (int i = 0; i < n; i++)
            tn_put(s->t, i, i, tn_get(values, i, 0));
    } else {
        tn_copy_panel(s->t, f->a);
        TN_LAPACK(gees, TN_C128, "V", "N", NULL, &n, s->t.data, &n, &sorted, f->spare, s->q.data,
                  &n, f->work, &f->work_size, f->real_work, f->integers, &info);
    }
    s->negligible = (16 + sqrt(n)) * s->epsilon * tn_largest_part(s->t, false);
    return info ? TN_MATRIX_UNCONVERGED : TN_MATRIX_FINE;
}

/* Takes `x` into the basis, as q^H x q, or back out of it. */
static void change_basis(const schur_form *s, tn_panel x, bool into) {
    const void *one = TN_BLAS_NUMBER(x.dtype, 1), *zero = TN_BLAS_NUMBER(x.dtype, 0);
    const int *n = &x.rows;
    TN_LAPACK(gemm, x.dtype, into ? "C" : "N", "N", n, n, n, one, s->q.data, n, x.data, n, zero,
              s->product.data, n);
    TN_LAPACK(gemm, x.dtype, "N", into ? "N" : "C", n, n, n, one, s->product.data, n, s->q.data, n,
              zero, x.data, n);
}

/* Subtracts `factor` times the first `count` entries of a column of `from` from one of `to`. Both
 * are c128. */
static void subtract_column(tn_panel to, int column, tn_panel from, int source, int count,
                            tn_wide factor) {
    tn_wide *y = tn_entry(to, 0, column);
    const tn_wide *x = tn_entry(from, 0, source);
    for (int i = 0; i < count; i++)
        y[i] -= factor * x[i];
}

/* Overwrites t with its root, a column at a time from the diagonal upward. */
static tn_matrix_fault triangular_root(const schur_form *s) {
    tn_panel t = s->t;
    for (int j = 0; j < t.rows; j++) {
        tn_wide value = tn_get(t, j, j);
        /* Rounding must not put an eigenvalue below zero, or across the branch cut. */
        if (creal(value) < 0 && fabs(cimag(value)) <= s->negligible)
            value = creal(value) < -s->negligible ? creal(value) : 0;
        if (cimag(csqrt(value)) != 0 && tn_isdtype(t.dtype, TN_KIND_FLOAT))
            return TN_MATRIX_NO_REAL_ROOT;
        tn_put(t, j, j, csqrt(value));
        for (int i = j - 1; !s->diagonal && i >= 0; i--) {
            tn_wide sum = tn_get(t, i, i) + tn_get(t, j, j), rest = tn_get(t, i, j);
            if (sum == 0 && size_of(rest) > s->negligible)
                return TN_MATRIX_NO_ROOT;
            tn_put(t, i, j, sum == 0 ? 0 : rest / sum);
            subtract_column(t, j, t, i, i, tn_get(t, i, j));
        }
    }
    return TN_MATRIX_FINE;
}

static bool is_nearly_real(tn_panel x, double tolerance) {
    for (int64_t i = 0; i < (int64_t)x.rows * x.columns; i++)
        if (fabs(cimag(tn_get(x, i, 0))) > tolerance)
            return false;
    return true;
}

tn_matrix_fault tn_factor_sqrt(tn_factoring *f) {
    schur_form s;
    tn_matrix_fault fault = decompose(f, &s);
    if (fault || (fault = triangular_root(&s)))
        return fault;
    change_basis(&s, s.t, false);
    tn_copy_panel(f->out[0], s.t);
    bool fits = tn_isdtype(f->a.dtype, TN_KIND_COMPLEX) ||
                is_nearly_real(s.t, 8 * sqrt(s.epsilon) * tn_largest_part(s.t, false));
    return fits ? TN_MATRIX_FINE : TN_MATRIX_NO_REAL_ROOT;
}

tn_matrix_fault tn_factor_sylvester(tn_factoring *f) {
    schur_form s;
    if (decompose(f, &s))
        return TN_MATRIX_UNCONVERGED;
    tn_panel z = s.other, t = s.t;
    tn_copy_panel(z, f->b);
    change_basis(&s, z, true);
    for (int j = 0; j < z.rows; j++) {
        for (int k = 0; !s.diagonal && k < j; k++)
            subtract_column(z, j, z, k, z.rows, tn_get(t, k, j));
        for (int i = z.rows - 1; i >= 0; i--) {
            tn_wide sum = tn_get(t, i, i) + tn_get(t, j, j);
            tn_put(z, i, j, size_of(sum) <= s.negligible ? 0 : tn_get(z, i, j) / sum);
            if (!s.diagonal)
                subtract_column(z, j, t, i, i, tn_get(z, i, j));
        }
    }
    change_basis(&s, z, false);
    tn_copy_panel(f->out[0], z);
    return TN_MATRIX_FINE;
}
