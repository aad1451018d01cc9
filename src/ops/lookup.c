/* Gather and scatter as ops. Each is the other's derivative. */
#include "ops/lookup.h"

#include "backend/cpu/add_rows.h"
#include "graph/place.h"
#include "ops/program.h"
#include "ops/rules.h"

#include <string.h>

enum { LONG_SLICE = 16 };

static const tn_op gather_op, scatter_op;

static void add_axis(tn_lookup *lookup, int table_axis, int index_axis) {
    lookup->along[lookup->rank].table = (uint8_t)table_axis;
    lookup->along[lookup->rank++].index = (uint8_t)index_axis;
}

static void add_index(tn_lookup *lookup, int rank, int axis) {
    lookup->indexed[lookup->index_count].table = (uint8_t)(rank - axis);
    lookup->indexed[lookup->index_count++].named = (uint8_t)axis;
}

tn_status tn_lookup_slices(const char *op, tn_lookup *lookup, int rank, uint64_t indexed,
                           int index_rank, int place) {
    TN_TRY(tn_check_rank(op, rank - __builtin_popcountll(indexed) + index_rank));
    *lookup = (tn_lookup){0};
    for (int axis = 0; axis <= rank; axis++) {
        for (int i = index_rank; i > 0 && lookup->rank == place + index_rank - i; i--)
            add_axis(lookup, 0, i);
        if (axis < rank && indexed >> axis & 1)
            add_index(lookup, rank, axis);
        else if (axis < rank)
            add_axis(lookup, rank - axis, 0);
    }
    return TN_OK;
}

void tn_lookup_along(tn_lookup *lookup, int rank, int axis) {
    *lookup = (tn_lookup){0};
    add_index(lookup, rank, axis);
    for (int i = 0; i < rank; i++)
        add_axis(lookup, i == axis ? 0 : rank - i, rank - i);
}

/* The call of a gather, or with values as a last operand, of a scatter. */
static tn_call call_of(const tn_op *op, const char *name, const tn_lookup *lookup,
                       tn_tensor *const *operands) {
    tn_tensors inputs = {operands, lookup->index_count + (op == &gather_op ? 1 : 2)};
    return (tn_call){op, name, inputs, lookup, sizeof *lookup, 1};
}

static tn_status check_indices(const tn_call *call, tn_dims *selection) {
    const tn_lookup *lookup = call->attrs;
    TN_TRY(tn_selection_shape(call->name, lookup, call->inputs.values, selection));
    for (int i = 1; i <= lookup->index_count; i++) {
        tn_dtype dtype = call->inputs.values[i]->dtype;
        if (!tn_isdtype(dtype, TN_KIND_INTEGER))
            return tn_fail(TN_ERROR_UNEXPECTED_DTYPE, call->name,
                           "indices must be integers, not %s", tn_dtype_name(dtype));
    }
    return TN_OK;
}

static bool is_for_cpu(const tn_tensor *t) {
    return t->storage && tn_is_at_home(t);
}

/* The selection's axis along which whole slices of the table are adjacent, if they are long enough
 * to be worth copying as they lie; else the last. */
static int fastest_axis(const tn_lookup *lookup, const tn_tensor *table) {
    for (int axis = 0; axis < lookup->rank - 1; axis++) {
        int own = table->rank - lookup->along[axis].table;
        if (own < table->rank && !lookup->along[axis].index && table->strides[own] == 1 &&
            table->shape[own] >= LONG_SLICE && is_for_cpu(table))
            return axis;
    }
    return lookup->rank - 1;
}

static tn_status infer_gather(const tn_call *call, tn_tensor **outputs) {
    const tn_tensor *table = call->inputs.values[0];
    tn_dims selection;
    TN_TRY(check_indices(call, &selection));
    int last = selection.rank - 1, fastest = fastest_axis(call->attrs, table);
    int64_t order[TN_MAX_RANK];
    for (int i = 0; fastest < last && i <= last; i++)
        order[i] = i == last ? fastest : i + (i >= fastest);
    *outputs = tn_tensor_new(call->name, tn_dims_ints(&selection), table->dtype,
                             fastest < last ? order : NULL);
    return TN_OK;
}

