/* Distinct values, membership and counts, built on sorting. */
#include "backend/cpu/histogram.h"
#include "graph/write.h"
#include "ops/fused.h"
#include "ops/lookup.h"
#include "ops/reduce.h"
#include "ops/sort.h"

#include <tenon/tenon.h>

enum { FUSED_MEMBERS = 8, FEW_MEMBERS = 16, FEW_PAIRS = 4096 };

static bool is_complex(const tn_tensor *x) {
    return tn_isdtype(tn_dtype_of(x), TN_KIND_COMPLEX);
}

static tn_tensor *flat(tn_tensor *x) {
    return tn_reshape(x, TN_SHAPE(tn_count(x)));
}

/* The indices that sort a vector: a complex one by its real parts, and then its imaginary ones. */
static tn_tensor *sorting_order(tn_tensor *x) {
    if (!is_complex(x))
        return tn_argsort(x, 0, false);
    tn_tensor *by_imag = tn_argsort(tn_imag(x), 0, false);
    return tn_take(by_imag, tn_argsort(tn_take(tn_real(x), by_imag, 0), 0, false), 0);
}

/* Whether each element of a vector differs from the one before it, as the first does. */
static tn_tensor *starts_run(tn_tensor *x) {
    tn_tensor *first = tn_ones(TN_SHAPE(tn_count(x) > 0), TN_BOOL);
    tn_tensor *others = tn_not_equal(tn_slice(x, 0, 1, TN_NONE, 1), tn_slice(x, 0, 0, -1, 1));
    return tn_concat(TN_TENSORS(first, others), 0);
}

enum { VALUES, INDICES, INVERSE, COUNTS, RESULT_COUNT };

static void find_unique(tn_tensor *x, tn_tensor **const *wanted, tn_tensor **results) {
    tn_use_device(tn_device_of(x));
    tn_tensor *all = flat(x);
    bool needs_order = wanted[INDICES] || wanted[INVERSE] || is_complex(x);
    tn_tensor *order = needs_order ? sorting_order(all) : NULL;
    tn_tensor *sorted = order ? tn_take(all, order, 0) : tn_sort(all, 0, false);
    tn_tensor *is_start = starts_run(sorted), *starts = tn_find_flat_nonzero("unique", is_start);
    if (wanted[VALUES])
        results[VALUES] = tn_take(sorted, starts, 0);
    if (wanted[INDICES])
        results[INDICES] = tn_take(order, starts, 0);
    if (wanted[INVERSE]) {
        tn_tensor *runs = tn_subtract(tn_cumulative_sum(is_start, 0, false), tn_scalar(1, TN_I64));
        results[INVERSE] = tn_reshape(tn_scatter(runs, 0, order, runs), tn_shape_of(x));
    }
    if (wanted[COUNTS])
        results[COUNTS] = tn_diff(starts, 0, 1, NULL, tn_full(TN_SHAPE(1), x->count, TN_I64));
}

static tn_status unique(const char *op, tn_tensor *x, tn_tensor **values, tn_tensor **indices,
                        tn_tensor **inverse, tn_tensor **counts) {
    tn_tensor **const places[RESULT_COUNT] = {values, indices, inverse, counts};
    tn_tensor *results[RESULT_COUNT] = {NULL};
    tn_scope_begin();
    if (!tn_check_tensors(op, TN_TENSORS(x)) && !tn_check_readable(op, x))
        find_unique(x, places, results);
    return tn_end_with_results(results, places, RESULT_COUNT);
}

tn_tensor *tn_unique_values(tn_tensor *x) {
    tn_tensor *values;
    return unique("unique_values", x, &values, NULL, NULL, NULL) ? tn_failure() : values;
}

tn_status tn_unique_counts(tn_tensor *x, tn_tensor **values, tn_tensor **counts) {
    return unique("unique_counts", x, values, NULL, NULL, counts);
}

tn_status tn_unique_inverse(tn_tensor *x, tn_tensor **values, tn_tensor **inverse_indices) {
    return unique("unique_inverse", x, values, NULL, inverse_indices, NULL);
}

