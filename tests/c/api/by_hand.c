/* Stand-ins for the functions whose arguments must fit each other, or that change more than their
 * arguments. generate.py calls `try_tn_x` in place of `tn_x`, and draws its arguments likewise. */
#include "api.h"

#include "io/dlpack_abi.h"

#include <string.h>
#include <unistd.h>

/* Errors */

void try_tn_status_of(tn_tensor *t) {
    assert_int_equal(tn_status_of(t), tn_error_of(t) ? tn_error_of(t)->code : TN_OK);
}

void try_tn_fail(tn_status code, const char *op, const char *text) {
    tn_scope_begin();
    assert_int_not_equal(tn_fail(code, op, "%s", text ? text : ""), TN_OK);
    assert_int_not_equal(tn_scope_end(), TN_OK);
}

void try_tn_error_tensor(tn_status code, const char *op) {
    tn_scope_begin();
    assert_int_not_equal(tn_status_of(tn_error_tensor(code, op, "%d", 1)), TN_OK);
    assert_int_not_equal(tn_scope_end(), TN_OK);
}

void try_tn_fail_foreign(const char *op, const char *message, void (*release)(void *)) {
    tn_scope_begin();
    assert_int_not_equal(tn_fail_foreign(op, message, new_context(release), release), TN_OK);
    assert_int_not_equal(tn_scope_end(), TN_OK);
}

void try_tn_add_context(tn_tensor *t, int axis) {
    tn_size(t, axis);
    tn_add_context("axis %d", axis);
}

void try_tn_failure(void) {
    tn_scope_begin();
    assert_int_not_equal(tn_status_of(tn_failure()), TN_OK);
    assert_int_not_equal(tn_scope_end(), TN_OK);
}

/* Ownership */

void try_tn_scope_begin(int count_of_scopes) {
    for (int i = 0; i < 4 * count_of_scopes; i++)
        tn_scope_begin();
    for (int i = 0; i < 4 * count_of_scopes; i++)
        tn_scope_end_with_all(NULL, 0);
}

void try_tn_scope_end(tn_tensor *t) {
    tn_scope_begin();
    tn_status status = tn_status_of(tn_copy(t));
    assert_int_equal(tn_scope_end() != TN_OK, status != TN_OK);
}

tn_tensor *try_tn_scope_end_with(tn_tensor *t, bool copy) {
    tn_scope_begin();
    return tn_scope_end_with(copy ? tn_copy(t) : t);
}

tn_status try_tn_scope_end_with_all(tn_tensors tensors) {
    tn_scope_begin();
    return tn_scope_end_with_all((void *const *)tensors.values, tensors.count);
}

void try_tn_retain(tn_module *module) {
    tn_release(tn_retain(module));
}

void try_tn_release(tn_tensor *t) {
    tn_release(tn_retain(t));
}

void try_tn_claim(tn_tensor *t, bool copy) {
    tn_release(tn_claim(copy ? tn_copy(t) : t));
}

void try_tn_assign(tn_tensor *t, bool has_slot) {
    tn_tensor *slot = NULL;
    tn_assign(has_slot ? &slot : NULL, t);
    tn_assign(&slot, slot);
    tn_assign(&slot, NULL);
}

/* Settings of the process, which are put back */

tn_status try_tn_set_default_dtype(tn_dtype dtype) {
    tn_status status = tn_set_default_dtype(dtype);
    assert_ok(tn_set_default_dtype(TN_F32));
    return status;
}

tn_status try_tn_set_num_threads(int count) {
    int before = tn_get_num_threads();
    tn_status status = tn_set_num_threads(count);
    assert_ok(tn_set_num_threads(before));
    return status;
}

/* The caller's memory. `excess` makes the size of a buffer wrong. */

static _Alignas(64) char buffer[1 << 20];

/* 0 if the buffer cannot hold so much. */
static size_t bytes_for(tn_ints shape, tn_dtype dtype) {
    double bytes = (double)tn_dtype_size(dtype);
    for (int i = 0; shape.values && i < shape.count; i++)
        bytes *= (double)shape.values[i];
    return bytes > 0 && bytes < (double)sizeof buffer / 16 ? (size_t)bytes : 0;
}

static size_t misstated(size_t bytes, int excess) {
    return bytes + (excess < 0 ? (size_t)excess : excess > 2);
}

/* The end of the buffer, so that an overrun is seen. */
static void *memory_of(size_t bytes, bool present) {
    return present ? memset(buffer + sizeof buffer - bytes, 0, bytes) : NULL;
}

tn_tensor *try_tn_from_data(bool present, tn_ints shape, tn_dtype dtype, int excess) {
    size_t bytes = bytes_for(shape, dtype);
    return tn_from_data(memory_of(bytes, present), misstated(bytes, excess), shape, dtype);
}

tn_status try_tn_to_data(tn_tensor *t, bool present, int excess) {
    size_t bytes = bytes_for(tn_shape(t), tn_dtype_of(t));
    return tn_to_data(t, memory_of(bytes, present), misstated(bytes, excess));
}

tn_value *try_tn_value_from_bytes(tn_value_kind kind, bool present, int count_of_bytes) {
    size_t bytes = (size_t)count_of_bytes;
    return tn_value_from_bytes(kind, memory_of(count_of_bytes > 0 ? 8 : 0, present), bytes);
}

