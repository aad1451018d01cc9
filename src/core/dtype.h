/* Facts about dtypes, and single elements as numbers. */
#ifndef TN_CORE_DTYPE_H
#define TN_CORE_DTYPE_H

#include <string.h>
#include <tenon/device.h>
#include <tenon/dtype.h>

/* tn_dtype_size for a dtype known to be valid. */
static inline int64_t tn_itemsize(tn_dtype dtype) {
    static const uint8_t sizes[TN_DTYPE_COUNT] = {1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 2, 4, 8, 8, 16};
    return sizes[dtype];
}

/* The dtype that arithmetic is done in: f32 for the 16-bit floats. */
static inline tn_dtype tn_compute_dtype(tn_dtype dtype) {
    return dtype == TN_F16 || dtype == TN_BF16 ? TN_F32 : dtype;
}

/* The dtype of a complex value's parts; any other dtype itself. */
static inline tn_dtype tn_real_dtype(tn_dtype dtype) {
    return dtype == TN_C64 ? TN_F32 : dtype == TN_C128 ? TN_F64 : dtype;
}

/* The complex dtype that holds a floating-point or complex one. */
static inline tn_dtype tn_complex_dtype(tn_dtype dtype) {
    return tn_real_dtype(dtype) == TN_F64 ? TN_C128 : TN_C64;
}

/* Raises TN_ERROR_UNSUPPORTED_DTYPE unless `dtype` is one of `kinds`. */
tn_status tn_check_dtype(const char *op, tn_dtype dtype, unsigned kinds);

/* Raises TN_ERROR_DTYPE_MISMATCH, naming tn_astype, unless the two are equal. */
tn_status tn_check_same_dtype(const char *op, tn_dtype a, tn_dtype b);

/* memcpy for one element, without a call. */
static inline void tn_copy_element(void *to, const void *from, tn_dtype dtype) {
    int64_t size = tn_itemsize(dtype);
    if (size == 4)
        memcpy(to, from, 4);
    else if (size == 8)
        memcpy(to, from, 8);
    else if (size == 2)
        memcpy(to, from, 2);
    else if (size == 1)
        memcpy(to, from, 1);
    else
        memcpy(to, from, 16);
}

/* One element as a number. */
tn_number tn_load_number(const void *element, tn_dtype dtype);

/* Stores a number as one element, or raises if the dtype cannot hold it (see tn_from_number). */
tn_status tn_store_number(const char *op, void *element, tn_dtype dtype, tn_number value);

/* The real part, rounded to a double. */
double tn_number_to_double(tn_number value);

#endif
