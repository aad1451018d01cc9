/* Eigenvalues and singular values of one matrix. It is reduced to a band, LAPACK solves that, and
 * reflect.c takes the vectors back. */
#include "backend/cpu/factor.h"
#include "backend/cpu/pointwise.h"

/* Brings a matrix whose squares could leave the range to about 1. Returns the exponent taken out.
 */
static int normalize(const tn_factoring *f, tn_panel a) {
    int exponent;
    frexp(f->largest, &exponent);
    if (abs(exponent) < 30)
        return 0;
    tn_shift_panel(a, -exponent);
    return exponent;
}

/* Makes the largest entry of a unit column real and positive, and returns the factor that did. */
static tn_wide fix_phase(tn_panel x, int column) {
    int64_t place = tn_find_panel_kernels(x.dtype)->largest_place(tn_entry(x, 0, column), x.rows);
    double modulus = cabs(tn_get(x, place, column));
    tn_wide factor = conj(tn_get(x, place, column)) / modulus;
    if (factor != 1)
        tn_scale_column(x, 0, column, factor);
    tn_put(x, place, column, modulus);
    return factor;
}

tn_matrix_fault tn_diagonalize(tn_factoring f, tn_panel a, tn_panel values, tn_panel vectors) {
    int n = a.rows, exponent = normalize(&f, a), info;
    tn_panel beside = tn_take_panel(&f, n, 1, values.dtype);
    tn_panel taus = tn_take_panel(&f, n - 1, 1, a.dtype);
    bool widened = vectors.data && vectors.dtype != values.dtype;
    tn_panel real = widened ? tn_take_panel(&f, n, n, values.dtype) : vectors;
    TN_LAPACK(sytrd, a.dtype, "L", &n, a.data, &n, values.data, beside.data, taus.data, f.work,
              &f.work_size, &info);
    TN_LAPACK(stedc, values.dtype, vectors.data ? "I" : "N", &n, values.data, beside.data,
              real.data, &n, f.real_work, &f.real_work_size, f.integers, &f.integer_count, &info);
    if (info)
        return TN_MATRIX_UNCONVERGED;
    tn_shift_panel(values, exponent);
    if (widened)
        tn_copy_panel(vectors, real);
    if (vectors.data)
        tn_reflect(&f, tn_part_of(a, 1, 0, n - 1, n - 1), taus, tn_part_of(vectors, 1, 0, n - 1, n),
                   false);
    return TN_MATRIX_FINE;
}

tn_matrix_fault tn_factor_eigh(tn_factoring *f) {
    tn_matrix_fault fault = tn_diagonalize(*f, f->a, f->out[0], f->out[1]);
    for (int j = 0; !fault && j < f->out[1].columns; j++)
        fix_phase(f->out[1], j);
    return fault;
}

/* The SVD of an `a` that is not wide. `u` starts as an identity, and has no data, like `vh`, if
 * vectors are not wanted. */
static tn_matrix_fault svd_by_band(tn_factoring *f, tn_panel a, tn_panel u, tn_panel vh) {
    tn_panel s = f->out[0];
    int n = a.columns, order = u.data ? n : 1, info;
    tn_panel beside = tn_take_panel(f, n, 1, s.dtype);
    tn_panel left_taus = tn_take_panel(f, n, 1, a.dtype),
             right_taus = tn_take_panel(f, n, 1, a.dtype);
    tn_panel left = tn_take_panel(f, order, order, s.dtype);
    tn_panel right = tn_take_panel(f, order, order, s.dtype);
    tn_bidiagonalize(*f, a, &(tn_band){s, beside, left_taus, right_taus});
    TN_LAPACK(bdsdc, s.dtype, "U", u.data ? "I" : "N", &n, s.data, beside.data, left.data, &order,
              right.data, &order, f->work, f->integers, f->real_work, f->integers, &info);
    if (info || !u.data)
        return info ? TN_MATRIX_UNCONVERGED : TN_MATRIX_FINE;
    tn_copy_panel(tn_part_of(u, 0, 0, n, n), left);
    tn_reflect(f, a, left_taus, u, false);
    /* The rows hold the conjugates of their reflectors, which act on the transpose of vh. */
    tn_copy_panel(vh, right);
    tn_conjugate_panel(right_taus);
    tn_reflect(f, tn_part_of(tn_turned(a), 1, 0, n - 1, n - 1),
               tn_part_of(right_taus, 0, 0, n - 1, 1), tn_part_of(tn_turned(vh), 1, 0, n - 1, n),
               false);
    return TN_MATRIX_FINE;
}

