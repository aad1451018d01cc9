/* The functions u f(s) vh of a matrix: the pseudo-inverse, where f is 1 / s or 0, and the polar
 * factor, where it is 1. Their derivatives are divided differences of f, which unlike those of u
 * and vh stay finite at repeated values. */
#include "ops/linalg/svd.h"

/* The inputs of the op. The attrs' `unit` says that f is 1. */
enum { MATRIX, VALUE, U, S, VH, F };

enum { QR_FROM = 12 }; /* rows and columns */

typedef struct {
    tn_tensor *null; /* where both of two values count as zero */
    tn_tensor *gaps; /* (f j - f i) / (s j - s i) */
    tn_tensor *sums; /* (f j + f i) / (s j + s i) */
} quotients;

static quotients quotients_of(tn_tensor *s, tn_tensor *f, bool unit) {
    tn_tensor *kept = tn_astype(f, TN_BOOL), *both = tn_logical_and(as_row(kept), as_column(kept));
    quotients q;
    if (unit) {
        q.null = tn_less_equal(sums_of(tn_detach(s)), tn_spectrum_of(tn_detach(s), 0).tolerance);
        q.gaps = number(s, 0);
    } else {
        q.null = tn_logical_not(tn_logical_or(as_row(kept), as_column(kept)));
        tn_tensor *across = tn_inverse_unless(gaps_of(s), tn_logical_or(both, q.null), 0);
        q.gaps = tn_subtract(tn_multiply(gaps_of(f), across), tn_multiply(as_row(f), as_column(f)));
    }
    q.sums = tn_multiply(sums_of(f), tn_inverse_unless(sums_of(s), q.null, 0));
    return q;
}

/* The derivative is its own adjoint, so this is the rule for both modes. */
static void function_rule(const tn_rule *rule, tn_tensor **derivatives) {
    const char *name = rule->call->name;
    bool unit = ((const tn_linalg_params *)rule->call->attrs)->unit;
    tn_tensor *u = rule->inputs[U], *v = adjoint(rule->inputs[VH]), *d = rule->seeds[0];
    if (!d || d->count == 0)
        return;
    bool wide = is_tall(v);
    if (wide)
        u = v, v = rule->inputs[U], d = adjoint(d);
    quotients q = quotients_of(rule->inputs[S], rule->inputs[F], unit);
    tn_tensor *d_v = tn_matmul(d, v), *p = tn_matmul(adjoint(u), d_v), *apart = skew_part(p);
    tn_tensor *away = is_tall(u) ? outside(u, d_v, p) : NULL;
    if (unit) {
        tn_refuse(name, TN_MATRIX_LOW_RANK, tn_significant(apart, q.null, largest_entry(d)));
        if (away)
            tn_refuse(name, TN_MATRIX_LOW_RANK,
                      tn_significant(away, as_row(diagonal_of(q.null)), largest_entry(d)));
    }
    tn_tensor *left =
        tn_matmul(u, tn_add(tn_multiply(hermitian_part(p), q.gaps), tn_multiply(apart, q.sums)));
    if (away)
        left = tn_add(left, tn_multiply(away, as_row(diagonal_of(q.sums))));
    tn_tensor *result = wide ? tn_matmul(v, adjoint(left)) : tn_matmul(left, adjoint(v));
    if (tn_is_differentiated(rule->inputs[S]))
        result =
            tn_first_order_only(name, result, rule->inputs[S], tn_kinks(rule->inputs[S], true));
    derivatives[0] = result;
}

static unsigned saves_factors(const tn_call *call, const bool *wanted) {
    (void)call, (void)wanted;
    return TN_SAVE_INPUT(U) | TN_SAVE_INPUT(S) | TN_SAVE_INPUT(VH) | TN_SAVE_INPUT(F);
}

