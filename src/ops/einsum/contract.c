/* Carries out the plan of an einsum with views, sums and products.
 *
 * A partial result keeps its axes in whatever order costs no copy. A product's rows are those free
 * axes of a factor that step evenly through memory, and its other free axes join the batch. */
#include "ops/autocast.h"
#include "ops/einsum/plan.h"
#include "ops/rules.h"
#include "ops/view.h"

enum {
    FEWEST_ROWS = 32, /* that are worth a matrix product of their own */
    SHORTEST_DOT = 64 /* for which a GPU's matrix product beats a pointwise one and a sum */
};

typedef struct {
    tn_tensor *tensor;
    tn_term term;
} factor;

static void add_label(tn_term *term, int label) {
    term->labels[term->rank++] = label;
}

static void add_labels(tn_term *term, const tn_term *more) {
    for (int i = 0; i < more->rank; i++)
        add_label(term, more->labels[i]);
}

static int64_t count_of(const tn_einsum_plan *plan, const tn_term *term) {
    uint64_t count = 1; /* it can wrap only in a tensor that is empty or will be refused */
    for (int i = 0; i < term->rank; i++)
        count *= (uint64_t)plan->sizes[term->labels[i]];
    return (int64_t)count;
}

static int64_t stride_of(const factor *x, int label) {
    return x->tensor->strides[tn_find_label(&x->term, label)];
}

/* A view with the axes `term`, of which those that `x` lacks have size 1. Other axes of `x` must
 * have size 1. */
static tn_tensor *arranged(const factor *x, const tn_term *term) {
    if (x->tensor->error)
        return x->tensor;
    tn_map map;
    tn_map_begin(&map, tn_shape_of(x->tensor));
    bool same = term->rank == x->term.rank;
    for (int i = 0; i < term->rank; i++) {
        int axis = tn_find_label(&x->term, term->labels[i]);
        same &= axis == i;
        if (axis < 0)
            tn_map_add(&map, -1, 1, 0);
        else
            tn_map_keep(&map, axis);
    }
    return same ? x->tensor : tn_apply_map("einsum", x->tensor, &map);
}

/* With no op if it has that shape. */
static tn_tensor *reshaped(tn_tensor *x, const tn_dims *shape) {
    bool same = x->error || tn_ints_equal(tn_shape_of(x), tn_dims_ints(shape));
    return same ? x : tn_reshape(x, tn_dims_ints(shape));
}

static void remove_axis(tn_term *term, int axis) {
    for (term->rank--; axis < term->rank; axis++)
        term->labels[axis] = term->labels[axis + 1];
}

static void take_diagonals(factor *x) {
    for (int axis = 0; axis < x->term.rank; axis++) {
        int label = x->term.labels[axis], first = tn_find_label(&x->term, label);
        if (label == TN_NO_LABEL || first == axis)
            continue;
        x->tensor = tn_diagonal(x->tensor, 0, first, axis);
        remove_axis(&x->term, axis);
        remove_axis(&x->term, first);
        add_label(&x->term, label);
        axis = 0;
    }
}

/* Sums over the labels that end at `step`. Integers wrap, as in a product. */
static void sum_ended(const tn_einsum_plan *plan, factor *x, int step) {
    tn_dims axes;
    axes.rank = 0;
    for (int axis = x->term.rank - 1; axis >= 0; axis--)
        if (plan->ends[x->term.labels[axis]] == step) {
            axes.sizes[axes.rank++] = axis;
            remove_axis(&x->term, axis);
        }
    if (axes.rank && !x->tensor->error)
        x->tensor = tn_astype(tn_sum(x->tensor, tn_dims_ints(&axes), false), x->tensor->dtype);
}

/* Leaves an operand with distinct labels, each of which is needed elsewhere. */
static void simplify(const tn_einsum_plan *plan, factor *x) {
    take_diagonals(x);
    tn_term kept = x->term;
    for (int axis = kept.rank - 1; axis >= 0; axis--)
        if (kept.labels[axis] == TN_NO_LABEL)
            remove_axis(&kept, axis);
    *x = (factor){arranged(x, &kept), kept};
    sum_ended(plan, x, -1);
}

/* From the longest stride in `x` to the shortest, or with no `x` from the label that is needed
 * longest: then those of one later step lie together, and the result's are in its order. */
static void sort_labels(const tn_einsum_plan *plan, const factor *x, tn_term *term) {
    int64_t keys[TN_MAX_RANK];
    for (int i = 0; i < term->rank; i++) {
        int label = term->labels[i], place = i;
        int64_t key = x ? stride_of(x, label) : plan->ends[label];
        key = x && key < 0 ? -key : key;
        for (; place > 0 && keys[place - 1] < key; place--)
            keys[place] = keys[place - 1], term->labels[place] = term->labels[place - 1];
        keys[place] = key, term->labels[place] = label;
    }
}

