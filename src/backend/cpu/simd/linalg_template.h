/* The routines of kernel/linalg.h for small matrices, one in each lane. They are the textbook's
 * loops, with a selection in place of each branch, so no matrix depends on its neighbours. Each
 * returns the lanes that have a fault. */
#ifndef TN_BACKEND_CPU_SIMD_LINALG_TEMPLATE_H
#define TN_BACKEND_CPU_SIMD_LINALG_TEMPLATE_H

#include "backend/cpu/simd/linalg_lanes.h"

/* Jacobi's method converges quadratically, and takes under a third of these. */
enum { MOST_SWEEPS = 40 };

#define NO_LANES ((VI){0})

/* Brings the largest entry of column k to the diagonal, and returns the lanes where it moved. */
INLINE VI pivot(matrix a, matrix b, int k) {
    V largest = size_of(AT(a, k, k));
    VI best = NO_LANES + k;
    for (int i = k + 1; i < a.rows; i++) {
        V size = size_of(AT(a, i, k));
        best = OF_I(select)(size > largest, NO_LANES + i, best);
        largest = greater(size, largest);
    }
    for (int i = k + 1; i < a.rows; i++) {
        VI chosen = best == i;
        for (int j = 0; j < a.columns; j++)
            swap_where(chosen, &AT(a, k, j), &AT(a, i, j));
        for (int j = 0; j < b.columns; j++)
            swap_where(chosen, &AT(b, k, j), &AT(b, i, j));
    }
    return best != k;
}

/* Adds a multiple of one row to another, from a column on. */
INLINE void add_row(matrix x, int to, int from, entry factor, int first) {
    for (int j = first; j < x.columns; j++)
        AT(x, to, j) = add_product(AT(x, to, j), factor, AT(x, from, j));
}

/* Leaves l and u in `a`, and swaps the rows of `b` alike; with `reduce` it also divides `b` by l.
 * Returns the sign of the permutation. */
static V eliminate(matrix a, matrix b, bool reduce) {
    VI odd = NO_LANES;
    for (int k = 0; k < a.rows && k < a.columns; k++) {
        odd ^= pivot(a, b, k);
        entry divisor = pick(size_of(AT(a, k, k)) == 0, real(splat(1)), AT(a, k, k));
        for (int i = k + 1; i < a.rows; i++) {
            entry factor = negated(AT(a, i, k) = over(AT(a, i, k), divisor));
            add_row(a, i, k, factor, k + 1);
            if (reduce)
                add_row(b, i, k, factor, 0);
        }
    }
    return choose(odd, splat(-1), splat(1));
}

static VI divide_by_triangle(matrix b, matrix a, bool upper, bool unit) {
    VI singular = NO_LANES;
    for (int step = 0, n = a.rows; step < n; step++) {
        int i = upper ? n - 1 - step : step;
        for (int k = upper ? i + 1 : 0; k < (upper ? n : i); k++)
            add_row(b, i, k, negated(AT(a, i, k)), 0);
        if (unit)
            continue;
        singular |= size_of(AT(a, i, i)) == 0;
        for (int j = 0; j < b.columns; j++)
            AT(b, i, j) = over(AT(b, i, j), AT(a, i, i));
    }
    return singular;
}

static VI solve(group *g) {
    const tn_linalg_params *params = &g->job->params;
    matrix a = load_input(g, 0), b = load_input(g, 1);
    bool general = params->routine == TN_LINALG_SOLVE;
    if (general)
        eliminate(a, b, true);
    VI singular = divide_by_triangle(b, a, general || params->upper, params->unit);
    store_output(g, 0, b.at);
    return singular;
}

static VI pivots(group *g) {
    matrix a = load_input(g, 0);
    V sign = eliminate(a, (matrix){0}, false);
    for (int i = 0; i < a.rows; i++)
        a.at[i] = i ? AT(a, i, i) : scaled(a.at[0], sign);
    store_output(g, 0, a.at);
    return NO_LANES;
}

