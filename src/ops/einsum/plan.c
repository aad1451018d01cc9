/* Checks an einsum's labels against its shapes, and numbers them. */
#include "ops/einsum/plan.h"

#include <stdio.h>
#include <stdlib.h>
#include <tenon/einsum.h>

/* A plan's key is this, and then lists that each start with their length: the labels and the shape
 * of each operand, and the result's labels. */
typedef struct {
    int64_t count, letters, length;
} key_head;

static int64_t *write_list(int64_t *to, tn_ints list) {
    *to++ = list.count;
    for (int i = 0; i < list.count; i++)
        *to++ = list.values[i];
    return to;
}

static tn_ints read_list(const int64_t **from) {
    tn_ints list = {*from + 1, (int)**from};
    *from += 1 + (list.count > 0 ? list.count : 0);
    return list;
}

typedef struct {
    tn_einsum_plan *plan;
    bool letters;
    int64_t *names; /* the caller's labels, rising */
    int name_count;
    int ellipsis_rank;
    int *occurrences; /* of each label */
} builder;

static tn_text text_of(const builder *b, int64_t name) {
    tn_text t;
    if (name == TN_ELLIPSIS_LABEL)
        snprintf(t.text, sizeof t.text, "\"...\"");
    else if (b->letters)
        snprintf(t.text, sizeof t.text, "'%c'", (char)name);
    else
        snprintf(t.text, sizeof t.text, "label %lld", (long long)name);
    return t;
}

static int64_t name_of(const builder *b, int label) {
    return label < b->ellipsis_rank ? TN_ELLIPSIS_LABEL : b->names[label - b->ellipsis_rank];
}

static int compare_names(const void *a, const void *b) {
    int64_t x = *(const int64_t *)a, y = *(const int64_t *)b;
    return (x > y) - (x < y);
}

static int count_ellipses(tn_ints names) {
    int count = 0;
    for (int i = 0; i < names.count; i++)
        count += names.values[i] == TN_ELLIPSIS_LABEL;
    return count;
}

static tn_status collect_names(builder *b, const int64_t *lists) {
    int total = 0;
    for (int i = 0; i < b->plan->count; i++) {
        tn_ints names = read_list(&lists), shape = read_list(&lists);
        int ellipses = count_ellipses(names), rest = shape.count - (names.count - ellipses);
        if (ellipses > 1)
            return tn_fail(TN_ERROR_BAD_ARGUMENT, "einsum", "operand %d has \"...\" twice", i);
        if (rest < 0 || (rest && !ellipses))
            return tn_fail(TN_ERROR_WRONG_RANK, "einsum",
                           "operand %d has shape %s but %d labels; \"...\" stands for other axes",
                           i, tn_ints_text(shape).text, names.count - ellipses);
        if (rest > b->ellipsis_rank)
            b->ellipsis_rank = rest;
        for (int k = 0; k < names.count; k++)
            if (names.values[k] != TN_ELLIPSIS_LABEL)
                b->names[total++] = names.values[k];
    }
    qsort(b->names, (size_t)total, sizeof *b->names, compare_names);
    for (int k = 0; k < total; k++)
        if (k == 0 || b->names[k] != b->names[b->name_count - 1])
            b->names[b->name_count++] = b->names[k];
    return TN_OK;
}

/* An ellipsis is the last `ellipsis_rank` axes of the longest one. */
static tn_status number_labels(const builder *b, tn_ints names, int ellipsis_rank, tn_term *term) {
    TN_TRY(tn_check_rank("einsum", names.count + count_ellipses(names) * (ellipsis_rank - 1)));
    for (int k = 0; k < names.count; k++) {
        if (names.values[k] == TN_ELLIPSIS_LABEL) {
            for (int label = b->ellipsis_rank - ellipsis_rank; label < b->ellipsis_rank; label++)
                term->labels[term->rank++] = label;
            continue;
        }
        const int64_t *found = bsearch(&names.values[k], b->names, (size_t)b->name_count,
                                       sizeof *found, compare_names);
        if (!found)
            return tn_fail(TN_ERROR_BAD_ARGUMENT, "einsum",
                           "the result has %s, but no operand does",
                           text_of(b, names.values[k]).text);
        term->labels[term->rank++] = b->ellipsis_rank + (int)(found - b->names);
    }
    return TN_OK;
}