static tn_status infer_scatter(const tn_call *call, tn_tensor **outputs) {
    const tn_lookup *lookup = call->attrs;
    tn_tensor *table = call->inputs.values[0],
              *values = call->inputs.values[call->inputs.count - 1];
    tn_dims selection;
    int64_t count, order[TN_MAX_RANK];
    TN_TRY(check_indices(call, &selection));
    TN_TRY(tn_check_shape(call->name, tn_dims_ints(&selection), table->dtype, &count));
    TN_TRY(tn_check_same_dtype(call->name, table->dtype, values->dtype));
    if (lookup->combine == TN_COMBINE_MAX)
        TN_TRY(tn_check_dtype(call->name, table->dtype, TN_KIND_BOOL | TN_KIND_REAL));
    if (!tn_broadcasts_to(tn_shape_of(values), tn_dims_ints(&selection)))
        return tn_fail(TN_ERROR_SHAPE_MISMATCH, call->name,
                       "values of shape %s do not broadcast to the indexed shape %s",
                       TN_SHAPE_TEXT(values), tn_ints_text(tn_dims_ints(&selection)).text);
    tn_stride_order(tn_shape_of(table), table->strides, order);
    *outputs = tn_tensor_new(call->name, tn_shape_of(table), table->dtype, order);
    return TN_OK;
}

/* Fills `operands` with those of a lookup, but for the table and the values. */
static tn_tensor **rearranged(const tn_lookup *lookup, tn_tensor *const *old, tn_tensor *table,
                              tn_tensor *values, tn_tensor **operands) {
    operands[0] = table;
    memcpy(operands + 1, old + 1, lookup->index_count * sizeof(tn_tensor *));
    operands[1 + lookup->index_count] = values;
    return operands;
}

/* Combines `values` into `table`, which first gets the values of the call's unless it is that. */
static tn_status scatter_into(const tn_call *call, tn_tensor *table, tn_tensor *values) {
    tn_tensor *const *inputs = call->inputs.values, *operands[TN_MAX_LOOKUP_OPERANDS];
    tn_lookup lookup = *(const tn_lookup *)call->attrs;
    lookup.fresh = !tn_same_elements(table, inputs[0]);
    if (lookup.fresh)
        TN_TRY(tn_run_copy(call->name, table, inputs[0]));
    rearranged(call->attrs, inputs, table, values, operands);
    return tn_run(&(tn_launch){TN_PRIMITIVE_SCATTER,
                               call->name,
                               &lookup,
                               sizeof lookup,
                               {operands, call->inputs.count},
                               {&table, 1}});
}

/* 16-bit floats are combined in f32, and rounded once. */
static tn_status run_scatter(const tn_call *call, tn_tensor *const *outputs) {
    tn_tensor *values = call->inputs.values[call->inputs.count - 1];
    tn_dtype wide = tn_compute_dtype(values->dtype);
    const tn_lookup *lookup = call->attrs;
    if (lookup->combine == TN_COMBINE_SET || wide == values->dtype ||
        (is_for_cpu(*outputs) &&
         tn_suits_half_rows(lookup, *outputs, call->inputs.values[1], values)))
        return scatter_into(call, *outputs, values);
    tn_tensor *table = tn_temporary(call->name, tn_shape_of(*outputs), wide);
    tn_tensor *terms = table ? tn_temporary(call->name, tn_shape_of(values), wide) : NULL;
    tn_status status = terms ? tn_run_copy(call->name, terms, values) : tn_raised();
    if (!status)
        status = scatter_into(call, table, terms);
    if (!status)
        status = tn_run_copy(call->name, *outputs, table);
    tn_release(table);
    tn_release(terms);
    return status;
}