/* Back substitution that multiplies the other rows by each pivot, and never divides. */
static VI adjugate(group *g) {
    matrix a = load_input(g, 0), x = identity(g, a.rows, a.rows);
    entry determinant = real(eliminate(a, x, true));
    for (int n = a.rows, i = n - 1; i >= 0; i--) {
        for (int j = 0; j < n; j++)
            AT(x, i, j) = times(AT(x, i, j), determinant);
        for (int k = i + 1; k < n; k++) {
            add_row(x, i, k, negated(AT(a, i, k)), 0);
            for (int j = 0; j < n; j++)
                AT(x, k, j) = times(AT(x, k, j), AT(a, i, i));
        }
        determinant = times(determinant, AT(a, i, i));
    }
    store_output(g, 0, x.at);
    return NO_LANES;
}

static void store_upper_triangle(group *g, int output, matrix a) {
    matrix u = take(g, g->job->out[output].rows, a.columns);
    for (int i = 0; i < u.rows; i++)
        for (int j = 0; j < u.columns; j++)
            AT(u, i, j) = j < i ? real(splat(0)) : AT(a, i, j);
    store_output(g, output, u.at);
}

static VI lu(group *g) {
    matrix a = load_input(g, 0), order = take(g, a.rows, 1);
    matrix l = identity(g, a.rows, tn_least(a.rows, a.columns));
    for (int i = 0; i < a.rows; i++)
        order.at[i] = real(splat((T)i));
    eliminate(a, order, false);
    int64_t *rows = (int64_t *)g->job->out[0].data + g->first * a.rows;
    for (int i = 0; i < a.rows; i++) {
        for (int lane = 0; lane < g->count; lane++)
            rows[lane * a.rows + i] = (int64_t)order.at[i].re[lane];
        for (int j = 0; j < i && j < l.columns; j++)
            AT(l, i, j) = AT(a, i, j);
    }
    store_output(g, 1, l.at);
    store_upper_triangle(g, 2, a);
    return NO_LANES;
}

static VI cholesky(group *g) {
    matrix a = load_input(g, 0);
    VI definite = ~NO_LANES;
    for (int j = 0; j < a.rows; j++) {
        V inverse = splat(0);
        for (int i = j; i < a.rows; i++) {
            entry rest = AT(a, i, j);
            for (int k = 0; k < j; k++)
                rest = add_product(rest, negated(AT(a, i, k)), conjugate(AT(a, j, k)));
            if (i == j) {
                definite &= rest.re > 0;
                AT(a, j, j) = real(root(rest.re));
                inverse = 1 / AT(a, j, j).re;
            } else {
                AT(a, i, j) = scaled(rest, inverse);
                AT(a, j, i) = real(splat(0));
            }
        }
    }
    store_output(g, 0, a.at);
    return ~definite;
}

/* The length of a column from a row down, in the `unit` that keeps its squares in range. */
static V scaled_length(matrix a, int first, int column, V *unit) {
    V largest = splat(0), sum = splat(0);
    for (int i = first; i < a.rows; i++)
        largest = greater(size_of(AT(a, i, column)), largest);
    *unit = power_of_two(largest);
    V inverse = 1 / *unit;
    for (int i = first; i < a.rows; i++)
        sum += squared(scaled(AT(a, i, column), inverse));
    return root(sum);
}

/* x -= tau v v^H x from a column on, where v is 1 and then what lies below a[k, k]. */
static void reflect(matrix x, int first, matrix a, int k, entry tau) {
    for (int j = first; j < x.columns; j++) {
        entry dot = AT(x, k, j);
        for (int i = k + 1; i < a.rows; i++)
            dot = add_product(dot, conjugate(AT(a, i, k)), AT(x, i, j));
        AT(x, k, j) = add_product(AT(x, k, j), negated(tau), dot);
        dot = times(negated(tau), dot);
        for (int i = k + 1; i < a.rows; i++)
            AT(x, i, j) = add_product(AT(x, i, j), AT(a, i, k), dot);
    }
}

