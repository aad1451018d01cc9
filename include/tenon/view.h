/* Views, which share their argument's storage; copies; and writes. A negative axis or index counts
 * from the end. */
#ifndef TENON_VIEW_H
#define TENON_VIEW_H

#include <tenon/tensor.h>

/** Stands for a bound of a slice that is left out, as in Python's `x[:n]`. */
#define TN_NONE INT64_MIN

/** The same elements in another shape, of which one size may be -1: a view whenever the strides
 * allow it, else a copy. */
TN_API tn_tensor *tn_reshape(tn_tensor *x, tn_ints shape);
/** Reshapes the axes from `start_axis` to `end_axis`, both included, into one. */
TN_API tn_tensor *tn_flatten(tn_tensor *x, int start_axis, int end_axis);
/** A view whose axis i is `axes[i]` of `x`. */
TN_API tn_tensor *tn_permute_dims(tn_tensor *x, tn_ints axes);
/** A view with two axes exchanged. */
TN_API tn_tensor *tn_swapaxes(tn_tensor *x, int axis1, int axis2);
/** A view with the last two axes exchanged. */
TN_API tn_tensor *tn_matrix_transpose(tn_tensor *x);
/** A view with the axes `source` at the places `destination`, and the others in their order. */
TN_API tn_tensor *tn_moveaxis(tn_tensor *x, tn_ints source, tn_ints destination);
/** A view without the given axes, which must have size 1. TN_ALL_AXES drops all of size 1. */
TN_API tn_tensor *tn_squeeze(tn_tensor *x, tn_ints axes);
/** A view with new axes of size 1 at the given places of the result. */
TN_API tn_tensor *tn_expand_dims(tn_tensor *x, tn_ints axes);
/** tn_expand_dims for one axis. */
TN_API tn_tensor *tn_unsqueeze(tn_tensor *x, int axis);
/** A view that repeats `x` to fill `shape`. It cannot be written. */
TN_API tn_tensor *tn_broadcast_to(tn_tensor *x, tn_ints shape);
/** The view `start:stop:step` of one axis, as in Python: bounds are clamped, and may be TN_NONE. */
TN_API tn_tensor *tn_slice(tn_tensor *x, int axis, int64_t start, int64_t stop, int64_t step);
/** A view of `length` entries of one axis from `start`, all of which must exist. */
TN_API tn_tensor *tn_narrow(tn_tensor *x, int axis, int64_t start, int64_t length);
/** A view of one entry of an axis, without that axis. */
TN_API tn_tensor *tn_select(tn_tensor *x, int axis, int64_t index);
/** A view with the given axes reversed. */
TN_API tn_tensor *tn_flip(tn_tensor *x, tn_ints axes);
/** A view without `axis1` and `axis2`, whose last axis runs along their diagonal. A positive
 * `offset` is above the main one. */
TN_API tn_tensor *tn_diagonal(tn_tensor *x, int64_t offset, int axis1, int axis2);
/** A view in which `axis` counts windows of `size` entries, `step` apart, and a new last axis runs
 * along each. If they overlap it cannot be written. */
TN_API tn_tensor *tn_sliding_window_view(tn_tensor *x, int axis, int64_t size, int64_t step);

/** A view of the complex conjugates: a flag that every op honours. Of real values, `x` itself. */
TN_API tn_tensor *tn_conj(tn_tensor *x);
/** A view of the real parts. Of real values, `x` itself. */
TN_API tn_tensor *tn_real(tn_tensor *x);
/** A view of the imaginary parts of a complex tensor; a read-only copy if it is conjugated. */
TN_API tn_tensor *tn_imag(tn_tensor *x);
/** A view of a complex tensor with a last axis of (real, imaginary); a read-only copy if it is
 * conjugated. */
TN_API tn_tensor *tn_view_as_real(tn_tensor *x);
/** A new complex tensor from f32 or f64 pairs along a last axis of size 2. */
TN_API tn_tensor *tn_complex_from_pairs(tn_tensor *x);

/** A new tensor with the same values, and its axes in the same order in memory. */
TN_API tn_tensor *tn_copy(tn_tensor *x);
/** A new tensor with the same values, laid out in `order`. */
TN_API tn_tensor *tn_copy_in_order(tn_tensor *x, tn_order order);
/** `x` itself if it is row-major and not conjugated, else such a copy. */
TN_API tn_tensor *tn_contiguous(tn_tensor *x);
/** `x` itself if it has `dtype`, else a converted copy. Integers wrap; floats saturate into
 * integers, with NaN as 0; a complex value gives a real dtype its real part, and bool its truth. */
TN_API tn_tensor *tn_astype(tn_tensor *x, tn_dtype dtype);
/** `x` itself if it is on `device`, else a copy there. */
TN_API tn_tensor *tn_to(tn_tensor *x, tn_device device);

/** Writes `source`, of the same dtype, broadcast to its shape, into `target`. They may overlap.
 * The write is differentiated; into a leaf that requires a gradient it needs tn_no_grad. */
TN_API tn_status tn_copy_from(tn_tensor *target, tn_tensor *source);
/** Gives a variable a new value of exactly its shape and dtype, unseen by autograd. */
TN_API tn_status tn_set_value(tn_tensor *variable, tn_tensor *value);

#endif