/* The tensor is not read, since nothing says that the buffer holds what it describes. */
void try_tn_wrap(bool present, int count_of_bytes, tn_ints shape, tn_dtype dtype, tn_ints strides,
                 void (*release)(void *)) {
    void *data = present ? buffer + 128 + count_of_bytes : NULL;
    const int64_t *steps = strides.count >= shape.count ? strides.values : NULL;
    void *context = new_context(release);
    tn_wrap(data, shape, dtype, TN_WRAP(.strides = steps, .release = release, .context = context));
}

static void write_first(void *data, tn_tensor *t) {
    if (data && !tn_is_empty(t))
        *(char *)data = 0;
    if (data)
        tn_write_end(t);
}

void try_tn_write_begin(tn_tensor *t) {
    write_first(tn_write_begin(t), t);
}

void try_tn_storage_write_begin(tn_tensor *t, size_t *bytes) {
    write_first(tn_storage_write_begin(t, bytes), t);
}

tn_status try_tn_broadcast_shapes(tn_ints shape, tn_ints other_shape, bool present, int *rank) {
    int64_t sizes[4 * TN_MAX_RANK];
    return tn_broadcast_shapes((tn_ints[]){shape, other_shape}, 2, present ? sizes : NULL, rank);
}

tn_tensor *try_tn_einsum_labels(tn_tensor *a, tn_tensor *b, tn_ints a_axes, tn_ints b_axes,
                                bool present, tn_ints result) {
    return tn_einsum_labels(TN_TENSORS(a, b), present ? (tn_ints[]){a_axes, b_axes} : NULL, result);
}

/* DLPack */

void try_tn_to_dlpack(tn_tensor *t, tn_copy_policy copy) {
    DLManagedTensorVersioned *loan = tn_to_dlpack(t, copy);
    if (loan)
        loan->deleter(loan);
}

void try_tn_to_dlpack_legacy(tn_tensor *t, tn_copy_policy copy) {
    DLManagedTensor *loan = tn_to_dlpack_legacy(t, copy);
    if (loan)
        loan->deleter(loan);
}

tn_tensor *try_tn_from_dlpack(tn_tensor *t, tn_copy_policy copy) {
    return tn_from_dlpack(tn_to_dlpack(t, TN_COPY_IF_NEEDED), copy);
}

/* A foreign tensor, of which no element is read. */
void try_tn_from_dlpack_legacy(tn_ints shape, tn_ints strides, int device, int code,
                               int64_t offset) {
    static DLManagedTensor foreign;
    int64_t *steps = strides.count >= shape.count ? (int64_t *)strides.values : NULL;
    foreign.dl_tensor = (DLTensor){buffer,
                                   {device, 0},
                                   shape.count,
                                   {(uint8_t)code, 32, 1},
                                   (int64_t *)shape.values,
                                   steps,
                                   4 * (uint64_t)(offset % 8 + 8)};
    tn_from_dlpack_legacy(&foreign, TN_COPY_NEVER);
}

/* Iterators and streams */

void try_tn_next(tn_tensor *t, bool present) {
    tn_iterator it = tn_iterate(t);
    for (int i = 0; i < 20; i++)
        got_double(tn_next(present ? &it : NULL));
}

tn_status try_tn_iterator_number(tn_tensor *t, int count_of_steps, tn_number *value) {
    tn_iterator it = tn_iterate(t);
    for (int i = 0; i < count_of_steps; i++)
        tn_next(&it);
    return tn_iterator_number(count_of_steps < 0 ? NULL : &it, value);
}

double try_tn_iterator_item(tn_tensor *t, int count_of_steps) {
    tn_iterator it = tn_iterate(t);
    for (int i = 0; i < count_of_steps; i++)
        tn_next(&it);
    return tn_iterator_item(count_of_steps < 0 ? NULL : &it);
}

tn_status try_tn_print(tn_tensor *t) {
    int output = dup(STDOUT_FILENO);
    assert_true(fflush(stdout) == 0 && dup2(fileno(scratch_stream), STDOUT_FILENO) >= 0);
    tn_status status = tn_print(t);
    assert_true(fflush(stdout) == 0 && dup2(output, STDOUT_FILENO) >= 0);
    close(output);
    return status;
}

tn_status try_tn_fprint(bool present, tn_tensor *t, const tn_print_options *options) {
    return tn_fprint(present ? scratch_stream : NULL, t, options);
}

/* Callbacks whose parameters share a name */

static tn_tensor *constant(tn_tensor *const *inputs, void *context) {
    (void)inputs;
    return context ? tn_scalar(1, TN_F32) : NULL;
}

tn_function *try_tn_function_of(bool present, bool has_result) {
    return tn_function_of(present ? constant : NULL, has_result ? buffer : NULL);
}

static tn_list *identity(tn_tensors inputs, void *context) {
    (void)context;
    return tn_list_of(inputs);
}

tn_function *try_tn_function_new(bool present, void (*release)(void *)) {
    return tn_function_new(present ? identity : NULL, new_context(release), release);
}

tn_module *try_tn_nn_activation(bool present) {
    return tn_nn_activation(present ? tn_softplus : NULL);
}

tn_module *try_tn_nn_activation_with(bool present, double setting) {
    return tn_nn_activation_with(present ? tn_celu : NULL, setting);
}

static tn_status add_buffer(tn_module *module, void *t) {
    return tn_module_set_buffer(module, "added", t);
}

tn_status try_tn_module_apply(tn_module *module, bool present, tn_tensor *t) {
    return tn_module_apply(module, present ? add_buffer : NULL, t);
}
