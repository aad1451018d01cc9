/* The routines of kernel/linalg.h for larger matrices, one at a time. */
#include "backend/cpu/factor.h"

#include "backend/cpu/linalg.h"
#include "backend/cpu/pointwise.h"

#include <limits.h>

static const int adjacent = 1;

static int sign_of_swap(const tn_factoring *f, int row) {
    return f->integers[row] == row ? 1 : -1;
}

/* Sets `rows` to the order in which elimination has left them. */
static void order_rows(const tn_factoring *f, int64_t *rows) {
    for (int i = 0; i < f->a.rows; i++)
        rows[i] = i;
    for (int i = 0; i < f->a.rows && i < f->a.columns; i++) {
        int64_t other = f->integers[i], row = rows[i];
        rows[i] = rows[other];
        rows[other] = row;
    }
}

static tn_matrix_fault solve(tn_factoring *f) {
    tn_panel x = f->out[0];
    int64_t *rows = (int64_t *)tn_take_panel(f, x.rows, 1, TN_I64).data;
    if (tn_eliminate(f))
        return TN_MATRIX_SINGULAR;
    order_rows(f, rows);
    for (int i = 0; i < x.rows; i++)
        memcpy(tn_entry(x, i, 0), tn_entry(f->b, rows[i], 0),
               (size_t)(x.columns * tn_itemsize(x.dtype)));
    tn_divide_negated(f, x, f->a, false, true);
    tn_divide_negated(f, x, f->a, true, false);
    return TN_MATRIX_FINE;
}

static tn_matrix_fault substitute(tn_factoring *f) {
    tn_panel x = f->out[0];
    for (int i = 0; !f->params.unit && i < f->a.rows; i++)
        if (tn_get(f->a, i, i) == 0)
            return TN_MATRIX_SINGULAR;
    tn_find_pointwise(TN_OP_negative, x.dtype)((int64_t)x.rows * x.columns, x.data, f->b.data, NULL,
                                               NULL);
    tn_divide_negated(f, x, f->a, f->params.upper, f->params.unit);
    return TN_MATRIX_FINE;
}

static tn_matrix_fault pivots(tn_factoring *f) {
    tn_eliminate(f);
    for (int i = 0; i < f->a.rows; i++)
        tn_put(f->out[0], i, 0, sign_of_swap(f, i) * tn_get(f->a, i, i));
    return TN_MATRIX_FINE;
}

/* The adjugate of a triangle without dividing: that of [p r; 0 u] is [det u, -r adj u; 0, p adj u].
 */
static void adjugate_by_rows(tn_panel x, tn_panel u) {
    tn_wide determinant = 1;
    for (int n = x.rows, i = n - 1; i >= 0; determinant *= tn_get(u, i, i), i--) {
        int rest = n - 1 - i;
        tn_put(x, i, i, determinant);
        if (rest)
            TN_LAPACK(gemv, x.dtype, "T", &rest, &rest, TN_BLAS_NUMBER(x.dtype, -1),
                      tn_entry(x, i + 1, i + 1), &n, tn_entry(u, i, i + 1), &adjacent,
                      TN_BLAS_NUMBER(x.dtype, 0), tn_entry(x, i, i + 1), &n);
        for (int j = i + 1; j < n; j++)
            tn_scale_column(x, i + 1, j, tn_get(u, i, i));
    }
}

static tn_matrix_fault adjugate(tn_factoring *f) {
    tn_panel x = f->out[0];
    bool singular = tn_eliminate(f);
    tn_wide factor = 1;
    for (int i = 0; i < x.rows; i++)
        factor *= sign_of_swap(f, i) * (singular ? 1 : tn_get(f->a, i, i));
    /* Dividing from the right is dividing the transposes from the left. */
    tn_set_identity(x);
    if (singular)
        adjugate_by_rows(x, f->a), factor = -factor;
    else
        tn_divide_negated(f, tn_turned(x), tn_turned(f->a), false, false);
    tn_divide_negated(f, tn_turned(x), tn_turned(f->a), true, true);
    for (int j = 0; j < x.rows; j++)
        tn_scale_column(x, 0, j, factor);
    for (int j = x.rows - 1; j >= 0; j--)
        if (sign_of_swap(f, j) < 0)
            TN_LAPACK(swap, x.dtype, &x.rows, tn_entry(x, 0, j), &adjacent,
                      tn_entry(x, 0, f->integers[j]), &adjacent);
    return TN_MATRIX_FINE;
}

