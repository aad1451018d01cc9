/* Finding, taking and replacing the elements that a mask marks. */
#include "backend/cpu/nonzero.h"
#include "graph/write.h"
#include "ops/lookup.h"
#include "ops/rules.h"

/* The attribute is how many elements are true, or -1 to find that out. */
static tn_status infer_nonzero(const tn_call *call, tn_tensor **outputs) {
    int64_t shape[] = {call->inputs.values[0]->rank, *(const int64_t *)call->attrs};
    *outputs = tn_tensor_new(call->name, (tn_ints){shape, shape[1] < 0 ? 0 : 2}, TN_I64, NULL);
    return TN_OK;
}

static const tn_op nonzero_op = {.infer = infer_nonzero, .primitive = TN_PRIMITIVE_NONZERO};

tn_tensor *tn_find_nonzero(const char *name, tn_tensor *x) {
    TN_REQUIRE(name, x);
    if (tn_may_load_directly(x))
        return tn_result(tn_cpu_find_nonzero(name, x, false));
    if (tn_check_readable(name, x))
        return tn_failure();
    tn_tensor *mask = tn_astype(x, TN_BOOL);
    tn_number count = tn_int(-1);
    if (tn_item_number(tn_apply(TN_CALL(&nonzero_op, name, &count.i, mask)), &count))
        return tn_failure();
    return tn_apply(TN_CALL(&nonzero_op, name, &count.i, mask));
}

tn_tensor *tn_find_flat_nonzero(const char *name, tn_tensor *x) {
    TN_REQUIRE(name, x);
    if (tn_may_load_directly(x))
        return tn_result(tn_cpu_find_nonzero(name, x, true));
    return tn_select(tn_find_nonzero(name, tn_reshape(x, TN_SHAPE(x->count))), 0, 0);
}

tn_tensor *tn_argwhere(tn_tensor *x) {
    tn_scope_begin();
    return tn_scope_end_with(tn_matrix_transpose(tn_find_nonzero("argwhere", x)));
}

tn_status tn_nonzero(tn_tensor *x, tn_tensor **indices) {
    TN_TRY(tn_check_tensors("nonzero", TN_TENSORS(x)));
    if (x->rank == 0)
        return tn_fail(TN_ERROR_WRONG_RANK, "nonzero",
                       "a 0-d tensor has no indices; reshape it to [1]");
    TN_TRY(tn_check_pointer("nonzero", "indices", indices));
    tn_scope_begin();
    if (x->rank == 1) {
        indices[0] = tn_find_flat_nonzero("nonzero", x);
        return tn_scope_end_with_tensors(indices, 1);
    }
    tn_tensor *positions = tn_find_nonzero("nonzero", x);
    for (int axis = 0; axis < x->rank; axis++)
        indices[axis] = tn_select(positions, 0, axis);
    return tn_scope_end_with_tensors(indices, x->rank);
}

static tn_status check_mask(const char *op, tn_tensor *x, tn_tensor *mask) {
    TN_TRY(tn_check_tensors(op, TN_TENSORS(x, mask)));
    if (mask->dtype == TN_BOOL)
        return TN_OK;
    return tn_fail(TN_ERROR_UNEXPECTED_DTYPE, op, "the mask must be bool, not %s",
                   tn_dtype_name(mask->dtype));
}

tn_tensor *tn_masked_select(tn_tensor *x, tn_tensor *mask) {
    const char *op = "masked_select";
    if (check_mask(op, x, mask) || tn_check_readable(op, mask))
        return tn_failure();
    if (tn_ints_equal(tn_shape_of(x), tn_shape_of(mask)))
        return tn_index(x, TN_AT(mask));
    tn_dims shape;
    tn_dims_set(&shape, tn_shape(x));
    if (tn_broadcast_into(op, &shape, tn_shape(mask)))
        return tn_failure();
    tn_scope_begin();
    tn_tensor *spread = tn_broadcast_to(mask, tn_dims_ints(&shape));
    return tn_scope_end_with(tn_index(tn_broadcast_to(x, tn_dims_ints(&shape)), TN_AT(spread)));
}

tn_tensor *tn_masked_fill_number(tn_tensor *x, tn_tensor *mask, tn_number value) {
    const char *op = "masked_fill";
    if (check_mask(op, x, mask))
        return tn_failure();
    if (!tn_broadcasts_to(tn_shape(mask), tn_shape(x)))
        return tn_error_tensor(TN_ERROR_SHAPE_MISMATCH, op,
                               "a mask of shape %s does not broadcast to shape %s",
                               TN_SHAPE_TEXT(mask), TN_SHAPE_TEXT(x));
    tn_scope_begin();
    return tn_scope_end_with(tn_where(mask, tn_number_for(op, value, x->dtype), x));
}
