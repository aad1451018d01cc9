/* Moving a tensor to another memory space, and choosing who computes on it. */
#include "graph/place.h"
#include "ops/program.h"
#include "ops/rules.h"

static tn_status transfer(const char *op, tn_tensor *target, tn_tensor *source) {
    return tn_run(&(tn_launch){TN_PRIMITIVE_TRANSFER, op, NULL, 0, {&source, 1}, {&target, 1}});
}

/* Only a block of bytes can travel, so any other layout is first copied where it is. */
static tn_status run_move(const tn_call *call, tn_tensor *const *outputs) {
    tn_tensor *source = call->inputs.values[0], *target = *outputs;
    if (tn_is_host_value(source))
        return tn_run_copy(call->name, target, source);
    if (tn_is_dense(source) && !source->conj) /* the target has its order of axes */
        return transfer(call->name, target, source);
    tn_scope_begin();
    tn_use_space(tn_device_of(source));
    tn_tensor *dense = tn_give(tn_tensor_meta(target)), *plain = tn_give(tn_tensor_alias(source));
    if (dense && plain && tn_allocate_result(dense) == TN_OK) {
        plain->preference = 0;
        if (tn_run_copy(call->name, dense, plain) == TN_OK)
            transfer(call->name, target, dense);
    }
    return tn_scope_end_status();
}

/* The path moves a derivative to where its tensor is. */
static const tn_op move_op = {.infer = tn_infer_alike,
                              .run = run_move,
                              .creates = true,
                              .vjp = tn_pass_seed,
                              .jvp = tn_pass_seed,
                              .batch = tn_batch_broadcast};

tn_tensor *tn_to(tn_tensor *x, tn_device device) {
    TN_REQUIRE("to", x);
    if (tn_device_of(x) == device)
        return tn_result(tn_retain(x));
    if (tn_is_meta(x) && tn_check_readable("to", x))
        return tn_failure();
    tn_scope_begin();
    return tn_scope_end_with(tn_use_device(device) ? tn_failure()
                                                   : tn_apply(TN_PLAIN_CALL(&move_op, "to", x)));
}

tn_tensor *tn_bring(tn_tensor *x, const tn_tensor *to) {
    bool stays = tn_is_meta(x) || tn_is_meta(to) || (!x->batched && tn_is_host_value(x));
    return stays || tn_device_of(x) == tn_device_of(to) ? x : tn_to(x, tn_device_of(to));
}

static tn_status infer_preferring(const tn_call *call, tn_tensor **outputs) {
    if ((*outputs = tn_tensor_alias(call->inputs.values[0])))
        (*outputs)->preference = *(const uint8_t *)call->attrs;
    return TN_OK;
}

static const tn_op prefer_op = {.infer = infer_preferring,
                                .is_view = true,
                                .vjp = tn_pass_seed,
                                .jvp = tn_pass_seed,
                                .batch = tn_batch_broadcast};

tn_tensor *tn_prefer(tn_tensor *x, tn_device device) {
    TN_REQUIRE("prefer", x);
    if (tn_is_shared_space(device))
        return tn_error_tensor(TN_ERROR_BAD_ARGUMENT, "prefer",
                               "%s is a kind of memory, not a device that computes",
                               tn_device_name(device));
    if (tn_check_device(device))
        return tn_failure();
    uint8_t preference = device == TN_META ? 0 : (uint8_t)(device + 1);
    return tn_apply(TN_CALL(&prefer_op, "prefer", &preference, x));
}
