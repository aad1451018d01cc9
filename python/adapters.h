/* What the expressions of bindings.def call, where Python's signature is more than a C function's.
 */
#ifndef TN_PYTHON_ADAPTERS_H
#define TN_PYTHON_ADAPTERS_H

#include "nn/move.h"
#include "ops/lookup.h"
#include "transforms.h"

/* What None becomes. */
#define TN_PY_NO_AXIS INT_MIN
#define TN_PY_NO_DEVICE ((tn_device)INT_MAX)
#define TN_PY_OR_CPU(device) ((device) == TN_PY_NO_DEVICE ? TN_CPU : (device))

static inline tn_dtype tn_py_dtype_or(tn_dtype dtype, tn_dtype fallback) {
    return dtype == TN_PY_NO_DTYPE ? fallback : dtype;
}

/* adapters.c. These run in the row's scope, perhaps without the GIL, and may return an argument.
 * Those of rows marked @unscoped leave nothing else behind. */

/* Has the row make its tensors on `device`, if there is one. */
static inline tn_status tn_py_use(tn_device device) {
    return device == TN_PY_NO_DEVICE ? TN_OK : tn_use_device(device);
}

/* A new tensor as a leaf. */
tn_tensor *tn_py_created(tn_tensor *t, bool requires_grad);
tn_tensor *tn_py_full(tn_ints shape, tn_number value, tn_dtype dtype, tn_order order);
tn_tensor *tn_py_full_like(tn_tensor *x, tn_number value, tn_dtype dtype, tn_device device);
tn_tensor *tn_py_empty_like(tn_tensor *x, tn_dtype dtype, tn_device device);
bool tn_py_is_short_range(const tn_py_scalar *start, const tn_py_scalar *stop,
                          const tn_py_scalar *step);
tn_tensor *tn_py_arange(tn_py_scalar start, tn_py_scalar stop, tn_py_scalar step, tn_dtype dtype);
tn_tensor *tn_py_linspace(tn_py_scalar start, tn_py_scalar stop, int64_t count, bool endpoint,
                          tn_dtype dtype);
tn_tensor *tn_py_randint(int64_t low, const tn_py_value *high, const tn_py_value *size,
                         tn_dtype dtype, tn_generator *generator);
tn_tensor *tn_py_randperm(int64_t count, tn_dtype dtype, tn_generator *generator);
tn_tensor *tn_py_draw_like(tn_tensor *draw(tn_ints, tn_dtype, tn_generator *), tn_tensor *x,
                           tn_dtype dtype, tn_device device, tn_generator *generator);
tn_tensor *tn_py_one_hot(tn_tensor *labels, int64_t classes, tn_dtype dtype);

/* `x` in `dtype` and on `device`, where those are given. */
tn_tensor *tn_py_convert(tn_tensor *x, tn_dtype dtype, tn_device device, bool copy);
tn_tensor *tn_py_reshape(tn_tensor *x, tn_ints shape, tn_copy_policy copy);
tn_tensor *tn_py_expand(tn_tensor *x, tn_ints shape);
tn_tensor *tn_py_windows(tn_tensor *x, tn_ints sizes, tn_ints axes, int64_t step);
tn_tensor *tn_py_storage(tn_tensor *x);
tn_tensor *tn_py_reverse_axes(tn_tensor *x);
tn_tensor *tn_py_concat(tn_tensors tensors, int axis);
/* `lists` is a bytes object, which is safe to read without the GIL. */
tn_tensor *tn_py_einsum_labels(tn_tensors operands, PyObject *lists);
tn_tensor *tn_py_take(tn_tensor *x, tn_tensor *indices, int axis);
tn_tensor *tn_py_repeat(tn_tensor *x, const tn_py_value *repeats, int axis);
/* The size of an axis, or 0 if there is none. */
int64_t tn_py_extent(const tn_tensor *x, int axis);
int64_t tn_py_split_count(const tn_py_value *cuts);
tn_status tn_py_split(tn_tensor *x, const tn_py_value *cuts, int axis, tn_tensor **parts);

typedef enum { TN_PY_SUM, TN_PY_PROD, TN_PY_MEAN } tn_py_reduction;

/* A reduction or a scan that accumulates in `dtype`, if that is given. */
tn_tensor *tn_py_reduce_as(tn_py_reduction how, tn_tensor *x, tn_ints axes, bool keepdims,
                           tn_dtype dtype);
tn_tensor *tn_py_scan_as(tn_tensor *scan(tn_tensor *, int, bool), const char *op, tn_tensor *x,
                         int axis, bool include_initial, tn_dtype dtype);

