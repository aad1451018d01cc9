/* Checking tensor arguments, and writing values into messages. */
#ifndef TN_CORE_ERROR_H
#define TN_CORE_ERROR_H

#include <tenon/error.h>

/* Raises the first of `tensors` that is an error, or an error for the first that is NULL. */
tn_status tn_check_tensors(const char *op, tn_tensors tensors);

/* The first line of a function that looks inside its tensor arguments and returns a tensor. */
#define TN_REQUIRE(op, ...)                                \
    do {                                                   \
        if (tn_check_tensors(op, TN_TENSORS(__VA_ARGS__))) \
            return tn_failure();                           \
    } while (0)

/* Returns a failing status to the caller. */
#define TN_TRY(call)                 \
    do {                             \
        tn_status tn_tried = (call); \
        if (tn_tried)                \
            return tn_tried;         \
    } while (0)

/* The status of the latest error, after a function has returned NULL. */
static inline tn_status tn_raised(void) {
    return tn_last_error()->code;
}

/* Raises TN_ERROR_NULL_ARGUMENT, naming the argument, if `pointer` is NULL. */
tn_status tn_check_pointer(const char *op, const char *name, const void *pointer);

/* Raises TN_ERROR_IO for `errno_value`: "op: path: No such file or directory". */
tn_status tn_fail_system(const char *op, const char *path, int errno_value);

/* For what makes lasting changes: raises, with its code, if an error is pending in any scope. */
tn_status tn_check_no_pending_error(const char *op);

/* Raises the one error that needs no memory. */
TN_RARE tn_status tn_fail_no_memory(void);

/* Short text by value, for use within one expression: `tn_ints_text(shape).text`. */
typedef struct {
    char text[160];
} tn_text;

/* "[64, 784]", with an ellipsis if it is very long. */
tn_text tn_ints_text(tn_ints values);
#define TN_SHAPE_TEXT(t) (tn_ints_text(tn_shape(t)).text)

#endif
