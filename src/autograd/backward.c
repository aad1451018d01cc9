/* The public ways into the backward pass. */
#include "autograd/walk.h"
#include "ops/rules.h"
#include "ops/view.h"

tn_status tn_check_companion(const char *op, const char *role, tn_tensor *t, tn_tensor *other) {
    TN_TRY(tn_check_tensors(op, TN_TENSORS(t, other)));
    if (t->dtype != other->dtype)
        return tn_fail(TN_ERROR_DTYPE_MISMATCH, op, "the %s is %s, but its tensor is %s", role,
                       tn_dtype_name(other->dtype), tn_dtype_name(t->dtype));
    if (!tn_ints_equal(tn_shape(t), tn_shape(other)))
        return tn_fail(TN_ERROR_SHAPE_MISMATCH, op, "the %s has shape %s, but its tensor has %s",
                       role, TN_SHAPE_TEXT(other), TN_SHAPE_TEXT(t));
    if (tn_device_of(t) != tn_device_of(other))
        return tn_fail(TN_ERROR_DEVICE_MISMATCH, op, "the %s is on %s, but its tensor is on %s",
                       role, tn_device_name(tn_device_of(other)), tn_device_name(tn_device_of(t)));
    return TN_OK;
}

tn_tensor *tn_seed_for(const char *op, tn_tensor *output, tn_tensor *given) {
    if (given)
        return tn_check_companion(op, "seed", output, given) ? tn_failure() : given;
    if (output->count != 1)
        return tn_error_tensor(TN_ERROR_NOT_A_SCALAR, op,
                               "the output has shape %s, not one element; sum it or give a seed",
                               TN_SHAPE_TEXT(output));
    if (!tn_isdtype(output->dtype, TN_KIND_FLOAT))
        return tn_error_tensor(
            TN_ERROR_UNEXPECTED_DTYPE, op,
            "the output is %s, not real floating-point; a complex one needs a seed",
            tn_dtype_name(output->dtype));
    tn_tensor *one = tn_to(tn_scalar_like(output, 1), tn_device_of(output));
    return output->rank ? tn_reshape(one, tn_shape(output)) : one;
}

/* The same broadcast, of a copy of its distinct elements that no view can write. */
static tn_tensor *broadcast_own_copy(tn_tensor *x) {
    tn_map map;
    tn_map_begin(&map, tn_shape_of(x));
    for (int axis = 0; axis < x->rank; axis++)
        tn_map_add(&map, axis, x->strides[axis] ? x->shape[axis] : 1, 1);
    tn_tensor *copy = tn_copy(tn_apply_map("backward", x, &map));
    if (!copy->error && copy->storage && !tn_this_thread.trace)
        copy->storage->read_only = true;
    return tn_broadcast_to(copy, tn_shape_of(x));
}

tn_tensor *tn_finish_derivative(tn_tensor *derivative, tn_tensor *like) {
    if (!derivative)
        derivative =
            tn_broadcast_to(tn_to(tn_scalar_like(like, 0), tn_device_of(like)), tn_shape(like));
    if (!tn_overlaps_itself(derivative))
        return derivative;
    /* Elements that share their memory need not share their own derivatives. */
    return tn_is_plain(derivative) ? broadcast_own_copy(derivative) : tn_copy(derivative);
}

/* The histories of `tensors`, in an array of the scope. `what` names one in an error. */
static tn_edge *edges_of(const char *op, const char *what, tn_tensors tensors, tn_level **level) {
    tn_tensor **current = tn_current_all(op, tensors, level);
    tn_edge *edges = current ? tn_scope_alloc((size_t)tensors.count, sizeof *edges) : NULL;
    for (int i = 0; edges && i < tensors.count; i++) {
        if (!current[i]->node) {
            tn_fail(TN_ERROR_NO_DERIVATIVE, op, "%s %d %s", what, i,
                    current[i]->level ? "belongs to a transform; nest the transform grad instead"
                                      : "does not require a gradient");
            return NULL;
        }
        edges[i] = (tn_edge){.node = current[i]->node, .output = current[i]->output};
    }
    return edges;
}

