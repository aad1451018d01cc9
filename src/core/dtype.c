/* The names of dtypes, promotion, and checks. */
#include "core/dtype.h"

#include "core/error.h"

#include <stdatomic.h>
#include <stdio.h>

static _Atomic tn_dtype default_dtype = TN_F32;

size_t tn_dtype_size(tn_dtype dtype) {
    return tn_isdtype(dtype, TN_KIND_ANY) ? (size_t)tn_itemsize(dtype) : 0;
}

const char *tn_dtype_name(tn_dtype dtype) {
    static const char *const names[TN_DTYPE_COUNT] = {"bool", "i8",  "i16", "i32", "i64",
                                                      "u8",   "u16", "u32", "u64", "f16",
                                                      "bf16", "f32", "f64", "c64", "c128"};
    return tn_isdtype(dtype, TN_KIND_ANY) ? names[dtype] : "unknown";
}

tn_status tn_check_dtype(const char *op, tn_dtype dtype, unsigned kinds) {
    if (tn_isdtype(dtype, kinds))
        return TN_OK;
    char names[128] = "";
    size_t used = 0;
    for (tn_dtype other = 0; other < TN_DTYPE_COUNT; other++)
        if (tn_isdtype(other, kinds))
            used += (size_t)snprintf(names + used, sizeof names - used, "%s%s", used ? ", " : "",
                                     tn_dtype_name(other));
    return tn_fail(TN_ERROR_UNSUPPORTED_DTYPE, op, "dtype %s is not supported; it takes %s",
                   tn_dtype_name(dtype), names);
}

tn_status tn_check_same_dtype(const char *op, tn_dtype a, tn_dtype b) {
    if (a == b)
        return TN_OK;
    return tn_fail(TN_ERROR_DTYPE_MISMATCH, op,
                   "dtypes %s and %s differ; convert one with tn_astype", tn_dtype_name(a),
                   tn_dtype_name(b));
}

tn_status tn_promote_types(tn_dtype a, tn_dtype b, tn_dtype *result) {
    TN_TRY(tn_check_pointer("promote_types", "result", result));
    TN_TRY(tn_check_dtype("promote_types", a, TN_KIND_ANY));
    TN_TRY(tn_check_dtype("promote_types", b, TN_KIND_ANY));
    tn_dtype low = a < b ? a : b, high = a < b ? b : a;
    *result = high;
    if (low == TN_F16 && high == TN_BF16)
        *result = TN_F32;
    if (low == TN_F64 && high == TN_C64)
        *result = TN_C128;
    if (tn_isdtype(low, TN_KIND_SIGNED) && tn_isdtype(high, TN_KIND_UNSIGNED)) {
        if (high == TN_U64)
            return tn_fail(TN_ERROR_DTYPE_MISMATCH, "promote_types",
                           "no dtype holds both %s and u64; convert one with astype",
                           tn_dtype_name(low));
        tn_dtype wider = (tn_dtype)(high - TN_U8 + TN_I16);
        *result = wider > low ? wider : low;
    }
    return TN_OK;
}

tn_dtype tn_get_default_dtype(void) {
    return default_dtype;
}

tn_status tn_set_default_dtype(tn_dtype dtype) {
    TN_TRY(tn_check_dtype("set_default_dtype", dtype, TN_KIND_FLOAT));
    default_dtype = dtype;
    return TN_OK;
}