static tn_matrix_fault lu(tn_factoring *f) {
    tn_eliminate(f);
    order_rows(f, (int64_t *)f->out[0].data);
    tn_copy_triangle(tn_turned(f->out[1]), tn_turned(f->a), true);
    tn_copy_triangle(tn_turned(f->out[2]), tn_turned(f->a), false);
    for (int i = 0; i < f->out[1].columns; i++)
        tn_put(f->out[1], i, i, 1);
    return TN_MATRIX_FINE;
}

static tn_matrix_fault cholesky(tn_factoring *f) {
    int info;
    TN_LAPACK(potrf, f->a.dtype, "L", &f->a.rows, f->a.data, &f->a.rows, &info);
    tn_copy_triangle(f->out[0], f->a, false);
    for (int i = 0; i < f->a.rows; i++)
        info |= isnan(creal(tn_get(f->a, i, i)));
    return info ? TN_MATRIX_INDEFINITE : TN_MATRIX_FINE;
}

static tn_matrix_fault qr(tn_factoring *f) {
    tn_panel taus = tn_triangulate(f, f->a);
    tn_copy_triangle(f->out[1], f->a, true);
    tn_set_identity(f->out[0]);
    tn_reflect(f, f->a, taus, f->out[0], true);
    return TN_MATRIX_FINE;
}

/* The sizes of the work spaces, in values of `dtype` or of its real part. */
typedef struct {
    tn_dtype dtype;
    int64_t work, real_work, integers, spare, products;
} demand;

/* Bounds on what LAPACK documents, with room for its blocks. Its own answer to a query comes as a
 * floating-point value, which f32 rounds down. */
static demand demand_of(const tn_linalg_job *job) {
    int routine = job->params.routine;
    int64_t m = job->in[0].rows, n = job->in[0].columns, k = tn_least(m, n), longer = m + n - k;
    demand d = {routine > TN_LINALG_EIG ? TN_C128 : job->in[0].dtype, .integers = 8 * k + 8,
                .spare = (TN_SMALL_TRIANGLE + 2) * m + 32, .products = job->threads};
    if (routine < TN_LINALG_QR)
        return d;
    int64_t square = job->output_count > 1 || routine > TN_LINALG_EIG ? k * k : 0;
    int64_t block = tn_least(k, TN_REFLECTIONS);
    d.work = 200 * k + 8192;
    d.real_work = 8 * k + 8;
    d.spare = block * (3 * longer + 2 * block) + 16 * k + 512;

    if (routine == TN_LINALG_SVD) {
        d.real_work += 3 * square;
        d.spare += 2 * square + (longer > k || k == 1 ? k * k : 0) + (n > m ? m * n : 0);
    } else if (routine != TN_LINALG_QR) {
        d.real_work += square;
        d.spare += routine > TN_LINALG_EIG ? 5 * square : square;
    }
    return d;
}

static int64_t padded(int64_t count, int64_t size) {
    return tn_whole_lines(count * size);
}

static bool is_copied(const tn_linalg_job *job, const tn_matrices *x) {
    int routine = job->params.routine;
    if (x == &job->in[0])
        return routine != TN_LINALG_SUBSTITUTE;
    return (routine > TN_LINALG_LU || routine == TN_LINALG_ADJUGATE) &&
           (x == &job->in[1] || x->columns > 1);
}

/* Inputs 0 and 1, and then the outputs. */
static const tn_matrices *operand(const tn_linalg_job *job, int i) {
    return i < 2 ? &job->in[i] : &job->out[i - 2];
}

