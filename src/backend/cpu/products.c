/* Shares a batch of matrix products between the threads: whole products if there are enough, and
 * else a piece of each. */
#include "backend/cpu/products.h"

#include "backend/cpu/pointwise.h"
#include "backend/cpu/threads.h"
#include "core/memory.h"

#include <string.h>

enum { A, B, C };
enum { STACK_SPACE = 8192 };
/* The kernels add up their blocks one after another, so a longer k is taken in stretches. */
enum { STRETCH = 16384 };

/* How many pieces each size of one product is cut into. */
typedef struct {
    int m, n, k;
} grid;

typedef struct {
    const tn_products *products;
    grid cuts;
    char *space; /* for each part: the kernel's, and then a piece of c if k is long */
    int64_t kernel_bytes, space_bytes;
    char *partials; /* a dense [m, n] for each piece of k but the first */
} schedule;

/* A rough time on one core: arithmetic, memory traffic and a cost for each call. */
static double nanoseconds(const tn_products *p) {
    double m = (double)p->gemm.m, n = (double)p->gemm.n, k = (double)p->gemm.k;
    double bytes = (double)p->itemsize, arithmetic = m * n * k * (p->gemm.complex ? 2 : 1) / 500;
    return (double)p->count * (20 + bytes * (arithmetic + (m * k + k * n + m * n) / 200));
}

/* Columns are handed out in units that fill whole vectors. */
static int64_t column_unit(const tn_products *p) {
    return 64 / p->itemsize;
}

/* Where piece `index` of `pieces` starts, at a multiple of `unit`. */
static int64_t cut_at(int64_t size, int64_t unit, int index, int pieces) {
    int64_t at = ((size + unit - 1) / unit * index + pieces - 1) / pieces * unit;
    return at < size ? at : size;
}

/* The cycles that the largest piece takes. Cutting the columns costs extra, because the ops before
 * and after hand each thread whole rows. */
static double piece_cost(const tn_products *p, grid cuts) {
    double m = (double)cut_at(p->gemm.m, 1, 1, cuts.m), k = (double)p->gemm.k / cuts.k;
    double n = (double)cut_at(p->gemm.n, column_unit(p), 1, cuts.n);
    double cost = m * n * k / 32 + m * k / 8 + k * n / 6;
    if (cuts.n > 1)
        cost += m * n / 8;
    if (cuts.k > 1)
        cost += (double)p->gemm.m * (double)p->gemm.n * cuts.k / 2 + 500;
    return cost;
}

static grid choose_cuts(const tn_products *p, int parts) {
    grid best = {parts, 1, 1};
    double lowest = piece_cost(p, best);
    for (int k = 1; k <= (p->count == 1 ? parts : 1) && k <= p->gemm.k; k++) {
        for (int n = 1; parts % k == 0 && n <= parts / k; n++) {
            grid cuts = {parts / k / n, n, k};
            double cost = parts / k % n == 0 ? piece_cost(p, cuts) : lowest;
            if (cost < lowest)
                best = cuts, lowest = cost;
        }
    }
    return best;
}

static void step_along(tn_gemm *g, const tn_batch_axis *axis, int64_t bytes) {
    g->a.data += axis->strides[A] * bytes;
    g->b.data += axis->strides[B] * bytes;
    g->c.data += axis->strides[C] * bytes;
}

static void multiply_in_stretches(const schedule *s, const tn_gemm *whole, char *space) {
    const tn_products *p = s->products;
    tn_matrix recent = {space + s->kernel_bytes, whole->n, 1};
    tn_gemm g = *whole;
    g.k = STRETCH;
    p->kernels->multiply(&g, space);
    memset(recent.data, 0, (size_t)(g.m * g.n * p->itemsize));
    g.c = recent, g.bias = NULL, g.accumulate = true;
    for (int64_t done = STRETCH; done < whole->k; done += STRETCH) {
        g.k = whole->k - done < STRETCH ? whole->k - done : STRETCH;
        g.a = tn_matrix_from(whole->a, 0, done, p->itemsize);
        g.b = tn_matrix_from(whole->b, done, 0, p->itemsize);
        p->kernels->multiply(&g, space);
        for (int64_t i = 0; i < g.m; i++)
            p->kernels->settle(tn_matrix_from(whole->c, i, 0, p->itemsize).data,
                               tn_matrix_from(recent, i, 0, p->itemsize).data,
                               g.complex ? 2 * g.n : g.n);
    }
}

