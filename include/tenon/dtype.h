/* Element types and devices. */
#ifndef TENON_DTYPE_H
#define TENON_DTYPE_H

#include <tenon/error.h>

/** A bool is one byte, 0 or 1. A complex value is its real part and then its imaginary part. */
typedef enum {
    TN_BOOL,
    TN_I8,
    TN_I16,
    TN_I32,
    TN_I64,
    TN_U8,
    TN_U16,
    TN_U32,
    TN_U64,
    TN_F16,
    TN_BF16,
    TN_F32,
    TN_F64,
    TN_C64,
    TN_C128,
    TN_DTYPE_COUNT
} tn_dtype;

/** Sets of dtypes, as bit masks that `|` joins. */
typedef enum {
    TN_KIND_BOOL = 1 << TN_BOOL,
    TN_KIND_SIGNED = 15 << TN_I8,
    TN_KIND_UNSIGNED = 15 << TN_U8,
    TN_KIND_FLOAT = 15 << TN_F16,
    TN_KIND_COMPLEX = 3 << TN_C64,
    TN_KIND_INTEGER = TN_KIND_SIGNED | TN_KIND_UNSIGNED,
    TN_KIND_REAL = TN_KIND_INTEGER | TN_KIND_FLOAT,
    TN_KIND_INEXACT = TN_KIND_FLOAT | TN_KIND_COMPLEX,
    TN_KIND_NUMERIC = TN_KIND_REAL | TN_KIND_COMPLEX,
    TN_KIND_ANY = TN_KIND_BOOL | TN_KIND_NUMERIC
} tn_kind;

/** Whether `dtype` is in the set `kinds`. */
static inline bool tn_isdtype(tn_dtype dtype, unsigned kinds) {
    return (unsigned)dtype < TN_DTYPE_COUNT && (kinds >> dtype & 1);
}

/** Bytes in one element; 0 for a value that is no dtype. */
TN_API size_t tn_dtype_size(tn_dtype dtype);
/** The short name: "bool", "i64", "f32", "c128". */
TN_API const char *tn_dtype_name(tn_dtype dtype);
/** The dtype that holds both, as the Array API standard says. Beyond it, bool gives way to any
 * number, an integer to any float, and f16 with bf16 gives f32. u64 with a signed type is an error.
 */
TN_API tn_status tn_promote_types(tn_dtype a, tn_dtype b, tn_dtype *result);
/** The dtype of floats whose dtype is not given, such as a layer's weights: f32 at the start. */
TN_API tn_dtype tn_get_default_dtype(void);
/** Sets that dtype, for all threads. It must be a real floating-point one. */
TN_API tn_status tn_set_default_dtype(tn_dtype dtype);

#endif