/* Lays the work spaces out from `space`, unless that is NULL, and returns their bytes. */
static int64_t lay_out(const tn_linalg_job *job, tn_factoring *f, char *space) {
    demand d = demand_of(job);
    if (d.work > INT_MAX || d.real_work > INT_MAX)
        return -1;
    int64_t real_work = padded(d.work, tn_itemsize(d.dtype));
    int64_t integers = real_work + padded(d.real_work, tn_itemsize(tn_real_dtype(d.dtype)));
    int64_t products = integers + padded(d.integers, sizeof(int));
    int64_t spare = products + d.products * TN_GEMM_SPACE;
    if (space) {
        f->work = space, f->work_size = (int)d.work;
        f->real_work = space + real_work, f->real_work_size = (int)d.real_work;
        f->integers = (int *)(space + integers), f->integer_count = (int)d.integers;
        f->product_space = space + products, f->spare = space + spare;
    }
    int64_t bytes = spare + padded(d.spare, tn_itemsize(d.dtype));
    for (int i = 0; i < 2 + job->output_count; i++) {
        const tn_matrices *x = operand(job, i);
        bytes += is_copied(job, x) ? padded(x->rows * x->columns, tn_itemsize(x->dtype)) : 0;
    }
    return bytes;
}

static int64_t space_for(const tn_linalg_job *job) {
    bool fits = (job->in[0].rows | job->in[0].columns | job->in[1].columns) <= INT_MAX;
    return fits ? lay_out(job, NULL, NULL) : -1;
}

static tn_panel panel_at(const tn_matrices *x, int64_t place) {
    char *data = x->data ? x->data + place * x->step : NULL;
    return x->column_major
               ? tn_dense_panel(data, (int)x->rows, (int)x->columns, x->dtype)
               : tn_turned(tn_dense_panel(data, (int)x->columns, (int)x->rows, x->dtype));
}

static void take_operands(tn_factoring *f, const tn_linalg_job *job, int64_t place) {
    tn_panel *panels[] = {&f->a, &f->b, &f->out[0], &f->out[1], &f->out[2]};
    for (int i = 0; i < 2 + job->output_count; i++) {
        tn_panel x = *panels[i] = panel_at(operand(job, i), place);
        if (!x.data || !is_copied(job, operand(job, i)))
            continue;
        *panels[i] = i == 0 && job->params.routine <= TN_LINALG_LU
                         ? tn_turned(tn_take_panel(f, x.columns, x.rows, x.dtype))
                         : tn_take_panel(f, x.rows, x.columns, x.dtype);
        if (i < 2)
            tn_copy_panel(*panels[i], x);
    }
}

static tn_linalg_outcome run(const tn_linalg_job *job, int64_t begin, int64_t end, void *space) {
    static tn_factor_fn *const routines[] = {solve,
                                             substitute,
                                             pivots,
                                             adjugate,
                                             lu,
                                             cholesky,
                                             qr,
                                             tn_factor_eigh,
                                             tn_factor_svd,
                                             tn_factor_eig,
                                             tn_factor_sqrt,
                                             tn_factor_sylvester};
    int routine = job->params.routine;
    tn_factoring start = {.params = job->params, .threads = job->threads};
    lay_out(job, &start, space);
    for (int64_t place = begin; place < end; place++) {
        tn_factoring f = start;
        take_operands(&f, job, place);
        if (routine >= TN_LINALG_EIGH)
            f.largest = tn_largest_part(f.a, routine == TN_LINALG_EIGH);
        /* An iteration on NaN may never end, or may print. Bytes of all ones are a NaN. */
        if (!isfinite(f.largest)) {
            for (int i = 0; i < job->output_count; i++)
                memset(panel_at(&job->out[i], place).data, 0xff, tn_panel_bytes(f.out[i]));
            continue;
        }
        tn_matrix_fault fault = routines[routine](&f);
        if (fault)
            return (tn_linalg_outcome){fault, place};
        for (int i = 0; i < job->output_count; i++)
            if (is_copied(job, &job->out[i]))
                tn_copy_panel(panel_at(&job->out[i], place), f.out[i]);
    }
    return (tn_linalg_outcome){0};
}

const tn_linalg_kernels tn_large_linalg = {space_for, run};
