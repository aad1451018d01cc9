/* Runs a contraction by tiles or by dot products, and states MATMUL as one. Where the product is
 * small and the depth long, groups take shares of the depth, and a second launch sums those. */
#include "backend/gpu/product.h"

#include "kernel/matmul.h"

#include <stdlib.h>

enum { THINNEST_TILE = 8, LEAST_TILED_WORK = 1 << 19, WARP = 32 };
/* These are the same for every device, and so then is the order of each sum. */
enum { ENOUGH_GROUPS = 256, LEAST_TILE_SHARE = 128, LEAST_DOT_SHARE = 32, FEW_ELEMENTS = 64 };

void tn_gpu_contraction_begin(tn_gpu_contraction *c, const char *op, tn_tensor *const *operands) {
    c->op = op;
    c->dtype = operands[PRODUCT]->dtype;
    c->conjugates = 0;
    for (int k = 0; k < COORDINATES; k++) {
        c->addresses[k] = tn_gpu_address(operands[k]);
        c->conjugates |= (unsigned)(operands[k] && operands[k]->conj) << k;
    }
    for (int i = 0; i < 3; i++)
        c->origins[i] = c->limits[i] = 0;
    c->origin_offset = c->bounded_axes = c->rank = 0;
    tn_gpu_nest_begin(&c->depth);
}

void tn_gpu_contraction_add(tn_gpu_contraction *c, const tn_axis *axis) {
    if (axis->size == 1)
        return;
    int at = c->rank++;
    for (; at > 0 && llabs(c->axes[at - 1].strides[PRODUCT]) > llabs(axis->strides[PRODUCT]); at--)
        c->axes[at] = c->axes[at - 1];
    c->axes[at] = *axis;
}

typedef struct {
    const tn_gpu_contraction *c;
    tn_gpu_nest all, rows, columns, batch;
    tn_dtype number, factor_dtype, result_dtype;
    int64_t span, team; /* the span is 0 for dot products */
    int64_t groups, shares;
} product_plan;

static void sort_axes(product_plan *p) {
    tn_gpu_nest *nests[] = {&p->all, &p->rows, &p->columns, &p->batch};
    for (int i = 0; i < 4; i++)
        tn_gpu_nest_begin(nests[i]);
    for (const tn_axis *axis = p->c->axes; axis < p->c->axes + p->c->rank; axis++) {
        const int64_t *steps = axis->strides;
        tn_gpu_nest_add(&p->all, axis);
        tn_gpu_nest_add(!steps[FACTOR_B]   ? &p->rows
                        : !steps[FACTOR_A] ? &p->columns
                                           : &p->batch,
                        axis);
    }
}

/* Whether a factor's elements lie closer along the depth than along `side`. */
static bool is_deep(const product_plan *p, int factor, const tn_gpu_nest *side) {
    int64_t step = llabs(side->axes[0].strides[factor]);
    return !step || llabs(p->c->depth.axes[0].strides[factor]) <= step;
}

static int64_t count_tiles(const product_plan *p) {
    return p->batch.count * tn_gpu_groups_for(p->rows.count, SQUARE * p->span) *
           tn_gpu_groups_for(p->columns.count, SQUARE * p->span);
}

static int64_t count_shares(const product_plan *p, int64_t least_share) {
    int64_t shares = tn_least(2 * ENOUGH_GROUPS / p->groups, p->c->depth.count / least_share);
    return shares < 4 ? 1 : shares;
}

static void plan_tiles(const tn_gpu *gpu, product_plan *p) {
    int64_t side = tn_least(p->rows.count, p->columns.count);
    p->span = tn_itemsize(p->number) > 8 ? 2 : 4;
    /* On a CPU, another build costs more than a tile's waste. */
    while (!gpu->is_cpu && p->span > 1 &&
           (side <= SQUARE * p->span / 2 || (p->span > 2 && count_tiles(p) < ENOUGH_GROUPS / 2)))
        p->span /= 2;
    p->groups = count_tiles(p);
    p->shares = count_shares(p, LEAST_TILE_SHARE);
}

