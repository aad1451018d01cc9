/* Errors are values. An op that fails returns an error tensor, which later ops pass along, so a
 * run of nested calls needs one check. A call that yields no tensor returns a tn_status, and one
 * that makes another kind of object returns NULL. All three also leave the error pending in the
 * innermost scope (scope.h) and in tn_last_error. Nothing aborts or prints. */
#ifndef TENON_ERROR_H
#define TENON_ERROR_H

#include <tenon/base.h>

typedef enum {
    TN_OK,
    TN_ERROR_DTYPE_MISMATCH,       /**< operands differ in dtype */
    TN_ERROR_UNEXPECTED_DTYPE,     /**< an argument must have one certain dtype or kind */
    TN_ERROR_UNSUPPORTED_DTYPE,    /**< the op is not defined for the dtype */
    TN_ERROR_OVERFLOW,             /**< a size or a number does not fit its type */
    TN_ERROR_NULL_ARGUMENT,        /**< a required pointer is NULL */
    TN_ERROR_AXIS_OUT_OF_RANGE,    /**< the tensor has no such axis */
    TN_ERROR_REPEATED_AXIS,        /**< an axis is listed twice */
    TN_ERROR_ONE_AXIS_ONLY,        /**< the op needs exactly one axis */
    TN_ERROR_WRONG_RANK,           /**< too few or too many axes */
    TN_ERROR_SHAPE_MISMATCH,       /**< shapes that must agree do not */
    TN_ERROR_BUFFER_SIZE,          /**< a caller's buffer does not fit the tensor */
    TN_ERROR_BAD_RESHAPE,          /**< the new shape does not hold the same elements */
    TN_ERROR_BROADCAST,            /**< shapes do not broadcast */
    TN_ERROR_UNEVEN_SPLIT,         /**< the parts do not add up to the axis */
    TN_ERROR_BAD_ARGUMENT,         /**< an argument is outside what the op takes */
    TN_ERROR_INDEX_OUT_OF_RANGE,   /**< an index is outside its axis */
    TN_ERROR_EMPTY_INPUT,          /**< a reduction with no identity got no elements */
    TN_ERROR_TOO_FEW_TENSORS,      /**< a list of tensors is too short */
    TN_ERROR_NOT_A_SCALAR,         /**< one element was expected */
    TN_ERROR_NOT_CONTIGUOUS,       /**< raw access needs row-major data */
    TN_ERROR_META_TENSOR,          /**< a meta tensor has no data */
    TN_ERROR_NO_DERIVATIVE,        /**< a derivative cannot be had, or would be wrong */
    TN_ERROR_CANNOT_SET_VARIABLE,  /**< the tensor cannot be written or changed so */
    TN_ERROR_DEVICE_MISMATCH,      /**< operands are on different devices */
    TN_ERROR_NO_COMPATIBLE_DEVICE, /**< no device can work on the memory */
    TN_ERROR_BACKEND_MISSING,      /**< the device's back end is not there */
    TN_ERROR_BACKEND_FAILURE,      /**< a library under Tenon failed */
    TN_ERROR_BAD_MATRIX,           /**< a matrix is singular, or otherwise unfit for the op */
    TN_ERROR_NAME_NOT_FOUND,       /**< no tensor, parameter or dtype has the name */
    TN_ERROR_FILE_FORMAT,          /**< a file or text is malformed or cut off */
    TN_ERROR_IO,                   /**< the system refused a read or write */
    TN_ERROR_OUT_OF_MEMORY,        /**< an allocation failed; the library still works */
    TN_ERROR_USER,                 /**< the caller's own message */
    TN_ERROR_FOREIGN               /**< another library's error, from tn_fail_foreign */
} tn_status;

typedef struct {
    tn_status code;
    const char *op;        /**< the function that failed, without `tn_` */
    const char *message;   /**< whole: "matmul: shapes [2, 3] and [4, 5] do not fit: 3 != 4" */
    const char *backtrace; /**< where it arose, under TENON_BACKTRACE=1; else NULL */
    int system_code;       /**< `errno`, for TN_ERROR_IO; else 0 */
    void *foreign;         /**< what tn_fail_foreign wrapped; else NULL */
} tn_error;

/** The error that `t` is, lent for as long as `t` lives; NULL for any other tensor. */
TN_API const tn_error *tn_error_of(const tn_tensor *t);
/** The code of the error that `t` is; TN_OK for any other tensor. */
TN_API tn_status tn_status_of(const tn_tensor *t);
/** This thread's latest error, or after a scope has ended with errors, its first; NULL if there is
 * none. It is lent until the next error or tn_clear_error. */
TN_API const tn_error *tn_last_error(void);
/** The first uncleared error of any open scope. While there is one, steps and saves refuse. */
TN_API tn_status tn_pending_error(void);
/** Marks the innermost scope's error as handled, and empties tn_last_error. */
TN_API void tn_clear_error(void);
/** A code's name, such as "shape mismatch". */
TN_API const char *tn_status_name(tn_status code);

/** Raises an error whose message is `op`, a colon and the formatted text. Returns `code`. */
TN_API TN_RARE tn_status tn_fail(tn_status code, const char *op, const char *format, ...)
    TN_PRINTF(3, 4);
/** Raises an error that wraps another library's. `release`, if given, frees `foreign` with it. */
TN_API tn_status tn_fail_foreign(const char *op, const char *message, void *foreign,
                                 void (*release)(void *));
/** Puts the formatted text, such as a path, after the op in tn_last_error. Returns its code. */
TN_API tn_status tn_add_context(const char *format, ...) TN_PRINTF(1, 2);
/** tn_last_error as an op's result: `if (check(x)) return tn_failure();`. */
TN_API TN_RARE tn_tensor *tn_failure(void);
/** tn_fail and then tn_failure. */
TN_API TN_RARE tn_tensor *tn_error_tensor(tn_status code, const char *op, const char *format, ...)
    TN_PRINTF(3, 4);

#endif
