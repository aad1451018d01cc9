/* A user's CUDA C or OpenCL C as an op. */
#include "kernel/raw.h"

#include "ops/rules.h"

#include <string.h>

#define OP "run_kernel"
#define DIGITS "0123456789"
#define LETTERS "_abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

_Static_assert(TN_MAX_KERNEL_OUTPUTS <= TN_MAX_OUTPUTS, "an op has few outputs");

/* The attrs are one of these for each output, and then the launch's parameters. */
typedef struct {
    tn_dims shape;
    tn_dtype dtype;
} result_type;

static tn_status infer_raw(const tn_call *call, tn_tensor **outputs) {
    const result_type *types = call->attrs;
    for (int i = 0; i < call->output_count; i++)
        outputs[i] = tn_tensor_new(OP, tn_dims_ints(&types[i].shape), types[i].dtype, NULL);
    return TN_OK;
}

static tn_status run_raw(const tn_call *call, tn_tensor *const *outputs) {
    size_t start = call->output_count * sizeof(result_type);
    return tn_run(&(tn_launch){TN_PRIMITIVE_RAW,
                               OP,
                               (const char *)call->attrs + start,
                               call->attrs_size - start,
                               call->inputs,
                               {outputs, call->output_count}});
}

/* One launch for each entry of the batch. */
static void batch_raw(const tn_call *call, const bool *batched, int64_t size, tn_tensor **outputs) {
    tn_tensor **parts = tn_scope_alloc((size_t)size, call->output_count * sizeof *parts);
    for (int64_t entry = 0; parts && entry < size; entry++) {
        tn_tensor *inputs[TN_MAX_KERNEL_INPUTS], *results[TN_MAX_OUTPUTS];
        for (int i = 0; i < call->inputs.count; i++)
            inputs[i] =
                batched[i] ? tn_select(call->inputs.values[i], 0, entry) : call->inputs.values[i];
        tn_call single = tn_call_on(call, inputs);
        tn_apply_all(&single, results);
        for (int i = 0; i < call->output_count; i++)
            parts[i * size + entry] = results[i];
    }
    for (int i = 0; i < call->output_count; i++)
        outputs[i] = parts ? tn_stack((tn_tensors){parts + i * size, (int)size}, 0) : tn_failure();
}

static const tn_op raw_op = {.infer = infer_raw, .run = run_raw, .batch = batch_raw};
static const tn_op creating_op = {.infer = infer_raw, .run = run_raw, .creates = true};

static tn_status check_range(const char *what, int64_t value, int64_t least, int64_t most) {
    if (value >= least && value <= most)
        return TN_OK;
    return tn_fail(TN_ERROR_BAD_ARGUMENT, OP, "%s must be from %lld to %lld, not %lld", what,
                   (long long)least, (long long)most, (long long)value);
}

static tn_status check_kernel(const tn_kernel *kernel, tn_tensors inputs, tn_tensors like) {
    TN_TRY(tn_check_pointer(OP, "kernel", kernel));
    TN_TRY(tn_check_pointer(OP, "name", kernel->name));
    if (strspn(kernel->name, LETTERS) == 0 || kernel->name[strspn(kernel->name, LETTERS DIGITS)])
        return tn_fail(TN_ERROR_BAD_ARGUMENT, OP, "\"%s\" is not the name of a C function",
                       kernel->name);
    TN_TRY(check_range("the number of inputs", inputs.count, 0, TN_MAX_KERNEL_INPUTS));
    TN_TRY(tn_check_tensors(OP, inputs));
    TN_TRY(check_range("the number of outputs", like.count, 1, TN_MAX_KERNEL_OUTPUTS));
    TN_TRY(check_range("the number of values", kernel->values.count, 0, TN_MAX_KERNEL_VALUES));
    TN_TRY(check_range("threads", kernel->threads, 1, INT32_MAX));
    TN_TRY(check_range("shared_bytes", kernel->shared_bytes, 0, INT32_MAX));
    TN_TRY(tn_check_ints(OP, kernel->groups));
    TN_TRY(check_range("the number of axes of groups", kernel->groups.count, 0, 3));
    for (int axis = 0; axis < kernel->groups.count; axis++)
        TN_TRY(
            check_range("groups", kernel->groups.values[axis], 1, axis ? UINT16_MAX : INT32_MAX));
    TN_TRY(tn_check_tensors(OP, like));
    return tn_check_tensors(OP, kernel->values);
}

static tn_status fill_params(tn_raw_params *params, const tn_kernel *kernel,
                             const tn_tensor *first) {
    int64_t enough = first->count / kernel->threads + (first->count % kernel->threads != 0);
    params->groups[0] = enough;
    for (int axis = 0; axis < kernel->groups.count; axis++)
        params->groups[axis] = kernel->groups.values[axis];
    params->threads = kernel->threads;
    params->shared_bytes = kernel->shared_bytes;
    params->zeroed = kernel->zeroed;
    params->value_count = kernel->values.count;
    for (int i = 0; i < kernel->values.count; i++) {
        tn_tensor *value = kernel->values.values[i];
        size_t size = params->value_sizes[i] = (uint8_t)tn_itemsize(value->dtype);
        if (value->count != 1 || size > sizeof *params->values || tn_requires_grad(value))
            return tn_fail(TN_ERROR_BAD_ARGUMENT, OP,
                           "value %d, a %s of shape %s, is not a plain number of up to 8 bytes; "
                           "make it an input",
                           i, tn_dtype_name(value->dtype), TN_SHAPE_TEXT(value));
        TN_TRY(tn_to_data(value, &params->values[i], size));
    }
    return TN_OK;
}

static tn_status run_kernel(const tn_kernel *kernel, tn_tensors inputs, tn_tensors like,
                            tn_tensor **outputs) {
    const char *texts[] = {kernel->name, kernel->cuda ? kernel->cuda : "",
                           kernel->opencl ? kernel->opencl : ""};
    size_t size = like.count * sizeof(result_type) + sizeof(tn_raw_params);
    for (int i = 0; i < 3; i++)
        size += strlen(texts[i]) + 1;
    result_type *types = tn_scope_alloc(1, size);
    if (!types)
        return TN_ERROR_OUT_OF_MEMORY;
    for (int i = 0; i < like.count; i++) {
        tn_dims_set(&types[i].shape, tn_shape(like.values[i]));
        types[i].dtype = like.values[i]->dtype;
    }
    tn_raw_params *params = (tn_raw_params *)(types + like.count);
    TN_TRY(fill_params(params, kernel, like.values[0]));
    char *text = params->text;
    for (int i = 0; i < 3; i++)
        text = stpcpy(text, texts[i]) + 1;
    const tn_op *op = inputs.count ? &raw_op : &creating_op;
    if (!inputs.count && !tn_is_meta(like.values[0]))
        TN_TRY(tn_use_device(tn_device_of(like.values[0])));
    return tn_apply_all(&(tn_call){op, OP, inputs, types, size, like.count}, outputs);
}

tn_status tn_run_kernel(const tn_kernel *kernel, tn_tensors inputs, tn_tensors like,
                        tn_tensor **outputs) {
    TN_TRY(tn_check_pointer(OP, "outputs", outputs));
    TN_TRY(check_kernel(kernel, inputs, like));
    tn_scope_begin();
    run_kernel(kernel, inputs, like, outputs);
    return tn_scope_end_with_tensors(outputs, like.count);
}
