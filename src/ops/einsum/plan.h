/* The plan of an einsum, which depends only on its labels and shapes. Its labels are numbered from
 * 0: the axes of the ellipsis, and then the caller's in rising order. */
#ifndef TN_OPS_EINSUM_PLAN_H
#define TN_OPS_EINSUM_PLAN_H

#include "core/memo.h"
#include "core/tensor.h"

/* Stands for an axis of size 1 in an operand, which takes no part. */
#define TN_NO_LABEL (-1)

/* The labels of a tensor's axes. */
typedef struct {
    int rank;
    int labels[TN_MAX_RANK];
} tn_term;

typedef struct {
    int count, label_count;
    tn_term *operands, result;
    int64_t *sizes; /* of each label */
    /* Step i contracts two operands, and its result takes the place of the first, which is the
     * lower. */
    int (*pairs)[2];
    /* The step that sums over each label: -1 if one operand has it to itself, and from `count` on
     * for the result's, whose last is the first of those. */
    int *ends;
} tn_einsum_plan;

/* The first axis with a label, or -1. */
static inline int tn_find_label(const tn_term *term, int label) {
    for (int axis = 0; axis < term->rank; axis++)
        if (term->labels[axis] == label)
            return axis;
    return -1;
}

/* All of these need an open scope. */

/* Checks the labels against the shapes, and holds their plan. With `letters`, errors show labels
 * as characters. NULL after raising. */
tn_memo *tn_einsum_plan_for(tn_tensors operands, const tn_ints *labels, tn_ints result,
                            bool letters);

/* Fills in `pairs` and `ends`. */
tn_status tn_einsum_order(tn_einsum_plan *plan);

tn_tensor *tn_einsum_contract(const tn_einsum_plan *plan, tn_tensors operands);

#endif
