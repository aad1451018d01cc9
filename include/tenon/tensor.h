/* What a tensor says of itself, and moving values between tensors and C memory. On NULL or an error
 * tensor, the accessors here answer as for a 0-d bool meta tensor. */
#ifndef TENON_TENSOR_H
#define TENON_TENSOR_H

#include <tenon/device.h>
#include <tenon/dtype.h>

/** The order of elements in memory: the last axis fastest, or the first. */
typedef enum { TN_ROW_MAJOR, TN_COLUMN_MAJOR } tn_order;

/** A number that no other tensor of this process has. */
TN_API uint64_t tn_id(const tn_tensor *t);
/** The type of the elements. */
TN_API tn_dtype tn_dtype_of(const tn_tensor *t);
/** Where the data is. */
TN_API tn_device tn_device_of(const tn_tensor *t);
/** The number of axes. */
TN_API int tn_rank(const tn_tensor *t);
/** The size of each axis, lent for as long as `t` lives. */
TN_API tn_ints tn_shape(const tn_tensor *t);
/** The size of one axis; a negative axis counts from the end. -1, and an error, if there is none.
 */
TN_API int64_t tn_size(const tn_tensor *t, int axis);
/** The number of elements. */
TN_API int64_t tn_count(const tn_tensor *t);
/** The signed step of each axis, in elements, lent for as long as `t` lives. */
TN_API tn_ints tn_strides(const tn_tensor *t);
/** The place of the first element in the storage, in elements. */
TN_API int64_t tn_offset(const tn_tensor *t);
/** Whether there are no elements. */
TN_API bool tn_is_empty(const tn_tensor *t);
/** Whether there are no axes. */
TN_API bool tn_is_scalar(const tn_tensor *t);
/** An error unless there are no axes. */
TN_API tn_status tn_check_scalar(tn_tensor *t);
/** Whether there is no data. */
TN_API bool tn_is_meta(const tn_tensor *t);
/** Whether the values are the conjugates of what the storage holds. */
TN_API bool tn_is_conj(const tn_tensor *t);
/** Whether the elements lie side by side in `order`. */
TN_API bool tn_is_contiguous(const tn_tensor *t, tn_order order);
/** Whether writes are refused because the storage is read-only, as a caller's buffer may be. */
TN_API bool tn_is_read_only(const tn_tensor *t);
/** Whether the two are views of one storage. */
TN_API bool tn_shares_storage(const tn_tensor *a, const tn_tensor *b);

/** A new tensor whose values are not set. */
TN_API tn_tensor *tn_empty(tn_ints shape, tn_dtype dtype);
/** tn_empty in either order, on any device. */
TN_API tn_tensor *tn_empty_on(tn_device device, tn_ints shape, tn_dtype dtype, tn_order order);
/** A new tensor that copies `bytes` bytes of row-major values, which must be exactly its size. */
TN_API tn_tensor *tn_from_data(const void *data, size_t bytes, tn_ints shape, tn_dtype dtype);
/** A 0-d tensor. It is an error if `dtype` is an integer or bool type that cannot hold the value,
 * or is real while the value has an imaginary part. */
TN_API tn_tensor *tn_from_number(tn_number value, tn_dtype dtype);
/** tn_from_number with the dtype of `like`. */
TN_API tn_tensor *tn_number_like(tn_tensor *like, tn_number value);
#define tn_scalar(value, dtype) tn_from_number(TN_NUMBER(value), dtype)
#define tn_scalar_like(like, value) tn_number_like(like, TN_NUMBER(value))

typedef struct {
    const int64_t *strides; /**< in elements, one an axis; NULL for row-major */
    bool read_only;         /**< refuse writes */
    void (*release)(
        void *context); /**< called once, when the last view is gone or the call fails */
    void *context;
} tn_wrap_options;
#define TN_WRAP(...) TN_OPTIONS(tn_wrap_options, .strides = NULL, __VA_ARGS__)

/** A tensor over the caller's memory, without a copy. `data` points at the first element, and is
 * aligned for its type. */
TN_API tn_tensor *tn_wrap(void *data, tn_ints shape, tn_dtype dtype,
                          const tn_wrap_options *options);

/** The value of a tensor of one element, exactly. */
TN_API tn_status tn_item_number(tn_tensor *t, tn_number *value);
/** The value of a real tensor of one element; NaN, and an error, for any other. */
TN_API double tn_item(tn_tensor *t);
/** Copies the values out in row-major order, whatever the layout. `bytes` must be their size. */
TN_API tn_status tn_to_data(tn_tensor *t, void *data, size_t bytes);

/** The elements of a row-major tensor that is not conjugated, lent for reading for as long as `t`
 * lives. NULL, and an error, for any other. */
TN_API const void *tn_data(tn_tensor *t);
/** The start of the storage of a tensor of any layout, lent likewise: see tn_offset, tn_strides and
 * tn_is_conj. `bytes`, if given, receives the storage's size. */
TN_API const void *tn_storage_data(tn_tensor *t, size_t *bytes);
/** tn_data for writing, until tn_write_end. A tensor that autograd tracks needs tn_no_grad. */
TN_API void *tn_write_begin(tn_tensor *t);
/** tn_storage_data for writing, until tn_write_end. */
TN_API void *tn_storage_write_begin(tn_tensor *t, size_t *bytes);
/** Ends a raw write. A backward pass that needed the old values is then an error. */
TN_API void tn_write_end(tn_tensor *t);

#endif