/* `alpha * x`. */
tn_tensor *tn_py_scaled(tn_tensor *x, tn_tensor *alpha);
/* The values of `x` for an op whose result will overwrite it, and whose derivative may need them.
 */
tn_tensor *tn_py_old_values(tn_tensor *x);
/* Writes a result, which may be of a wider dtype, into `x`. */
tn_status tn_py_overwrite(tn_tensor *x, tn_tensor *result);
/* `x = op(x, other)`. The operand has the promoted dtype. `in_place` is NULL if C has none. */
tn_status tn_py_update(tn_status in_place(tn_tensor *, tn_tensor *),
                       tn_tensor *op(tn_tensor *, tn_tensor *), tn_tensor *x, tn_tensor *other);

/* value.c. These keep the GIL. `quantized` is the class of a pair of blocks and their format. */

/* A value for the row's scope, from a tree of plain types that is not too deep; NULL after an
 * error. */
tn_value *tn_py_pack(PyObject *object, PyObject *quantized);
PyObject *tn_py_unpack(const tn_value *value, PyObject *quantized, PyObject *make_dict);
/* Fails with those of a list of names that are nearest to `name`. All are bytes. */
tn_status tn_py_fail_missing(const char *path, PyObject *name, PyObject *known);
/* For each tensor its name, shape, stored dtype, and dtype or None. */
PyObject *tn_py_tensor_infos(const tn_reader *reader);

/* habits.c and dlpack.c. These keep the GIL, and return objects. */

PyObject *tn_py_make_array(PyObject *object, tn_dtype dtype, tn_device device, tn_copy_policy copy,
                           bool requires_grad);
/* The same as a new leaf with a copy of the values. */
PyObject *tn_py_make_leaf(PyObject *object, tn_dtype dtype, tn_device device, bool requires_grad);
PyObject *tn_py_size(const tn_tensor *x);
/* Consumes the reference to `tensor`, which may be NULL. */
PyObject *tn_py_moved(PyObject *tensor, tn_device device);
PyObject *tn_py_device_names(tn_devices devices);
PyObject *tn_py_compute_devices(tn_tensor *x, const char *kind);
PyObject *tn_py_to(tn_tensor *x, PyObject *first, PyObject *second, tn_dtype dtype,
                   tn_device device, bool copy);
PyObject *tn_py_result_type(PyObject *operands);
PyObject *tn_py_broadcast_shapes(tn_ints a, tn_ints b);
PyObject *tn_py_item(tn_tensor *x);
/* The one value of `x`, passed through a Python type such as float. */
PyObject *tn_py_item_as(tn_tensor *x, PyTypeObject *type);
PyObject *tn_py_truth(tn_tensor *x);
PyObject *tn_py_as_index(tn_tensor *x);
PyObject *tn_py_tolist(tn_tensor *x);
PyObject *tn_py_tobytes(tn_tensor *x);
PyObject *tn_py_from_bytes(PyObject *bytes, tn_ints shape, tn_dtype dtype);
PyObject *tn_py_memory_stats(tn_device space);
/* Calls a function of tenon/_habits.py with the arguments that Py_BuildValue's `format` gives. */
PyObject *tn_py_habit(const char *name, const char *format, ...);

PyObject *tn_py_to_dlpack(tn_tensor *t, PyObject *stream, const int64_t *max_version,
                          const int64_t *device, tn_copy_policy copy);
PyObject *tn_py_dlpack_device(tn_tensor *t);

/* nn.c */

tn_module *tn_py_conv_layer(int spatial, bool transposed, int64_t in_channels, int64_t out_channels,
                            tn_ints kernel_size, const tn_nn_conv_options *options);
/* These store the result, if there is one, and then the state. */
tn_status tn_py_rnn(tn_rnn_kind kind, tn_tensor *x, tn_tensors weights, tn_rnn_state state,
                    const tn_rnn_options *options, tn_tensor **out);
tn_status tn_py_rnn_cell(tn_rnn_kind kind, tn_tensor *x, tn_tensors weights, tn_rnn_state state,
                         tn_tensor **out);
tn_status tn_py_kv_cache(tn_module *module, tn_tensor **out);
/* `inputs` are the three sequences and the two masks, and the other lists follow their structs. */
tn_status tn_py_multi_head(tn_tensors inputs, tn_tensors weights, tn_tensors cache, int64_t heads,
                           const tn_multi_head_options *options, tn_tensor **out);
/* `factor` takes the step and the group as tensors. */
tn_scheduler *tn_py_lambda_lr(tn_optimizer *optimizer, tn_function *factor);

#endif