/* Where the last run of labels starts that can be one axis of `x` without a copy. */
static int last_run(const tn_einsum_plan *plan, const factor *x, const tn_term *term) {
    int start = term->rank ? term->rank - 1 : 0;
    while (start > 0 && stride_of(x, term->labels[start - 1]) ==
                            stride_of(x, term->labels[start]) * plan->sizes[term->labels[start]])
        start--;
    return start;
}

/* One side of a product. */
typedef struct {
    const factor *x;
    tn_term free; /* the labels that it alone has, less those that have joined the batch */
} side;

typedef struct {
    const tn_einsum_plan *plan;
    side sides[2];
    tn_term batch, summed;
} product;

static void classify(product *p, int step) {
    p->batch.rank = p->summed.rank = 0;
    for (int k = 0; k < 2; k++) {
        const tn_term *own = &p->sides[k].x->term, *other = &p->sides[!k].x->term;
        p->sides[k].free.rank = 0;
        for (int axis = 0; axis < own->rank; axis++) {
            int label = own->labels[axis];
            if (tn_find_label(other, label) < 0)
                add_label(&p->sides[k].free, label);
            else if (k == 0)
                add_label(p->plan->ends[label] == step ? &p->summed : &p->batch, label);
        }
    }
    sort_labels(p->plan, NULL, &p->batch);
}

static void choose_rows(product *p, side *s) {
    sort_labels(p->plan, s->x, &s->free);
    tn_term outer = s->free, rows = s->free;
    outer.rank = last_run(p->plan, s->x, &s->free);
    for (int i = 0; i < outer.rank; i++)
        remove_axis(&rows, 0);
    bool copied = last_run(p->plan, s->x, &p->summed) > 0 ||
                  (outer.rank && count_of(p->plan, &rows) < FEWEST_ROWS);
    if (copied) {
        sort_labels(p->plan, NULL, &s->free);
    } else {
        add_labels(&p->batch, &outer);
        s->free = rows;
    }
}

static tn_tensor *as_matrices(const product *p, const factor *x, const tn_term *rows,
                              const tn_term *columns) {
    tn_term all = p->batch;
    tn_dims shape;
    for (shape.rank = 0; shape.rank < all.rank; shape.rank++) {
        int label = all.labels[shape.rank];
        shape.sizes[shape.rank] = tn_find_label(&x->term, label) < 0 ? 1 : p->plan->sizes[label];
    }
    add_labels(&all, rows);
    add_labels(&all, columns);
    shape.sizes[shape.rank++] = count_of(p->plan, rows);
    shape.sizes[shape.rank++] = count_of(p->plan, columns);
    return reshaped(arranged(x, &all), &shape);
}

static int last_label(const tn_term *term) {
    return term->rank ? term->labels[term->rank - 1] : TN_NO_LABEL;
}

/* The side whose free labels come last in the product: the one with the last label of the whole
 * result, or else whichever keeps the fastest axis of the larger factor the fastest. */
static int right_side(const product *p, int larger, int step) {
    bool orders_result =
        step == p->plan->count - 2 && p->sides[0].free.rank && p->sides[1].free.rank;
    for (int k = 0; orders_result && k < 2; k++)
        if (tn_find_label(&p->sides[k].free, last_label(&p->plan->result)) >= 0)
            return k;
    const side *s = &p->sides[larger];
    bool is_fastest = s->free.rank && stride_of(s->x, last_label(&s->free)) == 1;
    return is_fastest ? larger : !larger;
}

static void multiply_matrices(product *p, int step, factor *result) {
    int larger = p->sides[1].x->tensor->count > p->sides[0].x->tensor->count;
    sort_labels(p->plan, p->sides[larger].x, &p->summed);
    choose_rows(p, &p->sides[0]);
    choose_rows(p, &p->sides[1]);
    int right = right_side(p, larger, step);
    const side *a = &p->sides[!right], *b = &p->sides[right];
    tn_tensor *matrices = tn_matmul(as_matrices(p, a->x, &a->free, &p->summed),
                                    as_matrices(p, b->x, &p->summed, &b->free));
    result->term = p->batch;
    add_labels(&result->term, &a->free);
    add_labels(&result->term, &b->free);
    tn_dims shape;
    for (shape.rank = 0; shape.rank < result->term.rank; shape.rank++)
        shape.sizes[shape.rank] = p->plan->sizes[result->term.labels[shape.rank]];
    result->tensor = reshaped(matrices, &shape);
}

