/* The routines of kernel/linalg.h on LAPACK, one matrix at a time. */
#include "backend/cpu/factor.h"

#include "backend/cpu/linalg.h"
#include "core/integer.h"
#include "core/memory.h"

#include <limits.h>

static const int adjacent = 1;

static bool is_complex(tn_panel x) {
    return tn_isdtype(x.dtype, TN_KIND_COMPLEX);
}

static void set_identity(tn_panel x) {
    memset(x.data, 0, tn_panel_bytes(x));
    for (int i = 0; i < x.rows && i < x.columns; i++)
        tn_put(x, i, i, 1);
}

/* Sets `to` to one triangle of `from`, with the diagonal, and zeros. */
static void copy_triangle(tn_panel to, tn_panel from, bool upper) {
    memset(to.data, 0, tn_panel_bytes(to));
    for (int j = 0; j < to.columns; j++) {
        int64_t first = upper ? 0 : j, end = upper ? tn_least(j + 1, to.rows) : to.rows;
        memcpy(tn_entry(to, first, j), tn_entry(from, first, j),
               (size_t)((end - first) * tn_itemsize(to.dtype)));
    }
}

static void scale_column(tn_panel x, int first_row, int column, double complex factor) {
    int count = x.rows - first_row;
    TN_LAPACK(scal, x.dtype, &count, TN_BLAS_NUMBER(x.dtype, factor),
              tn_entry(x, first_row, column), &adjacent);
}

/* Leaves l and u in `a`, and in `integers` each row's partner, counted from 1. */
static tn_matrix_fault eliminate(const tn_factoring *f) {
    int info;
    TN_LAPACK(getrf, f->a.dtype, &f->a.rows, &f->a.columns, f->a.data, &f->a.rows, f->integers,
              &info);
    return info ? TN_MATRIX_SINGULAR : TN_MATRIX_FINE;
}

static int sign_of_swap(const tn_factoring *f, int row) {
    return f->integers[row] == row + 1 ? 1 : -1;
}

static void divide(tn_panel x, tn_panel triangle, const char *side, bool upper, bool unit) {
    TN_LAPACK(trsm, x.dtype, side, upper ? "U" : "L", "N", unit ? "U" : "N", &x.rows, &x.columns,
              TN_BLAS_NUMBER(x.dtype, 1), triangle.data, &triangle.rows, x.data, &x.rows);
}

static tn_matrix_fault solve(const tn_factoring *f) {
    tn_panel x = f->out[0];
    int info;
    if (eliminate(f))
        return TN_MATRIX_SINGULAR;
    memcpy(x.data, f->b.data, tn_panel_bytes(x));
    TN_LAPACK(getrs, x.dtype, "N", &x.rows, &x.columns, f->a.data, &x.rows, f->integers, x.data,
              &x.rows, &info);
    return TN_MATRIX_FINE;
}

static tn_matrix_fault substitute(const tn_factoring *f) {
    for (int i = 0; !f->params.unit && i < f->a.rows; i++)
        if (tn_get(f->a, i, i) == 0)
            return TN_MATRIX_SINGULAR;
    memcpy(f->out[0].data, f->b.data, tn_panel_bytes(f->b));
    divide(f->out[0], f->a, "L", f->params.upper, f->params.unit);
    return TN_MATRIX_FINE;
}

static tn_matrix_fault pivots(const tn_factoring *f) {
    eliminate(f);
    for (int i = 0; i < f->a.rows; i++)
        tn_put(f->out[0], i, 0, sign_of_swap(f, i) * tn_get(f->a, i, i));
    return TN_MATRIX_FINE;
}

/* The adjugate of a triangle without dividing: that of [p r; 0 u] is [det u, -r adj u; 0, p adj u].
 */
static void adjugate_by_rows(tn_panel x, tn_panel u) {
    double complex determinant = 1;
    for (int n = x.rows, i = n - 1; i >= 0; determinant *= tn_get(u, i, i), i--) {
        int rest = n - 1 - i;
        tn_put(x, i, i, determinant);
        if (rest)
            TN_LAPACK(gemv, x.dtype, "T", &rest, &rest, TN_BLAS_NUMBER(x.dtype, -1),
                      tn_entry(x, i + 1, i + 1), &n, tn_entry(u, i, i + 1), &n,
                      TN_BLAS_NUMBER(x.dtype, 0), tn_entry(x, i, i + 1), &n);
        for (int j = i + 1; j < n; j++)
            scale_column(x, i + 1, j, tn_get(u, i, i));
    }
}