/* Makes the reflection that clears column k below the diagonal, with LAPACK's signs. */
static entry make_reflection(matrix a, int k) {
    V unit, length = scaled_length(a, k, k, &unit), inverse = 1 / unit;
    entry head = scaled(AT(a, k, k), inverse);
    VI clear = IF_COMPLEX(head.im == 0, ~NO_LANES);
    for (int i = k + 1; i < a.rows; i++)
        clear &= size_of(AT(a, i, k)) == 0;
    V beta = -with_sign_of(length, head.re);
    head.re -= beta;
    entry factor = pick(clear, real(splat(0)), over(real(splat(1)), head));
    for (int i = k + 1; i < a.rows; i++)
        AT(a, i, k) = times(scaled(AT(a, i, k), inverse), factor);
    AT(a, k, k) = pick(clear, AT(a, k, k), real(beta * unit));
    return pick(clear, real(splat(0)), scaled(head, -1 / beta));
}

/* Leaves r in the upper triangle of `a`, and returns so many columns of q. */
static matrix triangulate(group *g, matrix a, int64_t columns) {
    matrix taus = take(g, tn_least(a.rows, a.columns), 1), q = identity(g, a.rows, columns);
    for (int k = 0; k < taus.rows; k++) {
        taus.at[k] = make_reflection(a, k);
        reflect(a, k + 1, a, k, conjugate(taus.at[k]));
    }
    for (int k = taus.rows - 1; k >= 0; k--)
        reflect(q, k, a, k, taus.at[k]);
    return q;
}

static VI qr(group *g) {
    matrix a = load_input(g, 0);
    store_output(g, 0, triangulate(g, a, g->job->out[0].columns).at);
    store_upper_triangle(g, 1, a);
    return NO_LANES;
}

/* Scales `a` to about 1, and returns what undoes that: NaN in the lanes that are not finite, which
 * then take no part in the sweeps, since comparisons with NaN fail. */
static V normalize(matrix a) {
    V largest = splat(0), poison = splat(0);
    for (int i = 0; i < a.rows * a.columns; i++) {
        largest = greater(size_of(scaled(a.at[i], splat((T)0.5))), largest);
        poison += size_of(scaled(a.at[i], splat(0)));
    }
    V unit = power_of_two(largest) + poison, inverse = 1 / unit;
    for (int i = 0; i < a.rows * a.columns; i++)
        a.at[i] = scaled(a.at[i], inverse);
    return unit;
}

typedef struct {
    V cosine, shift; /* the diagonal moves apart by `shift` at each end */
    entry sine;
} rotation;

/* The rotation that diagonalizes [alpha, gamma; conj(gamma), beta] in the `active` lanes. */
INLINE rotation make_rotation(V alpha, V beta, entry gamma, VI active) {
    V half = (beta - alpha) / 2;
    V inverse = 1 / (half + with_sign_of(root(half * half + squared(gamma)), half));
    inverse = choose(active, inverse, splat(0));
    entry tangent = scaled(gamma, inverse);
    V cosine = 1 / root(1 + squared(tangent));
    return (rotation){cosine, squared(gamma) * inverse, scaled(tangent, cosine)};
}

INLINE void rotate_columns(matrix x, int p, int q, rotation r) {
    for (int i = 0; i < x.rows; i++) {
        entry left = AT(x, i, p), right = AT(x, i, q);
        AT(x, i, p) = add_product(scaled(left, r.cosine), negated(conjugate(r.sine)), right);
        AT(x, i, q) = add_product(scaled(right, r.cosine), r.sine, left);
    }
}