/* A rule's own lookup, on another table. */
static tn_tensor *gather_from(const tn_rule *rule, tn_tensor *table) {
    tn_tensor *operands[TN_MAX_LOOKUP_OPERANDS];
    const tn_lookup *lookup = rule->call->attrs;
    return tn_apply_gather(rule->call->name, lookup,
                           rearranged(lookup, rule->inputs, table, NULL, operands));
}

static tn_tensor *scatter_to(const tn_rule *rule, tn_combine combine, tn_tensor *table,
                             tn_tensor *values) {
    tn_tensor *operands[TN_MAX_LOOKUP_OPERANDS];
    const tn_lookup *lookup = rule->call->attrs;
    return tn_apply_scatter(rule->call->name, lookup, combine,
                            rearranged(lookup, rule->inputs, table, values, operands));
}

static unsigned saves(const tn_call *call, const bool *wanted) {
    (void)wanted;
    const tn_lookup *lookup = call->attrs;
    if (lookup->combine == TN_COMBINE_MAX && call->op == &scatter_op)
        return ~0U;
    unsigned mask = 0;
    for (int i = 1; i <= lookup->index_count; i++)
        mask |= TN_SAVE_INPUT(i);
    return mask;
}

static void vjp_gather(const tn_rule *rule, tn_tensor **grads) {
    const tn_lookup *lookup = rule->call->attrs;
    tn_tensor *seed = rule->seeds[0];
    tn_tensor *zeros = tn_broadcast_zeros(tn_shape(rule->inputs[0]), seed->dtype);
    grads[0] = scatter_to(rule, lookup->distinct ? TN_COMBINE_SET : TN_COMBINE_ADD, zeros, seed);
}

static tn_status vjp_add_gather(const tn_rule *rule, tn_tensor *total) {
    tn_tensor *seed = tn_astype(rule->seeds[0], total->dtype), *operands[TN_MAX_LOOKUP_OPERANDS];
    const tn_lookup *lookup = rule->call->attrs;
    return tn_apply_scatter_into(rule->call->name, lookup, TN_COMBINE_ADD,
                                 rearranged(lookup, rule->inputs, total, seed, operands));
}

/* Which of a scatter's writes were not overwritten, found by writing their numbers instead. Only
 * writes that could meet need different numbers, so a byte often holds them. Whole slices stand or
 * fall together, so their axes are left with size 1. */
static tn_tensor *last_writes(const tn_rule *rule, tn_ints selection) {
    const tn_lookup *lookup = rule->call->attrs;
    tn_dims table, rivals;
    tn_dims_set(&table, tn_shape(rule->inputs[0]));
    tn_dims_set(&rivals, selection);
    int64_t count = 1;
    for (int axis = 0; axis < rivals.rank; axis++) {
        int own = table.rank - lookup->along[axis].table;
        if (!lookup->along[axis].index)
            rivals.sizes[axis] = table.sizes[own] = 1;
        else if (own < table.rank && table.sizes[own] > 1)
            rivals.sizes[axis] = 1;
        count *= rivals.sizes[axis];
    }

    tn_dtype dtype = count <= UINT8_MAX ? TN_U8 : count <= INT32_MAX ? TN_I32 : TN_I64;
    tn_tensor *numbers = tn_reshape(tn_arange(0, count, 1, dtype), tn_dims_ints(&rivals));
    tn_tensor *blank = tn_broadcast_zeros(tn_dims_ints(&table), dtype);
    return tn_equal(gather_from(rule, scatter_to(rule, TN_COMBINE_SET, blank, numbers)), numbers);
}

static tn_tensor *attains(tn_tensor *x, tn_tensor *maximum) {
    tn_tensor *truth = tn_logical_or(tn_equal(x, maximum), tn_isnan(x));
    return tn_astype(truth, tn_compute_dtype(tn_dtype_of(x)));
}