static tn_matrix_fault adjugate(const tn_factoring *f) {
    tn_panel x = f->out[0];
    bool singular = eliminate(f);
    double complex factor = 1;
    for (int i = 0; i < x.rows; i++)
        factor *= sign_of_swap(f, i) * (singular ? 1 : tn_get(f->a, i, i));
    set_identity(x);
    if (singular)
        adjugate_by_rows(x, f->a);
    else
        divide(x, f->a, "L", true, false);
    divide(x, f->a, "R", false, true);
    for (int j = 0; j < x.rows; j++)
        scale_column(x, 0, j, factor);
    for (int j = x.rows - 1; j >= 0; j--)
        if (sign_of_swap(f, j) < 0)
            TN_LAPACK(swap, x.dtype, &x.rows, tn_entry(x, 0, j), &adjacent,
                      tn_entry(x, 0, f->integers[j] - 1), &adjacent);
    return TN_MATRIX_FINE;
}

static tn_matrix_fault lu(const tn_factoring *f) {
    int64_t *rows = (int64_t *)f->out[0].data;
    eliminate(f);
    copy_triangle(f->out[1], f->a, false);
    copy_triangle(f->out[2], f->a, true);
    for (int i = 0; i < f->a.rows; i++)
        rows[i] = i;
    for (int i = 0; i < f->out[1].columns; i++) {
        int64_t other = f->integers[i] - 1, row = rows[i];
        rows[i] = rows[other];
        rows[other] = row;
        tn_put(f->out[1], i, i, 1);
    }
    return TN_MATRIX_FINE;
}

static tn_matrix_fault cholesky(const tn_factoring *f) {
    int info;
    TN_LAPACK(potrf, f->a.dtype, "L", &f->a.rows, f->a.data, &f->a.rows, &info);
    copy_triangle(f->out[0], f->a, false);
    for (int i = 0; i < f->a.rows; i++)
        info |= isnan(creal(tn_get(f->a, i, i)));
    return info ? TN_MATRIX_INDEFINITE : TN_MATRIX_FINE;
}

static tn_matrix_fault qr(const tn_factoring *f) {
    tn_panel a = f->a, q = f->out[0];
    int k = (int)tn_least(a.rows, a.columns), info;
    TN_LAPACK(geqrf, a.dtype, &a.rows, &a.columns, a.data, &a.rows, f->spare, f->work,
              &f->work_size, &info);
    copy_triangle(f->out[1], a, true);
    memcpy(q.data, a.data, tn_panel_bytes((tn_panel){NULL, a.rows, k, a.dtype}));
    TN_LAPACK(orgqr, a.dtype, &q.rows, &q.columns, &k, q.data, &q.rows, f->spare, f->work,
              &f->work_size, &info);
    return TN_MATRIX_FINE;
}

/* Makes the largest entry of a unit column real and positive, and returns the factor that did. */
static double complex fix_phase(tn_panel x, int column) {
    int place = 0;
    double largest = 0;
    for (int i = 0; i < x.rows; i++) {
        double complex value = tn_get(x, i, column);
        double size = creal(value) * creal(value) + cimag(value) * cimag(value);
        if (size > largest)
            largest = size, place = i;
    }
    double modulus = cabs(tn_get(x, place, column));
    double complex factor = conj(tn_get(x, place, column)) / modulus;
    if (factor != 1)
        scale_column(x, 0, column, factor);
    tn_put(x, place, column, modulus);
    return factor;
}

tn_matrix_fault tn_diagonalize(const tn_factoring *f, tn_panel a, bool vectors, void *values) {
    const char *job = vectors ? "V" : "N";
    int info;
    if (is_complex(a))
        TN_LAPACK(syevd, a.dtype, job, "L", &a.rows, a.data, &a.rows, values, f->work,
                  &f->work_size, f->real_work, &f->real_work_size, f->integers, &f->integer_count,
                  &info);
    else
        TN_LAPACK(syevd, a.dtype, job, "L", &a.rows, a.data, &a.rows, values, f->work,
                  &f->work_size, f->integers, &f->integer_count, &info);
    return info ? TN_MATRIX_UNCONVERGED : TN_MATRIX_FINE;
}