/* Does `g`, a piece of the first product, for each from `begin` to before `end`. */
static void run_batch(const schedule *s, tn_gemm *g, int64_t begin, int64_t end, int part) {
    const tn_products *p = s->products;
    char *space = s->space + part * s->space_bytes;
    int64_t index[TN_MAX_RANK], rest = begin;
    for (int i = 0; i < p->rank; i++) {
        index[i] = rest % p->batch[i].size;
        rest /= p->batch[i].size;
        step_along(g, &p->batch[i], index[i] * p->itemsize);
    }
    for (int64_t item = begin; item < end; item++) {
        if (g->k > STRETCH)
            multiply_in_stretches(s, g, space);
        else
            p->kernels->multiply(g, space);
        for (int i = 0; i < p->rank; i++) {
            if (++index[i] < p->batch[i].size) {
                step_along(g, &p->batch[i], p->itemsize);
                break;
            }
            step_along(g, &p->batch[i], (1 - index[i]) * p->itemsize);
            index[i] = 0;
        }
    }
}

static void run_whole_products(void *context, int64_t begin, int64_t end, int part) {
    const schedule *s = context;
    const tn_products *p = s->products;
    tn_gemm g = p->gemm;
    run_batch(s, &g, begin, end, part);
}

static tn_matrix partial_sum(const schedule *s, int piece) {
    const tn_products *p = s->products;
    int64_t n = p->gemm.n;
    return (tn_matrix){s->partials + (piece - 1) * p->gemm.m * n * p->itemsize, n, 1};
}

static void run_piece(void *context, int64_t begin, int64_t end, int part) {
    (void)begin, (void)end;
    const schedule *s = context;
    const tn_products *p = s->products;
    grid cuts = s->cuts, at = {part / cuts.n % cuts.m, part % cuts.n, part / cuts.n / cuts.m};
    tn_gemm g = p->gemm;
    if (at.k > 0)
        g.c = partial_sum(s, at.k), g.bias = NULL, g.accumulate = false;
    int64_t row = cut_at(g.m, 1, at.m, cuts.m), depth = cut_at(g.k, 1, at.k, cuts.k);
    int64_t column = cut_at(g.n, column_unit(p), at.n, cuts.n);
    g.m = cut_at(g.m, 1, at.m + 1, cuts.m) - row;
    g.n = cut_at(g.n, column_unit(p), at.n + 1, cuts.n) - column;
    g.k = cut_at(g.k, 1, at.k + 1, cuts.k) - depth;
    if (g.m == 0 || g.n == 0)
        return;
    g.a = tn_matrix_from(g.a, row, depth, p->itemsize);
    g.b = tn_matrix_from(g.b, depth, column, p->itemsize);
    g.c = tn_matrix_from(g.c, row, column, p->itemsize);
    if (g.bias)
        g.bias += column * p->itemsize;
    run_batch(s, &g, 0, p->count, part);
}

static void add_partial_sums(const schedule *s) {
    const tn_products *p = s->products;
    tn_pointwise_kernel *add = tn_find_pointwise(TN_OP_add, p->dtype);
    for (int piece = 1; piece < s->cuts.k; piece++) {
        for (int64_t i = 0; i < p->gemm.m; i++) {
            char *row = tn_matrix_from(p->gemm.c, i, 0, p->itemsize).data;
            add(p->gemm.n, row, row, tn_matrix_from(partial_sum(s, piece), i, 0, p->itemsize).data,
                NULL);
        }
    }
}

/* The bytes of the largest piece of c, in whole cache lines. */
static int64_t piece_bytes(const tn_products *p, grid cuts) {
    int64_t m = cut_at(p->gemm.m, 1, 1, cuts.m), n = cut_at(p->gemm.n, column_unit(p), 1, cuts.n);
    return (m * n * p->itemsize + TN_ALIGNMENT - 1) & -TN_ALIGNMENT;
}

tn_status tn_run_products(const tn_products *p) {
    schedule s = {.products = p};
    _Alignas(TN_ALIGNMENT) char small[STACK_SPACE];
    int parts = tn_parts(INT64_MAX, nanoseconds(p));
    bool whole = parts == 1 || p->count % parts == 0 || p->count >= 4 * (int64_t)parts;
    s.cuts = whole ? (grid){1, 1, 1} : choose_cuts(p, parts);
    s.kernel_bytes = tn_gemm_space(p->gemm.k, p->gemm.n, p->dtype);
    s.space_bytes = s.kernel_bytes + (p->gemm.k > STRETCH ? piece_bytes(p, s.cuts) : 0);
    int64_t bytes = parts * s.space_bytes + (s.cuts.k - 1) * p->gemm.m * p->gemm.n * p->itemsize;
    s.space = bytes <= STACK_SPACE ? small : tn_block_alloc((size_t)bytes);
    if (!s.space)
        return TN_ERROR_OUT_OF_MEMORY;
    s.partials = s.space + parts * s.space_bytes;
    tn_parallel(parts, whole ? p->count : parts, whole ? run_whole_products : run_piece, &s);
    if (s.cuts.k > 1)
        add_partial_sums(&s);
    if (s.space != small)
        tn_block_free(s.space);
    return TN_OK;
}