tn_status tn_unique_all(tn_tensor *x, tn_tensor **values, tn_tensor **indices,
                        tn_tensor **inverse_indices, tn_tensor **counts) {
    return unique("unique_all", x, values, indices, inverse_indices, counts);
}

/* A place in `sorted`, which is not empty, that holds each of `x` if any does. */
static tn_tensor *likely_place(tn_tensor *sorted, tn_tensor *x) {
    return tn_searchsorted(tn_slice(sorted, 0, 0, -1, 1), x, TN_SIDE_LEFT, NULL);
}

/* For complex values, integers in the same order that tell all members of `set` apart. */
static tn_tensor *ranks_in(tn_tensor *set, tn_tensor *x) {
    tn_tensor *real = likely_place(tn_sort(tn_real(set), 0, false), tn_real(x));
    tn_tensor *imag = likely_place(tn_sort(tn_imag(set), 0, false), tn_imag(x));
    return tn_add(tn_multiply(real, tn_scalar(tn_count(set), TN_I64)), imag);
}

/* For each of `x`, an element of the vector `set` that equals it if any does. */
static tn_tensor *likely_match(tn_tensor *set, tn_tensor *x) {
    if (!is_complex(set)) {
        tn_tensor *sorted = tn_sort(set, 0, false);
        return tn_take(sorted, likely_place(sorted, x), 0);
    }
    tn_tensor *sorted = tn_take(set, sorting_order(set), 0);
    return tn_take(sorted, likely_place(ranks_in(set, sorted), ranks_in(set, x)), 0);
}

/* Compares each of `x` with every member. */
static tn_tensor *isin_by_comparing(tn_tensor *x, tn_tensor *set, bool invert) {
    tn_dims shape = {.rank = x->rank + 1};
    for (int axis = 0; axis < shape.rank; axis++)
        shape.sizes[axis] = axis ? 1 : set->count;
    tn_tensor *members = tn_reshape(set, tn_dims_ints(&shape));
    return invert ? tn_all(tn_not_equal(x, members), TN_AXES(0), false)
                  : tn_any(tn_equal(x, members), TN_AXES(0), false);
}

/* The same in one pass, with each member an operand. */
static tn_tensor *isin_by_program(tn_tensor *x, tn_tensor *set, bool invert) {
    tn_tensor *operands[1 + FUSED_MEMBERS] = {tn_detach(x)}, *members = flat(tn_detach(set));
    tn_tensors inputs = {operands, 1 + (int)set->count};
    for (int i = 1; i < inputs.count; i++)
        operands[i] = tn_select(members, 0, i - 1);
    tn_program room, *program = &room;
    tn_begin_formula(program, inputs);
    tn_register found = EQ(0, 1);
    for (int i = 2; i < inputs.count; i++)
        found = OR(found, EQ(0, (tn_register)i));
    tn_emit_store(program, invert ? NOT(found) : found);
    return tn_apply_program("isin", program, inputs);
}

/* Integers of 8 or 16 bits index a table of answers, the negative ones from its end. */
static tn_tensor *isin_by_table(tn_tensor *x, tn_tensor *set, bool invert) {
    tn_use_device(tn_device_of(x));
    tn_tensor *table = tn_full(TN_SHAPE(INT64_C(1) << 8 * tn_itemsize(x->dtype)), invert, TN_BOOL);
    return tn_take(tn_scatter(table, 0, flat(set), tn_scalar(!invert, TN_BOOL)), x, 0);
}

tn_tensor *tn_isin(tn_tensor *x, tn_tensor *set, bool invert) {
    TN_REQUIRE("isin", x, set);
    if (tn_check_same_dtype("isin", x->dtype, set->dtype))
        return tn_failure();
    if (set->count == 0)
        return tn_full_like(x, invert, TN_BOOL);
    tn_scope_begin();
    if (set->count <= FUSED_MEMBERS && x->count > FEW_PAIRS && tn_device_of(x) == tn_device_of(set))
        return tn_scope_end_with(isin_by_program(x, set, invert));
    if (x->rank < TN_MAX_RANK && (set->count <= FEW_MEMBERS || x->count <= FEW_PAIRS / set->count))
        return tn_scope_end_with(isin_by_comparing(x, set, invert));
    if (tn_isdtype(x->dtype, TN_KIND_INTEGER) && tn_itemsize(x->dtype) <= 2 &&
        tn_device_of(x) == TN_CPU && tn_device_of(set) == TN_CPU)
        return tn_scope_end_with(isin_by_table(x, set, invert));
    tn_tensor *match = likely_match(flat(tn_detach(set)), x);
    return tn_scope_end_with(invert ? tn_not_equal(x, match) : tn_equal(x, match));
}