static tn_status begin_pass(const char *op, tn_pass *pass, tn_tensors outputs,
                            const tn_backward_options *options, tn_level **level) {
    static const tn_backward_options defaults;
    options = options ? options : &defaults;
    if (!(pass->roots = edges_of(op, "output", outputs, level)))
        return tn_raised();
    if (outputs.count == 0)
        return tn_fail(TN_ERROR_TOO_FEW_TENSORS, op, "there are no outputs");
    if (options->seeds.count && (options->seeds.count != outputs.count || !options->seeds.values))
        return tn_fail(TN_ERROR_BAD_ARGUMENT, op, "there are %d outputs and %d seeds",
                       outputs.count, options->seeds.count);
    tn_tensor **seeds = tn_scope_alloc((size_t)outputs.count, sizeof(tn_tensor *));
    if (!seeds)
        return TN_ERROR_OUT_OF_MEMORY;
    for (int i = 0; i < outputs.count; i++)
        TN_TRY(tn_status_of(
            seeds[i] = tn_seed_for(op, outputs.values[i],
                                   options->seeds.count ? options->seeds.values[i] : NULL)));
    pass->root_count = outputs.count;
    pass->seeds = seeds;
    pass->keep_graph = options->retain_graph || options->create_graph;
    tn_set_grad_enabled(options->create_graph);
    return TN_OK;
}

static tn_status backward(tn_tensors outputs, const tn_backward_options *options) {
    tn_pass pass = {0};
    tn_level *level = NULL;
    TN_TRY(begin_pass("backward", &pass, outputs, options, &level));
    if (!tn_current_all("backward", (tn_tensors){pass.seeds, pass.root_count}, &level))
        return tn_raised();
    if (level)
        return tn_fail(TN_ERROR_NO_DERIVATIVE, "backward",
                       "it cannot run inside a transform; nest the transform grad instead");
    return tn_walk(&pass, NULL, NULL);
}

tn_status tn_autograd_backward(tn_tensors outputs, const tn_backward_options *options) {
    tn_scope_begin();
    backward(outputs, options);
    return tn_scope_end_status();
}

tn_status tn_backward(tn_tensor *loss) {
    return tn_autograd_backward(TN_TENSORS(loss), NULL);
}

static tn_status gradients(tn_tensors outputs, tn_tensors inputs, tn_tensor **grads,
                           const tn_backward_options *options) {
    const char *op = "autograd_grad";
    tn_pass pass = {.target_count = inputs.count};
    tn_level *level = NULL;
    TN_TRY(tn_check_pointer(op, "grads", grads));
    for (int i = 0; i < inputs.count; i++)
        grads[i] = NULL;
    TN_TRY(begin_pass(op, &pass, outputs, options, &level));
    pass.targets = edges_of(op, "input", inputs, &level);
    bool *reached = pass.targets ? tn_scope_alloc((size_t)inputs.count, sizeof(bool)) : NULL;
    if (!reached)
        return tn_raised();
    TN_TRY(tn_walk(&pass, grads, reached));
    for (int i = 0; i < inputs.count; i++) {
        if (!reached[i] && !(options && options->allow_unused))
            return tn_fail(TN_ERROR_NO_DERIVATIVE, op,
                           "no output depends on input %d; allow_unused accepts that", i);
        if (reached[i])
            grads[i] = tn_finish_derivative(grads[i], inputs.values[i]);
    }
    return TN_OK;
}

tn_status tn_autograd_grad(tn_tensors outputs, tn_tensors inputs, tn_tensor **grads,
                           const tn_backward_options *options) {
    tn_scope_begin();
    gradients(outputs, inputs, grads, options);
    return tn_scope_end_with_tensors(grads, grads && inputs.count > 0 ? inputs.count : 0);
}