/* The share that each element of the table, and each of the values, has in its maximum. */
static void max_shares(const tn_rule *rule, tn_tensor **of_table, tn_tensor **of_values) {
    tn_tensor *maximum = rule->outputs[0], *values = rule->inputs[rule->call->inputs.count - 1];
    tn_tensor *table_ties = attains(rule->inputs[0], maximum);
    tn_tensor *value_ties = attains(values, gather_from(rule, maximum));
    tn_tensor *ties = scatter_to(rule, TN_COMBINE_ADD, table_ties, value_ties);
    *of_table = tn_divide(table_ties, ties);
    *of_values = tn_divide(value_ties, gather_from(rule, ties));
}

static tn_tensor *share_of(tn_tensor *seed, tn_tensor *share) {
    return tn_chain(tn_astype(seed, tn_dtype_of(share)), share);
}

static void vjp_scatter(const tn_rule *rule, tn_tensor **grads) {
    const tn_lookup *lookup = rule->call->attrs;
    int last = rule->call->inputs.count - 1;
    tn_tensor *seed = rule->seeds[0], *zero = tn_scalar_like(seed, 0);
    tn_tensor *selected = rule->wanted[last] ? gather_from(rule, seed) : NULL;
    grads[0] = rule->wanted[0] ? seed : NULL;
    grads[last] = selected;
    if (lookup->combine == TN_COMBINE_SET) {
        if (grads[0])
            grads[0] = scatter_to(rule, TN_COMBINE_SET, seed, zero);
        if (selected && !lookup->distinct && !tn_is_empty(selected) && !selected->error)
            grads[last] = tn_where(last_writes(rule, tn_shape(selected)), selected, zero);
    } else if (lookup->combine == TN_COMBINE_MAX) {
        tn_tensor *of_table, *of_values;
        max_shares(rule, &of_table, &of_values);
        grads[0] = grads[0] ? share_of(seed, of_table) : NULL;
        grads[last] = selected ? share_of(selected, of_values) : NULL;
    }
}

static void jvp_scatter(const tn_rule *rule, tn_tensor **tangents) {
    if (((const tn_lookup *)rule->call->attrs)->combine != TN_COMBINE_MAX) {
        tn_jvp_linear(rule, tangents);
        return;
    }
    tn_tensor *table = rule->seeds[0], *values = rule->seeds[rule->call->inputs.count - 1];
    tn_tensor *of_table, *of_values;
    max_shares(rule, &of_table, &of_values);
    table = table ? share_of(table, of_table) : tn_zeros_like(of_table);
    *tangents =
        values ? scatter_to(rule, TN_COMBINE_ADD, table, share_of(values, of_values)) : table;
}

/* The batch is one more axis of the selection, which runs along whichever operands have it. */
static void batch(const tn_call *call, const bool *batched, int64_t size, tn_tensor **outputs) {
    const tn_lookup *single = call->attrs;
    tn_tensor *const *inputs = call->inputs.values, *operands[TN_MAX_LOOKUP_OPERANDS];
    bool scatters = call->op == &scatter_op;
    int index_rank = 0;
    for (int i = 1; i <= single->index_count; i++)
        if (inputs[i]->rank - batched[i] > index_rank)
            index_rank = inputs[i]->rank - batched[i];
    operands[0] = scatters ? tn_with_batch(inputs[0], batched[0], size) : inputs[0];
    for (int i = 1; i < call->inputs.count; i++) {
        int rank = i <= single->index_count ? index_rank : single->rank;
        operands[i] = batched[i] ? tn_pad_behind_batch(inputs[i], rank + 1) : inputs[i];
    }
    if (tn_check_rank(call->name, single->rank + 1)) {
        *outputs = tn_failure();
        return;
    }
    tn_lookup lookup = *single;
    lookup.rank = 0;
    lookup.distinct &= batched[0] || scatters;
    bool indices_batched = memchr(batched + 1, true, single->index_count);
    add_axis(&lookup, batched[0] || scatters ? tn_rank(operands[0]) : 0,
             indices_batched ? index_rank + 1 : 0);
    for (int axis = 0; axis < single->rank; axis++)
        add_axis(&lookup, single->along[axis].table, single->along[axis].index);
    tn_call whole = call_of(call->op, call->name, &lookup, operands);
    *outputs = tn_apply(&whole);
}