static tn_tensor *function_of(const char *name, tn_tensor *x, tn_svd d, tn_tensor *f, bool unit) {
    static const tn_op op = {TN_STAND_IN_OP, .saves = saves_factors, .vjp = function_rule,
                             .jvp = function_rule};
    tn_tensor *left = unit ? tn_detach(d.u) : tn_multiply(tn_detach(d.u), as_row(tn_detach(f)));
    tn_tensor *value = tn_matmul(left, tn_detach(d.vh));
    if (!tn_is_differentiated(x))
        return value;
    return tn_linalg_result(&op, name, (tn_linalg_params){.unit = unit},
                            TN_TENSORS(x, value, d.u, d.s, d.vh, f));
}

static tn_status check_tolerance(const char *name, tn_tensor *x, tn_tensor *rtol) {
    TN_TRY(tn_check_matrices(name, x, false));
    if (!rtol)
        return TN_OK;
    TN_TRY(tn_check_tensors(name, TN_TENSORS(rtol)));
    TN_TRY(tn_check_dtype(name, rtol->dtype, TN_KIND_REAL));
    if (!tn_broadcasts_to(tn_shape(rtol), (tn_ints){x->shape, x->rank - 2}))
        return tn_fail(TN_ERROR_BROADCAST, name,
                       "rtol of shape %s does not broadcast to the batch of %s",
                       TN_SHAPE_TEXT(rtol), TN_SHAPE_TEXT(x));
    return TN_OK;
}

/* Which singular values of `x` count. Zero never does, whatever the tolerance. */
static tn_tensor *kept_values(tn_tensor *x, tn_tensor *s, tn_tensor *rtol) {
    double longer = fmax((double)tn_size(x, -2), (double)tn_size(x, -1));
    rtol = rtol ? as_column(tn_astype(tn_detach(rtol), tn_real_dtype(x->dtype)))
                : number(x, longer * epsilon_of(x));
    s = tn_detach(s);
    return tn_greater(s, tn_relu(tn_multiply(tn_slice(s, -1, 0, 1, 1), rtol)));
}

tn_tensor *tn_linalg_matrix_rank(tn_tensor *x, tn_tensor *rtol) {
    if (check_tolerance("matrix_rank", x, rtol))
        return tn_failure();
    tn_linalg_begin(x);
    tn_tensor *kept = kept_values(x, tn_singular_values("matrix_rank", tn_detach(x)), rtol);
    return tn_scope_end_with(tn_count_nonzero(kept, TN_AXES(-1), false));
}

static tn_tensor *pseudo_inverse(const char *name, tn_tensor *x, tn_svd d, tn_tensor *kept) {
    return adjoint(function_of(name, x, d, tn_inverse_unless(d.s, tn_logical_not(kept), 0), false));
}

tn_tensor *tn_linalg_pinv(tn_tensor *x, tn_tensor *rtol) {
    if (check_tolerance("pinv", x, rtol))
        return tn_failure();
    tn_linalg_begin(x);
    tn_svd d = tn_svd_of("pinv", x);
    return tn_scope_end_with(
        tn_contiguous(pseudo_inverse("pinv", x, d, kept_values(x, d.s, rtol))));
}

/* A product with the pseudo-inverse would miss `b` by the condition number times the rounding, so
 * the factors are applied in turn, and that product adds only its derivative. */
static tn_tensor *shortest_solution(tn_tensor *a, tn_svd d, tn_tensor *kept, tn_tensor *b) {
    tn_tensor *inverses = as_column(tn_inverse_unless(tn_detach(d.s), tn_logical_not(kept), 0));
    tn_tensor *x =
        tn_matmul(adjoint(tn_detach(d.vh)),
                  tn_multiply(inverses, tn_matmul(adjoint(tn_detach(d.u)), tn_detach(b))));
    if (!tn_is_differentiated(a) && !tn_is_differentiated(b))
        return x;
    tn_tensor *product = tn_matmul(pseudo_inverse("lstsq", a, d, kept), b);
    return tn_add(x, tn_subtract(product, tn_detach(product)));
}

/* `a` is `whole`, or has its singular values. Those go to `*values`. */
static tn_tensor *solve_by_svd(tn_tensor *whole, tn_tensor *a, tn_tensor *b, tn_tensor *rtol,
                               tn_tensor **values) {
    tn_svd d = tn_svd_of("lstsq", a);
    *values = d.s;
    return shortest_solution(a, d, kept_values(whole, d.s, rtol), b);
}