static void multiply_pointwise(const product *p, int step, factor *result) {
    result->term = p->batch;
    add_labels(&result->term, &p->sides[0].free);
    add_labels(&result->term, &p->sides[1].free);
    add_labels(&result->term, &p->summed);
    sort_labels(p->plan, NULL, &result->term);
    result->tensor =
        tn_multiply(arranged(p->sides[0].x, &result->term), arranged(p->sides[1].x, &result->term));
    sum_ended(p->plan, result, step);
}

/* Dot products that would need a copy, or on a GPU are short or strided. 16-bit floats would be
 * rounded too early. */
static bool are_awkward_dots(product *p) {
    const factor *a = p->sides[0].x, *b = p->sides[1].x;
    if (p->sides[0].free.rank || p->sides[1].free.rank ||
        tn_compute_dtype(a->tensor->dtype) != a->tensor->dtype)
        return false;
    sort_labels(p->plan, a, &p->summed);
    int fastest = last_label(&p->summed);
    bool long_runs = count_of(p->plan, &p->summed) >= SHORTEST_DOT && stride_of(a, fastest) == 1 &&
                     stride_of(b, fastest) == 1;
    return last_run(p->plan, a, &p->summed) || last_run(p->plan, b, &p->summed) ||
           (!long_runs && tn_device_of(a->tensor) != TN_CPU);
}

/* Replaces the first of a pair by the product, and releases both. Factors own their tensors. */
static tn_status take_step(const tn_einsum_plan *plan, factor *factors, int step) {
    factor *a = &factors[plan->pairs[step][0]], *b = &factors[plan->pairs[step][1]], result;
    product p;
    p.plan = plan, p.sides[0].x = a, p.sides[1].x = b;
    classify(&p, step);
    tn_scope_begin();
    if (!p.summed.rank || are_awkward_dots(&p))
        multiply_pointwise(&p, step, &result);
    else
        multiply_matrices(&p, step, &result);
    tn_assign(&a->tensor, result.tensor);
    tn_assign(&b->tensor, NULL);
    a->term = result.term;
    return tn_scope_end_status();
}

static tn_status check_dtypes(tn_tensor *const *operands, int count) {
    for (int i = 0; i < count; i++) {
        TN_TRY(tn_status_of(operands[i])
                   ? tn_check_tensors("einsum", TN_TENSORS(operands[i]))
                   : tn_check_dtype("einsum", operands[i]->dtype, TN_KIND_NUMERIC));
        if (tn_real_dtype(operands[i]->dtype) != tn_real_dtype(operands[0]->dtype))
            return tn_check_same_dtype("einsum", operands[0]->dtype, operands[i]->dtype);
    }
    return TN_OK;
}

/* Whether there is more than one sum or product, between which 16-bit floats must stay in f32. */
static bool has_partial_results(const tn_einsum_plan *plan) {
    for (int label = 0; plan->count == 2 && label < plan->label_count; label++)
        if (plan->ends[label] < 0 && plan->sizes[label] != 1)
            return true;
    return plan->count > 2;
}

tn_tensor *tn_einsum_contract(const tn_einsum_plan *plan, tn_tensors operands) {
    factor *factors = tn_scope_alloc((size_t)plan->count, sizeof *factors);
    if (!factors)
        return tn_failure();
    bool widens = !tn_autocasts() && has_partial_results(plan);
    tn_tensor **cast = tn_scope_alloc((size_t)plan->count, sizeof(tn_tensor *));
    if (!cast)
        return tn_failure();
    for (int i = 0; i < plan->count; i++)
        cast[i] = operands.values[i];
    if (plan->count > 1)
        tn_autocast_product(cast, plan->count);
    tn_status status = check_dtypes(cast, plan->count);
    tn_dtype dtype = cast[0]->dtype, wide = widens ? tn_compute_dtype(dtype) : dtype;
    for (int i = 0; !status && i < plan->count; i++) {
        factors[i] =
            (factor){wide == dtype ? cast[i] : tn_astype(cast[i], wide), plan->operands[i]};
        simplify(plan, &factors[i]);
        status = tn_status_of(tn_retain(factors[i].tensor));
    }
    for (int step = 0; !status && step < plan->count - 1; step++)
        status = take_step(plan, factors, step);
    tn_tensor *result = status ? tn_failure() : arranged(&factors[0], &plan->result);
    if (!status && result == factors[0].tensor)
        result =
            plan->count > 1 ? tn_result(tn_retain(result)) : tn_reshape(result, tn_shape(result));
    for (int i = 0; i < plan->count; i++)
        tn_release(factors[i].tensor);
    return wide == dtype ? result : tn_astype(result, dtype);
}