static tn_matrix_fault eigh(const tn_factoring *f) {
    tn_panel v = f->vectors ? f->out[1] : f->a;
    if (f->vectors)
        memcpy(v.data, f->a.data, tn_panel_bytes(v));
    tn_matrix_fault fault = tn_diagonalize(f, v, f->vectors, f->out[0].data);
    for (int j = 0; f->vectors && !fault && j < v.columns; j++)
        fix_phase(v, j);
    return fault;
}

static tn_matrix_fault svd(const tn_factoring *f) {
    tn_panel a = f->a, u = f->vectors ? f->out[1] : a, vh = f->vectors ? f->out[2] : a;
    const char *job = !f->vectors ? "N" : f->params.complete ? "A" : "S";
    int k = f->out[0].rows, info;
    if (is_complex(a))
        TN_LAPACK(gesdd, a.dtype, job, &a.rows, &a.columns, a.data, &a.rows, f->out[0].data, u.data,
                  &u.rows, vh.data, &vh.rows, f->work, &f->work_size, f->real_work, f->integers,
                  &info);
    else
        TN_LAPACK(gesdd, a.dtype, job, &a.rows, &a.columns, a.data, &a.rows, f->out[0].data, u.data,
                  &u.rows, vh.data, &vh.rows, f->work, &f->work_size, f->integers, &info);
    if (info || !f->vectors)
        return info ? TN_MATRIX_UNCONVERGED : TN_MATRIX_FINE;
    double complex *factors = (double complex *)f->spare;
    for (int j = 0; j < k; j++)
        factors[j] = conj(fix_phase(u, j));
    for (int j = 0; j < vh.columns; j++)
        for (int i = 0; i < k; i++)
            tn_put(vh, i, j, tn_get(vh, i, j) * factors[i]);
    return TN_MATRIX_FINE;
}

/* Of a conjugate pair of vectors, LAPACK stores the first one's real and imaginary parts. */
static void unpack_pairs(const tn_factoring *f, tn_panel parts, tn_panel packed) {
    for (int j = 0; j < parts.rows; j++) {
        double imaginary = creal(tn_get(parts, j, 1));
        tn_put(f->out[0], j, 0, tn_get(parts, j, 0) + I * imaginary);
        int first = imaginary < 0 ? j - 1 : j;
        for (int i = 0; f->vectors && i < parts.rows; i++) {
            double complex other = imaginary == 0 ? 0 : I * tn_get(packed, i, first + 1);
            tn_put(f->out[1], i, j, tn_get(packed, i, first) + (imaginary < 0 ? -other : other));
        }
    }
}

static tn_matrix_fault eig(const tn_factoring *f) {
    tn_panel a = f->a, v = f->vectors ? f->out[1] : a;
    const char *job = f->vectors ? "V" : "N";
    int n = a.rows, info;
    tn_panel parts = {f->spare, n, 2, a.dtype}, packed = {tn_entry(parts, 0, 2), n, n, a.dtype};
    if (is_complex(a))
        TN_LAPACK(geev, a.dtype, "N", job, &n, a.data, &n, f->out[0].data, v.data, &n, v.data, &n,
                  f->work, &f->work_size, f->real_work, &info);
    else
        TN_LAPACK(geev, a.dtype, "N", job, &n, a.data, &n, parts.data, tn_entry(parts, 0, 1),
                  packed.data, &n, packed.data, &n, f->work, &f->work_size, &info);
    if (info)
        return TN_MATRIX_UNCONVERGED;
    if (!is_complex(a))
        unpack_pairs(f, parts, packed);
    for (int j = 0; f->vectors && j < n; j++)
        fix_phase(v, j);
    return TN_MATRIX_FINE;
}

/* The sizes of the work spaces, in values. */
typedef struct {
    int64_t work, real_work, integers, spare;
} demand;

/* Bounds on what LAPACK documents, with room for blocks of 64. Its own answer to a query comes as
 * a floating-point value, which f32 rounds down. */
