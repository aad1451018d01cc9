#include "ops/autocast.h"

#include <tenon/autocast.h>
#include <tenon/view.h>

static bool is_eligible(const tn_tensor *t) {
    return t && !t->error && tn_compute_dtype(t->dtype) == TN_F32;
}

tn_status tn_set_autocast(tn_dtype dtype) {
    if (dtype != TN_BF16 && dtype != TN_F16 && dtype != TN_F32)
        return tn_fail(TN_ERROR_UNSUPPORTED_DTYPE, "autocast",
                       "the dtype must be bf16 or f16, or f32 for none, not %s",
                       tn_dtype_name(dtype));
    tn_this_thread.modes.autocast = dtype == TN_F32 ? 0 : (uint8_t)dtype;
    return TN_OK;
}

tn_dtype tn_get_autocast(void) {
    return tn_autocasts() ? (tn_dtype)tn_this_thread.modes.autocast : TN_F32;
}

void tn_autocast_product(tn_tensor **operands, int count) {
    for (int i = 0; tn_autocasts() && i < count; i++)
        if (is_eligible(operands[i]))
            operands[i] = tn_astype(operands[i], tn_get_autocast());
    tn_this_thread.modes.autocast = 0;
}

bool tn_autocast_mixes(tn_tensors operands) {
    const tn_tensor *first = NULL;
    for (int i = 0; tn_autocasts() && operands.values && i < operands.count; i++) {
        const tn_tensor *t = operands.values[i];
        if (!is_eligible(t))
            continue;
        if (first && first->dtype != t->dtype)
            return true;
        first = t;
    }
    return false;
}

tn_tensor *tn_apply_widened(const tn_call *call) {
    tn_scope_begin();
    tn_tensor **wide = tn_scope_alloc((size_t)call->inputs.count, sizeof(tn_tensor *));
    for (int i = 0; wide && i < call->inputs.count; i++) {
        tn_tensor *t = call->inputs.values[i];
        wide[i] = is_eligible(t) ? tn_astype(t, TN_F32) : t;
    }
    tn_call widened = tn_call_on(call, wide);
    return tn_scope_end_with(wide ? tn_apply(&widened) : tn_failure());
}