static bool keeps_all(tn_tensor *whole, tn_tensor *values, tn_tensor *rtol) {
    return tn_item(tn_all(kept_values(whole, values, rtol), TN_ALL_AXES, false)) == 1;
}

/* At full rank it needs no singular vectors. A triangle's diagonal lies between its extreme
 * singular values, and so shows most low ranks before those are computed. */
static tn_tensor *solve_triangle(tn_tensor *whole, tn_tensor *a, bool upper, tn_tensor *b,
                                 tn_tensor *rtol, tn_tensor **values) {
    if (keeps_all(whole, tn_abs(diagonal_of(a)), rtol)) {
        *values = tn_singular_values("lstsq", a);
        if (keeps_all(whole, *values, rtol))
            return tn_linalg_solve_triangular(a, b, upper, NULL);
    }
    return solve_by_svd(whole, a, b, rtol, values);
}

static tn_tensor *solve_by_qr(tn_tensor *a, tn_tensor *b, tn_tensor *rtol, tn_tensor **values) {
    bool wide = tn_size(a, -1) > tn_size(a, -2);
    tn_tensor *qr[2];
    tn_plain_factors("lstsq", (tn_linalg_params){.routine = TN_LINALG_QR}, wide ? adjoint(a) : a,
                     qr, 2);
    if (wide)
        return tn_matmul(qr[0], solve_triangle(a, adjoint(qr[1]), false, b, rtol, values));
    return solve_triangle(a, qr[1], true, tn_matmul(adjoint(qr[0]), b), rtol, values);
}

/* The rank must be read, derivatives need the vectors, and small matrices gain nothing. */
static bool suits_qr(tn_tensor *a, tn_tensor *b, tn_tensor *rtol) {
    return tn_size(a, -2) >= QR_FROM && tn_size(a, -1) >= QR_FROM && a->count > 0 &&
           tn_is_readable(a) && (!rtol || tn_is_readable(rtol)) && !tn_is_differentiated(a) &&
           !tn_is_differentiated(b);
}

tn_status tn_linalg_lstsq(tn_tensor *a, tn_tensor *b, tn_tensor *rtol, tn_tensor **solution,
                          tn_tensor **residuals, tn_tensor **rank, tn_tensor **singular_values) {
    tn_tensor **const pointers[] = {solution, residuals, rank, singular_values};
    tn_dtype dtype;
    tn_linalg_begin(a);
    if (tn_check_system("lstsq", a, b, false, &dtype) || check_tolerance("lstsq", a, rtol))
        return tn_linalg_end(TN_NO_RESULTS(4), pointers);
    tn_tensor *sides = b->rank == 1 ? as_column(b) : b, *values = NULL;
    tn_tensor *x = suits_qr(a, b, rtol) ? solve_by_qr(a, sides, rtol, &values)
                                        : solve_by_svd(a, a, sides, rtol, &values);
    tn_tensor *ranks = tn_count_nonzero(kept_values(a, values, rtol), TN_AXES(-1), false);
    tn_tensor *misses = tn_subtract(tn_matmul(a, x), sides);
    tn_tensor *squares = tn_sum(tn_real(tn_multiply(misses, tn_conj(misses))), TN_AXES(-2), false);
    if (b->rank == 1)
        x = tn_squeeze(x, TN_AXES(-1)), squares = tn_squeeze(squares, TN_AXES(-1));
    return tn_linalg_end(TN_TENSORS(x, squares, ranks, values), pointers);
}

tn_status tn_linalg_polar(tn_tensor *x, tn_tensor **u, tn_tensor **p) {
    tn_linalg_begin(x);
    if (tn_check_matrices("polar", x, false))
        return tn_linalg_end(TN_NO_RESULTS(2), TN_POINTERS(u, p));
    tn_svd d = tn_svd_of("polar", x);
    tn_tensor *nearest = function_of("polar", x, d, tn_ones_like(d.s), true);
    return tn_linalg_end(
        TN_TENSORS(nearest, p ? hermitian_part(tn_matmul(adjoint(nearest), x)) : NULL),
        TN_POINTERS(u, p));
}
