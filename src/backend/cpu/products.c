/* Shares a batch of matrix products between the threads: whole products if there are enough, and
 * else a piece of each. */
#include "backend/cpu/products.h"

#include "backend/cpu/pointwise.h"
#include "backend/cpu/threads.h"
#include "core/integer.h"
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

/* A rough time on one core: arithmetic, memory traffic and a cost for each call. Rows that fill
 * only part of a vector take longer for their size. */
static double nanoseconds(const tn_products *p) {
    double m = (double)p->gemm.m, n = (double)p->gemm.n, k = (double)p->gemm.k;
    double bytes = (double)p->itemsize, arithmetic = m * n * k * (p->gemm.complex ? 2 : 1) / 500;
    double rows = k < 16 || n < 16 ? (m + k) / 2 * (n * k > 1 && m * n > 1) : 0;
    return (double)p->count * (10 + rows + bytes * (arithmetic + (m * k + k * n + m * n) / 200));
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
    for (int k = 1; k <= (p->count == 1 && p->stored[C] == p->dtype ? parts : 1) && k <= p->gemm.k;
         k++) {
        for (int n = 1; parts % k == 0 && n <= parts / k; n++) {
            grid cuts = {parts / k / n, n, k};
            double cost = parts / k % n == 0 ? piece_cost(p, cuts) : lowest;
            if (cost < lowest)
                best = cuts, lowest = cost;
        }
    }
    return best;
}

static bool is_narrow(const tn_products *p) {
    return p->stored[A] != p->dtype || p->stored[B] != p->dtype || p->stored[C] != p->dtype;
}

static void step_along(const tn_products *p, tn_gemm *g, const tn_batch_axis *axis, int64_t steps) {
    g->a.data += axis->strides[A] * steps * tn_itemsize(p->stored[A]);
    g->b.data += axis->strides[B] * steps * tn_itemsize(p->stored[B]);
    g->c.data += axis->strides[C] * steps * tn_itemsize(p->stored[C]);
}

/* Moves the start of a product. Its sizes stay. */
static void move_to(const tn_products *p, tn_gemm *g, int64_t row, int64_t column, int64_t depth) {
    g->a = tn_matrix_from(g->a, row, depth, tn_itemsize(p->stored[A]));
    g->b = tn_matrix_from(g->b, depth, column, tn_itemsize(p->stored[B]));
    g->c = tn_matrix_from(g->c, row, column, tn_itemsize(p->stored[C]));
    if (g->bias)
        g->bias += column * p->itemsize;
}

static void multiply(const tn_products *p, const tn_gemm *g, char *space) {
    if (is_narrow(p))
        tn_multiply_narrow(p, g, space);
    else
        p->kernels->multiply(g, space);
}

static void multiply_in_stretches(const schedule *s, const tn_gemm *whole, char *space) {
    const tn_products *p = s->products;
    tn_matrix recent = {space + s->kernel_bytes, whole->n, 1};
    tn_gemm g = *whole;
    g.k = STRETCH;
    multiply(p, &g, space);
    memset(recent.data, 0, (size_t)(g.m * g.n * p->itemsize));
    g.c = recent, g.bias = NULL, g.accumulate = true;
    for (int64_t done = STRETCH; done < whole->k; done += STRETCH) {
        g.k = whole->k - done < STRETCH ? whole->k - done : STRETCH;
        move_to(p, &g, 0, 0, STRETCH);
        multiply(p, &g, space);
        for (int64_t i = 0; i < g.m; i++)
            p->kernels->settle(tn_matrix_from(whole->c, i, 0, p->itemsize).data,
                               tn_matrix_from(recent, i, 0, p->itemsize).data,
                               g.complex ? 2 * g.n : g.n);
    }
}

/* Does `g` and the products that follow it along the fastest axis, `count` in all. */
static void run_along(const schedule *s, tn_gemm g, int64_t count, char *space) {
    const tn_products *p = s->products;
    if (count > 1 && !is_narrow(p)) {
        tn_batch_axis axis = p->batch[0];
        axis.size = count;
        if (p->kernels->multiply_across(&g, &axis))
            return;
    }
    for (int64_t i = 0; i < count; i++) {
        if (i > 0)
            step_along(p, &g, &p->batch[0], 1);
        if (g.k > STRETCH)
            multiply_in_stretches(s, &g, space);
        else
            multiply(p, &g, space);
    }
}

/* Does `piece`, which is of the first product, for each from `begin` to before `end`. */
static void run_batch(const schedule *s, const tn_gemm *piece, int64_t begin, int64_t end,
                      int part) {
    const tn_products *p = s->products;
    for (int64_t count; begin < end; begin += count) {
        tn_gemm g = *piece;
        for (int64_t i = 0, rest = begin; rest > 0; rest /= p->batch[i++].size)
            step_along(p, &g, &p->batch[i], rest % p->batch[i].size);
        count = p->rank ? tn_least(end - begin, p->batch[0].size - begin % p->batch[0].size) : 1;
        run_along(s, g, count, s->space + part * s->space_bytes);
    }
}

static void run_whole_products(void *context, int64_t begin, int64_t end, int part) {
    const schedule *s = context;
    run_batch(s, &s->products->gemm, begin, end, part);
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
    move_to(p, &g, row, column, depth);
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
    return tn_whole_lines(m * n * p->itemsize);
}

tn_status tn_run_products(const tn_products *p) {
    schedule s = {.products = p};
    _Alignas(TN_ALIGNMENT) char small[STACK_SPACE];
    int parts = tn_parts(INT64_MAX, nanoseconds(p));
    bool whole = parts == 1 || p->count % parts == 0 || p->count >= 4 * (int64_t)parts ||
                 (p->count > 1 && p->gemm.m * p->gemm.n < parts);
    parts = whole ? (int)tn_least(parts, p->count) : parts;
    s.cuts = whole ? (grid){1, 1, 1} : choose_cuts(p, parts);
    s.kernel_bytes =
        tn_gemm_space(p->gemm.k, p->gemm.n, p->dtype) + (is_narrow(p) ? TN_WIDENING_SPACE : 0);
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