static tn_status add_operand(builder *b, int i, tn_ints names, tn_ints shape) {
    tn_term *term = &b->plan->operands[i];
    TN_TRY(number_labels(b, names, shape.count - names.count + count_ellipses(names), term));
    for (int axis = term->rank - 1; axis >= 0; axis--) {
        int label = term->labels[axis];
        int64_t size = shape.values[axis], *known = &b->plan->sizes[label];
        int64_t twin = shape.values[tn_find_label(term, label)];
        if (twin != size || (size != 1 && *known != 1 && size != *known))
            return tn_fail(TN_ERROR_SHAPE_MISMATCH, "einsum",
                           "%s has size %lld in operand %d, of shape %s, but %lld before",
                           text_of(b, name_of(b, label)).text, (long long)size, i,
                           tn_ints_text(shape).text, (long long)(twin != size ? twin : *known));
        b->occurrences[label]++;
        if (size == 1)
            term->labels[axis] = TN_NO_LABEL;
        else
            *known = size;
    }
    return TN_OK;
}

static tn_status imply_result(const builder *b) {
    tn_term *result = &b->plan->result;
    for (int label = 0; label < b->plan->label_count; label++)
        if (label < b->ellipsis_rank || b->occurrences[label] == 1) {
            TN_TRY(tn_check_rank("einsum", result->rank + 1));
            result->labels[result->rank++] = label;
        }
    return TN_OK;
}

static tn_status add_result(const builder *b, tn_ints names) {
    tn_term *result = &b->plan->result;
    if (count_ellipses(names) > 1)
        return tn_fail(TN_ERROR_BAD_ARGUMENT, "einsum", "the result has \"...\" twice");
    if (b->ellipsis_rank && !count_ellipses(names))
        return tn_fail(TN_ERROR_BAD_ARGUMENT, "einsum",
                       "\"...\" stands for %d axes, so the result needs it too", b->ellipsis_rank);
    TN_TRY(number_labels(b, names, b->ellipsis_rank, result));
    for (int axis = 0; axis < result->rank; axis++)
        if (tn_find_label(result, result->labels[axis]) != axis)
            return tn_fail(TN_ERROR_REPEATED_AXIS, "einsum", "the result has %s twice",
                           text_of(b, name_of(b, result->labels[axis])).text);
    return TN_OK;
}

static tn_status fill_plan(tn_memo *memo, const key_head *key, tn_einsum_plan *plan) {
    const int64_t *lists = (const int64_t *)(key + 1);
    builder b = {.plan = plan, .letters = key->letters};
    plan->count = (int)key->count;
    if (!(b.names = tn_scope_alloc((size_t)key->length, sizeof *b.names)))
        return TN_ERROR_OUT_OF_MEMORY;
    TN_TRY(collect_names(&b, lists));
    int labels = plan->label_count = b.ellipsis_rank + b.name_count;
    if (!(b.occurrences = tn_scope_alloc((size_t)labels, sizeof *b.occurrences)) ||
        !(plan->operands = tn_memo_alloc(memo, plan->count, sizeof *plan->operands)) ||
        !(plan->pairs = tn_memo_alloc(memo, plan->count, sizeof *plan->pairs)) ||
        !(plan->sizes = tn_memo_alloc(memo, labels, sizeof *plan->sizes)) ||
        !(plan->ends = tn_memo_alloc(memo, labels, sizeof *plan->ends)))
        return TN_ERROR_OUT_OF_MEMORY;
    for (int label = 0; label < labels; label++)
        plan->sizes[label] = 1;
    for (int i = 0; i < plan->count; i++) {
        tn_ints names = read_list(&lists);
        TN_TRY(add_operand(&b, i, names, read_list(&lists)));
    }
    tn_ints result = read_list(&lists);
    TN_TRY(result.count < 0 ? imply_result(&b) : add_result(&b, result));
    return tn_einsum_order(plan);
}

static const void *make_plan(tn_memo *memo, const void *key) {
    tn_einsum_plan *plan = tn_memo_alloc(memo, 1, sizeof *plan);
    return plan && fill_plan(memo, key, plan) == TN_OK ? plan : NULL;
}

tn_memo *tn_einsum_plan_for(tn_tensors operands, const tn_ints *labels, tn_ints result,
                            bool letters) {
    int64_t length = 1 + (result.count > 0 ? result.count : 0);
    for (int i = 0; i < operands.count; i++)
        length += 2 + labels[i].count + operands.values[i]->rank;
    size_t bytes = sizeof(key_head) + (size_t)length * sizeof(int64_t);
    key_head *key = tn_scope_alloc(1, bytes);
    if (!key)
        return NULL;
    *key = (key_head){operands.count, letters, length};
    int64_t *next = (int64_t *)(key + 1);
    for (int i = 0; i < operands.count; i++)
        next = write_list(write_list(next, labels[i]), tn_shape_of(operands.values[i]));
    write_list(next, result);
    return tn_memo_get(make_plan, key, bytes);
}