/* A tall matrix is cheaper by way of the triangle of its QR. */
static tn_matrix_fault svd_of_tall(tn_factoring *f, tn_panel a, tn_panel u, tn_panel vh) {
    int n = a.columns;
    if (a.rows - n < n / 2)
        return svd_by_band(f, a, u, vh);
    tn_panel taus = tn_triangulate(f, a), r = tn_take_panel(f, n, n, a.dtype);
    tn_copy_triangle(r, a, true);
    tn_matrix_fault fault = svd_by_band(f, r, u.data ? tn_part_of(u, 0, 0, n, n) : u, vh);
    if (u.data)
        tn_reflect(f, a, taus, u, false);
    return fault;
}

tn_matrix_fault tn_factor_svd(tn_factoring *f) {
    tn_panel a = f->a, u = f->out[1], vh = f->out[2];
    int k = f->out[0].rows, exponent = normalize(f, a);
    bool wide = a.columns > a.rows;
    if (wide) {
        a = tn_take_panel(f, a.columns, a.rows, a.dtype);
        tn_copy_panel(a, tn_turned(f->a));
    }
    if (u.data)
        tn_set_identity(wide ? vh : u);
    if (wide ? svd_of_tall(f, a, tn_turned(vh), tn_turned(u)) : svd_of_tall(f, a, u, vh))
        return TN_MATRIX_UNCONVERGED;
    tn_shift_panel(f->out[0], exponent);
    tn_panel factors = tn_take_panel(f, k, 1, a.dtype);
    for (int j = 0; u.data && j < k; j++)
        tn_put(factors, j, 0, conj(fix_phase(u, j)));
    tn_pointwise_kernel *multiply = tn_find_pointwise(TN_OP_multiply, a.dtype);
    for (int j = 0; j < vh.columns; j++)
        multiply(k, tn_entry(vh, 0, j), tn_entry(vh, 0, j), factors.data, NULL);
    return TN_MATRIX_FINE;
}

/* Of a conjugate pair of vectors, LAPACK stores the first one's real and imaginary parts. */
static void unpack_pairs(const tn_factoring *f, tn_panel parts, tn_panel packed) {
    for (int j = 0; j < parts.rows; j++) {
        double imaginary = creal(tn_get(parts, j, 1));
        tn_put(f->out[0], j, 0, tn_get(parts, j, 0) + I * imaginary);
        int first = imaginary < 0 ? j - 1 : j;
        for (int i = 0; i < f->out[1].rows; i++) {
            tn_wide other = imaginary == 0 ? 0 : I * tn_get(packed, i, first + 1);
            tn_put(f->out[1], i, j, tn_get(packed, i, first) + (imaginary < 0 ? -other : other));
        }
    }
}

tn_matrix_fault tn_factor_eig(tn_factoring *f) {
    tn_panel a = f->a, v = f->out[1];
    const char *job = v.data ? "V" : "N";
    int n = a.rows, info;
    /* Given room, LAPACK clears blocks of it, which would be most of the work on a small matrix. */
    f->work_size = n <= 16 ? 4 * n : f->work_size;
    tn_panel parts = tn_take_panel(f, n, 2, a.dtype),
             packed = tn_take_panel(f, n, v.columns, a.dtype);
    bool is_complex = tn_isdtype(a.dtype, TN_KIND_COMPLEX);
    if (is_complex)
        TN_LAPACK(geev, a.dtype, "N", job, &n, a.data, &n, f->out[0].data, v.data, &n, v.data, &n,
                  f->work, &f->work_size, f->real_work, &info);
    else
        TN_LAPACK(geev, a.dtype, "N", job, &n, a.data, &n, parts.data, tn_entry(parts, 0, 1),
                  packed.data, &n, packed.data, &n, f->work, &f->work_size, &info);
    if (info)
        return TN_MATRIX_UNCONVERGED;
    if (!is_complex)
        unpack_pairs(f, parts, packed);
    for (int j = 0; j < v.columns; j++)
        fix_phase(v, j);
    return TN_MATRIX_FINE;
}