/* One step on a Hermitian `a`. Returns whether any lane needed it. */
INLINE bool rotate_both_sides(matrix a, matrix v, int p, int q) {
    V alpha = AT(a, p, p).re, beta = AT(a, q, q).re;
    entry gamma = AT(a, p, q);
    /* Judged beside its own diagonal, so that small eigenvalues keep their digits. */
    V beside = greater(absolute(alpha * beta), splat(EPSILON * EPSILON));
    VI active = squared(gamma) > EPSILON * EPSILON / 256 * beside;
    if (!any(active))
        return false;
    rotation r = make_rotation(alpha, beta, gamma, active);
    rotate_columns(a, p, q, r);
    rotate_columns(v, p, q, r);
    AT(a, p, p) = real(alpha - r.shift);
    AT(a, q, q) = real(beta + r.shift);
    AT(a, p, q) = pick(active, real(splat(0)), gamma);
    AT(a, q, p) = conjugate(AT(a, p, q));
    for (int j = 0; j < a.rows; j++) {
        AT(a, p, j) = conjugate(AT(a, j, p));
        AT(a, q, j) = conjugate(AT(a, j, q));
    }
    return true;
}

/* One step that makes two columns of `a` orthogonal. */
INLINE bool rotate_one_side(matrix a, matrix v, int p, int q) {
    V alpha = splat(0), beta = splat(0);
    entry gamma = real(splat(0));
    for (int i = 0; i < a.rows; i++) {
        alpha += squared(AT(a, i, p));
        beta += squared(AT(a, i, q));
        gamma = add_product(gamma, conjugate(AT(a, i, p)), AT(a, i, q));
    }
    /* A column below the rounding of the matrix is noise, and would turn for ever. */
    V floor = splat(EPSILON * EPSILON / 16);
    VI active =
        squared(gamma) > EPSILON * EPSILON * 4 * greater(alpha, floor) * greater(beta, floor);
    if (!any(active))
        return false;
    rotation r = make_rotation(alpha, beta, gamma, active);
    rotate_columns(a, p, q, r);
    rotate_columns(v, p, q, r);
    return true;
}

/* Returns the product of the rotations, which has no rows unless vectors are wanted. */
static matrix sweep(group *g, matrix a, bool hermitian) {
    matrix v = identity(g, g->job->output_count > 1 ? a.columns : 0, a.columns);
    bool moved = true;
    for (int round = 0; moved && round < MOST_SWEEPS; round++) {
        moved = false;
        /* Neighbours in this order have no column in common, so their square roots overlap. */
        for (int sum = 1; sum < 2 * a.columns - 2; sum++)
            for (int q = (int)tn_least(sum, a.columns - 1), p = sum - q; p < q; p++, q--)
                moved |= hermitian ? rotate_both_sides(a, v, p, q) : rotate_one_side(a, v, p, q);
    }
    return v;
}

/* Sorts the values, and the columns of both matrices with them. */
static void sort_columns(V *values, bool falling, matrix v, matrix other) {
    for (int p = 0; p < v.columns; p++) {
        for (int q = p + 1; q < v.columns; q++) {
            V first = values[p], second = values[q];
            VI wrong = falling ? first < second : first > second;
            if (!any(wrong))
                continue;
            values[p] = choose(wrong, second, first);
            values[q] = choose(wrong, first, second);
            for (int i = 0; i < v.rows; i++)
                swap_where(wrong, &AT(v, i, p), &AT(v, i, q));
            for (int i = 0; i < other.rows; i++)
                swap_where(wrong, &AT(other, i, p), &AT(other, i, q));
        }
    }
}

static void scale_column(matrix x, int column, entry factor) {
    for (int i = 0; i < x.rows; i++)
        AT(x, i, column) = times(AT(x, i, column), factor);
}

/* Makes the largest entry of a column real and positive, and returns the factor that did. */
static entry fix_phase(matrix x, int column) {
    entry largest = AT(x, 0, column);
    for (int i = 1; i < x.rows; i++)
        largest = pick(squared(AT(x, i, column)) > squared(largest), AT(x, i, column), largest);
    entry factor = IF_COMPLEX(scaled(conjugate(largest), 1 / root(squared(largest))),
                              real(with_sign_of(splat(1), largest.re)));
    scale_column(x, column, factor);
    return factor;
}