/* Teams read well if the larger factor is deep. Otherwise they serve only to keep threads busy. */
static void plan_dots(product_plan *p) {
    int64_t count = p->all.count, depth = p->c->depth.count;
    int larger = p->rows.count >= p->columns.count ? FACTOR_A : FACTOR_B;
    bool deep = is_deep(p, larger, &p->all);
    int64_t most = deep ? WARP : 1;
    if (deep || count <= FEW_ELEMENTS || depth <= LEAST_TILED_WORK / count)
        while (most < GROUP_SIZE && count * most < ENOUGH_GROUPS * GROUP_SIZE / 2)
            most *= 2;
    p->team = tn_gpu_power_for(depth / 8, most);
    p->groups = tn_gpu_groups_for(count, GROUP_SIZE / p->team);
    p->shares = count_shares(p, LEAST_DOT_SHARE * p->team);
}

static void plan(const tn_gpu *gpu, product_plan *p) {
    sort_axes(p);
    p->span = 0;
    p->team = 1;
    if (tn_least(p->rows.count, p->columns.count) >= THINNEST_TILE &&
        p->c->depth.count > LEAST_TILED_WORK / p->all.count && p->c->addresses[FACTOR_B])
        plan_tiles(gpu, p);
    else
        plan_dots(p);
}

static tn_status run(tn_gpu *gpu, const product_plan *p) {
    const tn_gpu_contraction *c = p->c;
    product_job job = {p->all.count,
                       p->rows.count,
                       p->columns.count,
                       c->depth.count,
                       .share_step = p->all.count * tn_itemsize(p->number),
                       .origin_offset = c->origin_offset};
    job.share = SQUARE * tn_gpu_groups_for(job.depth, SQUARE * p->shares);
    for (int i = 0; i < 3; i++)
        job.origins[i] = c->origins[i], job.limits[i] = c->limits[i];
    bool tiles = p->span;
    return tn_gpu_run_generic(
        gpu,
        &(tn_gpu_generic){.name = tiles ? "product_tiles" : "product_dots",
                          .op = c->op,
                          .number = p->number,
                          .constants = {{"SPAN", p->span}},
                          .settings = {{"FACTOR_DTYPE", p->factor_dtype},
                                       {"RESULT_DTYPE", p->result_dtype},
                                       {"CONJUGATES", c->conjugates},
                                       {"BOUNDED_AXES", c->bounded_axes},
                                       {"HAS_B", c->addresses[FACTOR_B] != NULL},
                                       {"HAS_BIAS", c->addresses[BIAS] != NULL},
                                       {"TEAM_BITS", __builtin_ctzll((uint64_t)p->team)},
                                       {"A_IS_DEEP", tiles && is_deep(p, FACTOR_A, &p->rows)},
                                       {"B_IS_DEEP", tiles && is_deep(p, FACTOR_B, &p->columns)}},
                          .nests = {&c->depth, tiles ? &p->rows : &p->all,
                                    tiles ? &p->columns : NULL, tiles ? &p->batch : NULL},
                          .operands = PRODUCT_OPERANDS,
                          .groups = {p->groups, p->shares},
                          TN_GPU_BUFFERS(c->addresses[FACTOR_A], c->addresses[FACTOR_B],
                                         c->addresses[PRODUCT], c->addresses[BIAS]),
                          TN_GPU_JOB(job)});
}

/* Gives an operand the steps of a dense tensor of the product's shape, and returns its bytes. */
static int64_t make_dense(tn_gpu_contraction *c, int operand, int64_t step) {
    for (int i = 0; i < c->rank; step *= c->axes[i++].size)
        c->axes[i].strides[operand] = step;
    return step;
}