static tn_status check_bincount(tn_tensor *x, tn_tensor *weights, int64_t minlength) {
    const char *op = "bincount";
    TN_TRY(tn_check_tensors(op, TN_TENSORS(x, weights ? weights : x)));
    TN_TRY(tn_check_dtype(op, x->dtype, TN_KIND_INTEGER));
    if (x->rank != 1)
        return tn_fail(TN_ERROR_WRONG_RANK, op, "the values must have one axis, not shape %s",
                       TN_SHAPE_TEXT(x));
    if (weights && !tn_ints_equal(tn_shape_of(x), tn_shape_of(weights)))
        return tn_fail(TN_ERROR_SHAPE_MISMATCH, op,
                       "the values have shape %s, and their weights %s", TN_SHAPE_TEXT(x),
                       TN_SHAPE_TEXT(weights));
    if (minlength < 0)
        return tn_fail(TN_ERROR_BAD_ARGUMENT, op, "minlength must not be negative, but is %lld",
                       (long long)minlength);
    return tn_check_readable(op, x);
}

/* Raises `*bins` to one more than the largest value. */
static tn_status count_bins(tn_tensor *x, int64_t *bins) {
    tn_number lowest, highest;
    if (!tn_may_load_directly(x) || !tn_cpu_bounds_of_few(x, &lowest, &highest)) {
        TN_TRY(tn_item_number(tn_min(x, TN_ALL_AXES, false), &lowest));
        TN_TRY(tn_item_number(tn_max(x, TN_ALL_AXES, false), &highest));
    }
    if (lowest.kind == TN_NUMBER_INT && lowest.i < 0)
        return tn_fail(TN_ERROR_INDEX_OUT_OF_RANGE, "bincount",
                       "values must not be negative, but one is %lld", (long long)lowest.i);
    if (highest.u >= INT64_MAX)
        return tn_fail(TN_ERROR_OVERFLOW, "bincount", "the value %llu needs too many bins",
                       (unsigned long long)highest.u);
    *bins = highest.i < *bins ? *bins : highest.i + 1;
    return TN_OK;
}

tn_tensor *tn_bincount(tn_tensor *x, tn_tensor *weights, int64_t minlength) {
    if (check_bincount(x, weights, minlength))
        return tn_failure();
    tn_scope_begin();
    tn_use_device(tn_device_of(x));
    int64_t bins = minlength;
    if (x->count > 0 && count_bins(x, &bins))
        return tn_scope_end_with(tn_failure());
    if (tn_may_load_directly(x) &&
        (!weights || (tn_may_load_directly(weights) && !is_complex(weights))))
        return tn_scope_end_with(tn_result(
            tn_cpu_histogram(x, weights, bins, weights ? tn_sum_dtype(weights->dtype) : TN_I64)));
    if (!weights)
        weights = tn_broadcast_to(tn_ones(TN_NO_AXES, TN_I64), tn_shape_of(x));
    /* A bin is summed in order, so it needs 64 bits to keep its accuracy. */
    tn_dtype dtype = tn_sum_dtype(tn_dtype_of(weights));
    tn_dtype wide = is_complex(weights)                ? TN_C128
                    : tn_isdtype(dtype, TN_KIND_FLOAT) ? TN_F64
                                                       : dtype;
    tn_tensor *totals =
        tn_index_add(tn_zeros(TN_SHAPE(bins), wide), 0, x, tn_astype(weights, wide));
    return tn_scope_end_with(tn_astype(totals, dtype));
}