/* Stores vectors, or NaN in the lanes where `unit` is. */
static void store_vectors(const group *g, int output, matrix x, V unit) {
    V one = unit * 0 + 1;
    for (int i = 0; any(one != 1) && i < x.rows * x.columns; i++)
        x.at[i] = scaled(x.at[i], one);
    store_output(g, output, x.at);
}

static VI eigh(group *g) {
    matrix a = load_input(g, 0);
    V *values = &take(g, a.rows, 1).at->re;
    for (int i = 0; i < a.rows; i++) {
        AT(a, i, i) = real(AT(a, i, i).re);
        for (int j = 0; j < i; j++)
            AT(a, j, i) = conjugate(AT(a, i, j));
    }
    V unit = normalize(a);
    matrix v = sweep(g, a, true);
    for (int i = 0; i < a.rows; i++)
        values[i] = AT(a, i, i).re * unit;
    sort_columns(values, false, v, (matrix){0});
    store_output(g, 0, values);
    for (int j = 0; j < v.rows; j++)
        fix_phase(v, j);
    if (v.rows)
        store_vectors(g, 1, v, unit);
    return NO_LANES;
}

static matrix adjoint(group *g, matrix x) {
    matrix y = take(g, x.columns, x.rows);
    for (int i = 0; i < x.rows; i++)
        for (int j = 0; j < x.columns; j++)
            AT(y, j, i) = conjugate(AT(x, i, j));
    return y;
}

/* Once the columns are orthogonal, QR normalizes them and makes up those that are missing. */
static VI svd(group *g) {
    matrix a = load_input(g, 0);
    bool wide = a.columns > a.rows;
    a = wide ? adjoint(g, a) : a;
    V *values = &take(g, a.columns, 1).at->re, unit = normalize(a);
    matrix v = sweep(g, a, false);
    for (int j = 0; j < a.columns; j++) {
        V column_unit, length = scaled_length(a, 0, j, &column_unit);
        values[j] = length * column_unit * unit;
    }
    sort_columns(values, true, v, v.rows ? a : v);
    store_output(g, 0, values);
    if (!v.rows)
        return NO_LANES;
    matrix q = triangulate(g, a, g->job->params.complete ? a.rows : a.columns);
    matrix left = wide ? v : q, right = wide ? q : v;
    for (int j = 0; j < a.columns; j++)
        scale_column(right, j, scaled(fix_phase(left, j), with_sign_of(splat(1), AT(a, j, j).re)));
    store_vectors(g, 1, left, unit);
    store_vectors(g, 2, adjoint(g, right), unit);
    return NO_LANES;
}

/* No routine takes more than two copies of each operand, and a few vectors. */
static int64_t space_for(const tn_linalg_job *job) {
    int64_t entries = 16 * W + 2 * (job->in[0].rows + job->in[0].columns);
    for (int i = 0; i < 2 + job->output_count; i++) {
        const tn_matrices *x = i < 2 ? &job->in[i] : &job->out[i - 2];
        entries += 2 * x->rows * x->columns;
    }
    return entries * (int64_t)sizeof(entry);
}

static tn_linalg_outcome run(const tn_linalg_job *job, int64_t begin, int64_t end, void *space) {
    static VI (*const routines[])(group *) = {solve,    solve, pivots, adjugate, lu,
                                              cholesky, qr,    eigh,   svd};
    int routine = job->params.routine;
    for (int64_t first = begin; first < end; first += W) {
        VI failed = routines[routine](&(group){job, first, (int)tn_least(end - first, W), space});
        if (any(failed))
            return (tn_linalg_outcome){routine == TN_LINALG_CHOLESKY ? TN_MATRIX_INDEFINITE
                                                                     : TN_MATRIX_SINGULAR,
                                       first + first_true_byte((vbytes)failed) / T_BYTES};
    }
    return (tn_linalg_outcome){0};
}

const tn_linalg_kernels TN_SIMD(TN_PASTE(tn_small_linalg, DTYPE)) = {space_for, run};

#endif
