/* Clipping gradients, with no value read on the host that a GPU would have to wait for. */
#include "graph/write.h"
#include "ops/fused.h"

#include <tenon/tenon.h>

/* The gradients that have elements, as real views. They last as long as the innermost scope. */
static tn_status list_gradients(const char *op, tn_tensors parameters, tn_tensors *found) {
    TN_TRY(tn_check_tensors(op, parameters));
    tn_tensor **grads = tn_scope_alloc((size_t)parameters.count, sizeof(tn_tensor *));
    if (!grads)
        return TN_ERROR_OUT_OF_MEMORY;
    *found = (tn_tensors){grads, 0};
    for (int i = 0; i < parameters.count; i++) {
        tn_tensor *grad = tn_grad(parameters.values[i]);
        if (!grad || grad->count == 0)
            continue;
        TN_TRY(tn_check_writable(op, grad));
        if (tn_isdtype(grad->dtype, TN_KIND_COMPLEX))
            grad = tn_view_as_real(grad->conj ? tn_conj(grad) : grad);
        grads[found->count++] = grad;
    }
    return tn_check_tensors(op, *found);
}

/* A gradient's rows: along its first axis, unless it is small or has no other. */
static int64_t rows_of(const tn_tensor *grad) {
    return grad->rank > 1 && grad->count / grad->shape[0] >= 64 ? grad->shape[0] : 1;
}

/* Writes the sum of |x|^p along each row, or its largest |x|, into the vector `results`. */
static tn_status measure(const char *op, tn_tensor *grad, double p, tn_tensor *results) {
    int64_t rows = rows_of(grad);
    tn_tensor *x = grad->rank == 1 || (grad->rank == 2 && rows > 1)
                       ? grad
                       : tn_reshape(grad, TN_SHAPE(rows, -1));
    tn_program room, *program = &room;
    tn_begin_formula(program, TN_TENSORS(x));
    tn_register wide = CAST(0, program->dtype);
    tn_register row = isinf(p) ? ROW_MAX(ABS(wide))
                      : p == 2 ? ROW_SUM(SQUARE(wide))
                               : ROW_SUM(p == 1 ? ABS(wide) : POW(ABS(wide), K(p)));
    tn_emit_store(program, CAST(row, results->dtype));
    results = tn_unsqueeze(results, -1);
    results = tn_rank(x) == 1 ? tn_squeeze(results, TN_AXES(0)) : results;
    if (tn_device_of(x) == tn_device_of(results))
        return tn_apply_program_into(op, program, TN_TENSORS(x), &results);
    return tn_copy_from(results,
                        tn_to(tn_apply_program(op, program, TN_TENSORS(x)), tn_device_of(results)));
}

/* On the first one's device. One launch for each fills a part of a vector, and one reduces that. */
static tn_tensor *joint_norm(const char *op, tn_tensors grads, double p) {
    tn_dtype dtype = TN_F32;
    int64_t rows = 0;
    for (int i = 0; i < grads.count; i++) {
        rows += rows_of(grads.values[i]);
        dtype = grads.values[i]->dtype == TN_F64 ? TN_F64 : dtype;
    }
    if (rows == 0)
        return tn_scalar(0, dtype);
    tn_use_device(tn_device_of(grads.values[0]));
    tn_tensor *all = tn_zeros(TN_SHAPE(rows), dtype);
    int64_t start = 0;
    for (int i = 0; i < grads.count; start += rows_of(grads.values[i++])) {
        tn_tensor *part = tn_narrow(all, 0, start, rows_of(grads.values[i]));
        if (part->error || measure(op, grads.values[i], p, part))
            return tn_failure();
    }
    if (isinf(p))
        return tn_max(all, TN_ALL_AXES, false);
    tn_tensor *sum = tn_sum(all, TN_ALL_AXES, false);
    return p == 2 ? tn_sqrt(sum) : tn_pow(sum, tn_scalar(1 / p, dtype));
}

static tn_status scale_all(const char *op, tn_tensors grads, tn_tensor *norm, double max_norm) {
    TN_TRY(tn_status_of(norm));
    tn_program room, *program = &room;
    tn_begin_formula(program, TN_TENSORS(norm));
    tn_emit_store(program, MIN(DIV(K(max_norm), ADD(0, K(1e-6))), K(1)));
    tn_tensor *factor = tn_apply_program(op, program, TN_TENSORS(norm));
    if (tn_device_of(factor) == TN_CPU && tn_is_readable(factor) && tn_item(factor) == 1)
        return TN_OK;
    for (int i = 0; i < grads.count; i++) {
        tn_tensor *grad = grads.values[i];
        tn_tensors inputs = TN_TENSORS(grad, tn_to(factor, tn_device_of(grad)));
        tn_begin_formula(program, inputs);
        tn_emit_store(program, CAST(MUL(0, CAST(1, program->dtype)), grad->dtype));
        TN_TRY(tn_apply_program_into(op, program, inputs, &grad));
    }
    return TN_OK;
}

/* With no `max_norm` it only measures. */
static tn_tensor *clip_norm(const char *op, tn_tensors parameters, const double *max_norm,
                            double p) {
    if (!(p > 0))
        return tn_error_tensor(TN_ERROR_BAD_ARGUMENT, op, "norm_type %g must be positive", p);
    if (max_norm && !(*max_norm >= 0))
        return tn_error_tensor(TN_ERROR_BAD_ARGUMENT, op, "max_norm %g must be at least 0",
                               *max_norm);
    tn_scope_begin();
    tn_no_grad();
    tn_tensors grads = {NULL, 0};
    tn_tensor *norm =
        list_gradients(op, parameters, &grads) ? tn_failure() : joint_norm(op, grads, p);
    if (max_norm)
        scale_all(op, grads, norm, *max_norm);
    return tn_scope_end_with(norm);
}

tn_tensor *tn_grad_norm(tn_tensors parameters, double norm_type) {
    return clip_norm("grad_norm", parameters, NULL, norm_type);
}

tn_tensor *tn_clip_grad_norm(tn_tensors parameters, double max_norm, double norm_type) {
    return clip_norm("clip_grad_norm", parameters, &max_norm, norm_type);
}

tn_status tn_clip_grad_value(tn_tensors parameters, double clip_value) {
    const char *op = "clip_grad_value";
    if (!(clip_value >= 0))
        return tn_fail(TN_ERROR_BAD_ARGUMENT, op, "clip_value %g must be at least 0", clip_value);
    tn_scope_begin();
    tn_no_grad();
    tn_tensors grads = {NULL, 0};
    tn_status status = list_gradients(op, parameters, &grads);
    for (int i = 0; !status && i < grads.count; i++) {
        tn_tensor *grad = grads.values[i];
        tn_program room, *program = &room;
        tn_begin_formula(program, TN_TENSORS(grad));
        tn_emit_store(program, CAST(MIN(MAX(0, K(-clip_value)), K(clip_value)), grad->dtype));
        status = tn_apply_program_into(op, program, TN_TENSORS(grad), &grad);
    }
    return tn_scope_end_status();
}
