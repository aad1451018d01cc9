/* Reading and setting the history, gradient and tangent that a tensor carries. */
#include "autograd/hook.h"
#include "autograd/leaf.h"
#include "autograd/walk.h"
#include "graph/write.h"
#include "ops/rules.h"

/* The current tensor of one that is not NULL or an error; else NULL, without raising. */
static tn_tensor *peek(const char *op, tn_tensor *t) {
    return tn_status_of(t) ? NULL : tn_current(op, t);
}

/* The current tensor, if derivatives can be set on it; else NULL after raising. */
static tn_tensor *settable(const char *op, tn_tensor *t) {
    if (!(t = tn_current(op, t)) || tn_check_dtype(op, t->dtype, TN_KIND_INEXACT))
        return NULL;
    if (!t->level)
        return t;
    tn_fail(TN_ERROR_CANNOT_SET_VARIABLE, op,
            "the tensor belongs to a running transform; nest grad, vjp or jvp instead");
    return NULL;
}

bool tn_requires_grad(tn_tensor *t) {
    for (t = peek("requires_grad", t); t; t = peek("requires_grad", t->inner))
        if (t->node)
            return true;
    return false;
}

const char *tn_grad_fn(tn_tensor *t) {
    t = peek("grad_fn", t);
    return t && t->node ? t->node->call.name : NULL;
}

bool tn_is_leaf(tn_tensor *t) {
    return !tn_grad_fn(t);
}

tn_status tn_set_requires_grad(tn_tensor *t, bool requires_grad) {
    const char *op = "requires_grad";
    TN_TRY(tn_check_tensors(op, TN_TENSORS(t)));
    if (t->level && !tn_current(op, t))
        return tn_raised();
    if (requires_grad == tn_requires_grad(t))
        return TN_OK;
    if (!(t = settable(op, t)))
        return tn_raised();
    if (!tn_is_leaf(t))
        return tn_fail(TN_ERROR_CANNOT_SET_VARIABLE, op,
                       "the tensor is a result of %s, not a leaf; use detach", tn_grad_fn(t));
    tn_leaf *leaf = tn_leaf_of(t);
    if (!leaf)
        return TN_ERROR_OUT_OF_MEMORY;
    leaf->collects = requires_grad;
    tn_release(t->node);
    t->node = requires_grad ? tn_retain(leaf) : NULL;
    t->output = 0;
    tn_stand_alone(t);
    return TN_OK;
}

tn_tensor *tn_detach(tn_tensor *t) {
    if (!(t = tn_current("detach", t)))
        return tn_failure();
    if (!t->batched)
        return tn_result(tn_tensor_alias(t));
    tn_scope_begin();
    tn_tensor *inner = tn_detach(t->inner);
    return tn_scope_end_with(tn_is_vmap(t->level) ? tn_enclose(t->level, inner) : inner);
}

tn_tensor *tn_grad(tn_tensor *t) {
    t = peek("grad", t);
    return t && t->anchor ? tn_leaf_grad(t->anchor->leaf) : NULL;
}

/* A gradient can be written, and holds no gradient of its own, which could lead back to its leaf.
 */
static tn_tensor *fit_to_keep(tn_tensor *grad) {
    if (tn_overlaps_itself(grad) || tn_is_read_only(grad))
        return tn_copy(grad);
    return tn_grad(grad) || tn_grad(tn_base_of(grad)) ? tn_result(tn_snapshot(grad, true)) : grad;
}

tn_status tn_set_grad(tn_tensor *t, tn_tensor *grad) {
    const char *op = "set_grad";
    TN_TRY(tn_check_tensors(op, TN_TENSORS(t)));
    const tn_tensor *current = tn_current(op, t);
    if (!grad && current && !current->anchor)
        return TN_OK;
    if (!(t = settable(op, t)) ||
        (grad && (!(grad = settable(op, grad)) || tn_check_companion(op, "gradient", t, grad))))
        return tn_raised();
    if (grad && (grad == t || tn_base_of(grad) == t))
        return tn_fail(TN_ERROR_BAD_ARGUMENT, op,
                       "a tensor cannot be its own gradient; use a copy");
    tn_leaf *leaf = tn_leaf_of(t);
    if (!leaf)
        return TN_ERROR_OUT_OF_MEMORY;
    tn_scope_begin();
    grad = grad ? fit_to_keep(grad) : NULL;
    if (!grad || !grad->error)
        tn_leaf_set_grad(leaf, grad);
    return tn_scope_end_status();
}

static tn_tensor *collect(tn_tensor *grad, void *leaf) {
    /* With a second reference, the leaf cannot take over a gradient that is still on its way. */
    tn_leaf_accumulate(leaf, tn_result(tn_retain(grad)));
    return NULL;
}

tn_status tn_retain_grad(tn_tensor *t) {
    if (!(t = settable("retain_grad", t)))
        return tn_raised();
    if (!t->node)
        return tn_fail(TN_ERROR_NO_DERIVATIVE, "retain_grad",
                       "the tensor does not require a gradient");
    tn_leaf *leaf = tn_leaf_of(t);
    if (!leaf || leaf->collects)
        return leaf ? TN_OK : TN_ERROR_OUT_OF_MEMORY;
    tn_scope_begin();
    tn_hook *hook = tn_register_hook(t, collect, tn_retain(leaf), tn_release);
    leaf->collects = hook != NULL;
    if (hook)
        tn_keep_hook_last(hook);
    return tn_scope_end_status();
}

tn_tensor *tn_tangent(tn_tensor *t) {
    t = peek("tangent", t);
    return t ? t->tangent : NULL;
}

bool tn_has_tangent(tn_tensor *t) {
    return tn_tangent(t) != NULL;
}

tn_tensor *tn_detach_tangent(tn_tensor *t) {
    return (t = tn_current("detach_tangent", t)) ? tn_result(tn_snapshot(t, false)) : tn_failure();
}

tn_status tn_set_tangent(tn_tensor *t, tn_tensor *tangent) {
    const char *op = "set_tangent";
    if (!(t = settable(op, t)) || (tangent && (!(tangent = settable(op, tangent)) ||
                                               tn_check_companion(op, "tangent", t, tangent))))
        return tn_raised();
    tn_scope_begin();
    /* A copy, so that later writes to the caller's tensor change no derivative. */
    tangent = tangent ? tn_copy(tn_detach_tangent(tangent)) : NULL;
    /* A view with a history must stay one, or writes through it would not be differentiated. */
    if (t->base && t->node && !tn_overlaps_itself(t) && !tn_overlaps_itself(t->base)) {
        tn_write_tangent(t, tangent);
    } else if (!tangent || !tangent->error) {
        tn_assign(&t->tangent, tangent);
        tn_stand_alone(t);
    }
    return tn_scope_end_status();
}