static demand demand_of(const tn_linalg_job *job) {
    int routine = job->params.routine;
    int64_t m = job->in[0].rows, n = job->in[0].columns, k = tn_least(m, n), longer = m + n - k;
    demand d = {0, 0, 8 * k + 8, 2 * k};
    if (routine < TN_LINALG_QR)
        return d;
    bool complex_values = tn_isdtype(job->in[0].dtype, TN_KIND_COMPLEX);
    bool vectors = job->output_count > 1 || routine > TN_LINALG_EIG;
    d.work = longer * (job->params.complete ? 64 : tn_least(k + 1, 64)) + 200 * k + 8192;
    d.real_work = 8 * k + 8;
    if (vectors && routine == TN_LINALG_SVD) {
        d.work += (complex_values ? 2 : 4) * k * k;
        d.real_work += complex_values ? 2 * longer * k + 3 * k * k : 0;
    } else if (vectors && routine == TN_LINALG_EIG) {
        d.spare += k * k;
    } else if (vectors && routine != TN_LINALG_QR) {
        d.work += 2 * k * k;
        d.real_work += complex_values ? 2 * k * k : 0;
        d.spare += routine > TN_LINALG_EIG ? 4 * k * k : 0;
    }
    return d;
}

static int64_t padded(int64_t count, int64_t size) {
    return (count * size + TN_ALIGNMENT - 1) & -TN_ALIGNMENT;
}

/* Lays the work spaces out from `space`, unless that is NULL, and returns their bytes. */
static int64_t lay_out(const tn_linalg_job *job, tn_factoring *f, char *space) {
    demand d = demand_of(job);
    if (d.work > INT_MAX || d.real_work > INT_MAX)
        return -1;
    tn_dtype dtype = job->params.routine > TN_LINALG_EIG ? TN_C128 : job->in[0].dtype;
    int64_t real_work = padded(d.work, tn_itemsize(dtype));
    int64_t integers = real_work + padded(d.real_work, tn_itemsize(tn_real_dtype(dtype)));
    int64_t spare = integers + padded(d.integers, sizeof(int));
    if (space) {
        f->work = space, f->work_size = (int)d.work;
        f->real_work = space + real_work, f->real_work_size = (int)d.real_work;
        f->integers = (int *)(space + integers), f->integer_count = (int)d.integers;
        f->spare = space + spare;
    }
    return spare + padded(d.spare, sizeof(double complex));
}

static int64_t space_for(const tn_linalg_job *job) {
    bool fits = (job->in[0].rows | job->in[0].columns | job->in[1].columns) <= INT_MAX;
    return fits ? lay_out(job, NULL, NULL) : -1;
}

static bool is_finite(tn_panel x, bool lower_half) {
    bool finite = true;
    for (int j = 0; j < x.columns; j++) {
        for (int i = lower_half ? j : 0; i < x.rows; i++) {
            double complex value = tn_get(x, i, j);
            finite &= isfinite(creal(value)) & isfinite(cimag(value));
        }
    }
    return finite;
}

static tn_panel panel_at(const tn_matrices *x, int64_t place) {
    char *data = x->data ? x->data + place * x->step : NULL;
    return (tn_panel){data, (int)x->rows, (int)x->columns, x->dtype};
}

static tn_linalg_outcome run(const tn_linalg_job *job, int64_t begin, int64_t end, void *space) {
    static tn_factor_fn *const routines[] = {
        solve, substitute, pivots,         adjugate,           lu, cholesky, qr, eigh,
        svd,   eig,        tn_factor_sqrt, tn_factor_sylvester};
    int routine = job->params.routine;
    tn_factoring f = {.params = job->params, .vectors = job->output_count > 1};
    lay_out(job, &f, space);
    for (int64_t place = begin; place < end; place++) {
        f.a = panel_at(&job->in[0], place), f.b = panel_at(&job->in[1], place);
        for (int i = 0; i < job->output_count; i++)
            f.out[i] = panel_at(&job->out[i], place);
        /* An iteration on NaN may never end, or may print. Bytes of all ones are a NaN. */
        if (routine >= TN_LINALG_EIGH && !is_finite(f.a, routine == TN_LINALG_EIGH)) {
            for (int i = 0; i < job->output_count; i++)
                memset(f.out[i].data, 0xff, tn_panel_bytes(f.out[i]));
            continue;
        }
        tn_matrix_fault fault = routines[routine](&f);
        if (fault)
            return (tn_linalg_outcome){fault, place};
    }
    return (tn_linalg_outcome){0};
}

const tn_linalg_kernels tn_large_linalg = {space_for, run};