static const tn_op gather_op = {.infer = infer_gather,
                                .primitive = TN_PRIMITIVE_GATHER,
                                .saves = saves,
                                .vjp = vjp_gather,
                                .vjp_add = vjp_add_gather,
                                .jvp = tn_jvp_linear,
                                .batch = batch};

static const tn_op scatter_op = {.infer = infer_scatter,
                                 .run = run_scatter,
                                 .in_place = 1,
                                 .saves = saves,
                                 .vjp = vjp_scatter,
                                 .jvp = jvp_scatter,
                                 .batch = batch};

/* Nothing runs for an empty result, so where an operand is empty each index tensor is checked by
 * gathering from a stand-in for its axis. */
static tn_status check_if_empty(const char *name, const tn_lookup *lookup,
                                tn_tensor *const *operands) {
    bool empty = false;
    for (int i = 0; i <= lookup->index_count; i++)
        empty |= tn_is_empty(operands[i]);
    for (int i = 0; empty && !tn_is_meta(operands[0]) && i < lookup->index_count; i++) {
        int64_t size = tn_size_from_end(tn_shape(operands[0]), lookup->indexed[i].table);
        tn_tensor *pair[] = {tn_broadcast_to(tn_scalar(0, TN_BOOL), TN_SHAPE(size)),
                             operands[1 + i]};
        tn_lookup single;
        TN_TRY(tn_lookup_slices(name, &single, 1, 1, tn_rank(pair[1]), 0));
        single.indexed[0].named = lookup->indexed[i].named;
        tn_call call = call_of(&gather_op, name, &single, pair);
        TN_TRY(tn_status_of(tn_apply(&call)));
    }
    return TN_OK;
}

/* Indices in main memory go with a table anywhere. Gives `operands`, or `room` with their copies.
 */
static tn_tensor *const *with_indices_near(const tn_lookup *lookup, tn_tensor *const *operands,
                                           tn_tensor *values, tn_tensor **room) {
    if (tn_device_of(operands[0]) == TN_CPU)
        return operands;
    rearranged(lookup, operands, operands[0], values, room);
    for (int i = 1; i <= lookup->index_count; i++)
        if (tn_device_of(room[i]) == TN_CPU)
            room[i] = tn_bring(room[i], room[0]);
    return room;
}

tn_tensor *tn_apply_gather(const char *name, const tn_lookup *lookup, tn_tensor *const *operands) {
    tn_tensor *near[TN_MAX_LOOKUP_OPERANDS];
    operands = with_indices_near(lookup, operands, NULL, near);
    tn_call call = call_of(&gather_op, name, lookup, operands);
    return check_if_empty(name, lookup, operands) ? tn_failure() : tn_apply(&call);
}

tn_tensor *tn_apply_scatter(const char *name, const tn_lookup *lookup, tn_combine combine,
                            tn_tensor *const *operands) {
    if (check_if_empty(name, lookup, operands))
        return tn_failure();
    tn_lookup combining = *lookup;
    combining.combine = (uint8_t)combine;
    tn_tensor *near[TN_MAX_LOOKUP_OPERANDS];
    operands = with_indices_near(lookup, operands, operands[1 + lookup->index_count], near);
    tn_call call = call_of(&scatter_op, name, &combining, operands);
    return tn_apply(&call);
}

tn_status tn_apply_scatter_into(const char *name, const tn_lookup *lookup, tn_combine combine,
                                tn_tensor *const *operands) {
    TN_TRY(check_if_empty(name, lookup, operands));
    tn_lookup combining = *lookup;
    combining.combine = (uint8_t)combine;
    tn_tensor *near[TN_MAX_LOOKUP_OPERANDS];
    operands = with_indices_near(lookup, operands, operands[1 + lookup->index_count], near);
    tn_call call = call_of(&scatter_op, name, &combining, operands);
    return tn_apply_into(&call, operands);
}