static tn_status make_shares(tn_gpu *gpu, product_plan *p, char *shares) {
    tn_gpu_contraction c = *p->c;
    const tn_gpu_contraction *whole = p->c;
    make_dense(&c, PRODUCT, tn_itemsize(p->number));
    c.addresses[PRODUCT] = shares;
    c.addresses[BIAS] = NULL;
    c.conjugates &= ~(1U << PRODUCT);
    p->c = &c;
    p->result_dtype = p->number;
    sort_axes(p);
    tn_status status = run(gpu, p);
    p->c = whole;
    return status;
}

static tn_status sum_shares(tn_gpu *gpu, product_plan *p, char *shares) {
    tn_gpu_contraction c = *p->c;
    const tn_gpu_contraction *whole = p->c;
    int64_t bytes = make_dense(&c, FACTOR_A, tn_itemsize(p->number));
    tn_gpu_nest_begin(&c.depth);
    tn_gpu_nest_add(&c.depth, &(tn_axis){p->shares, {[FACTOR_A] = bytes}});
    c.addresses[FACTOR_A] = shares;
    c.addresses[FACTOR_B] = NULL;
    c.conjugates &= ~(1U << FACTOR_A);
    c.origin_offset = c.bounded_axes = 0;
    p->c = &c;
    p->factor_dtype = p->number;
    p->result_dtype = c.dtype;
    plan(gpu, p);
    p->shares = 1;
    tn_status status = run(gpu, p);
    p->c = whole;
    return status;
}

tn_status tn_gpu_contract(tn_gpu *gpu, const tn_gpu_contraction *c) {
    product_plan p;
    p.c = c;
    p.factor_dtype = p.result_dtype = c->dtype;
    p.number = tn_isdtype(c->dtype, TN_KIND_INEXACT)      ? tn_compute_dtype(c->dtype)
               : tn_itemsize(c->dtype) > 4 || gpu->is_cpu ? TN_U64
                                                          : TN_U32;
    plan(gpu, &p);
    if (p.shares == 1)
        return run(gpu, &p);
    char *shares = tn_gpu_alloc(gpu, (size_t)(p.shares * p.all.count * tn_itemsize(p.number)));
    if (!shares)
        return tn_raised();
    tn_status status = make_shares(gpu, &p, shares);
    if (!status)
        status = sum_shares(gpu, &p, shares);
    tn_gpu_free(gpu, shares);
    return status;
}

tn_status tn_gpu_matmul(tn_gpu *gpu, const tn_launch *launch) {
    const bool *transposed = ((const tn_matmul_params *)launch->params)->transposed;
    tn_tensor *a = launch->inputs.values[0], *b = launch->inputs.values[1];
    tn_tensor *product = launch->outputs.values[0];
    tn_tensor *operands[] = {a, b, product,
                             launch->inputs.count > 2 ? launch->inputs.values[2] : NULL};
    int a_depth = a->rank - 1 - transposed[0], b_depth = b->rank - 2 + transposed[1];
    tn_gpu_contraction c;
    tn_gpu_contraction_begin(&c, launch->op, operands);
    tn_gpu_nest_add(&c.depth, &(tn_axis){a->shape[a_depth],
                                         {tn_gpu_step(a, a_depth), tn_gpu_step(b, b_depth)}});
    for (int from_end = 1; from_end <= product->rank; from_end++) {
        tn_axis axis = {.size = product->shape[product->rank - from_end]};
        for (int k = 0; k < COORDINATES && operands[k]; k++)
            axis.strides[k] = tn_gpu_step(operands[k], operands[k]->rank - from_end);
        if (from_end <= 2) {
            axis.strides[FACTOR_A] =
                from_end == 2 ? tn_gpu_step(a, a->rank - 2 + transposed[0]) : 0;
            axis.strides[FACTOR_B] =
                from_end == 1 ? tn_gpu_step(b, b->rank - 1 - transposed[1]) : 0;
        }
        tn_gpu_contraction_add(&c, &axis);
    }
    return tn_gpu_contract(gpu, &c);
}
