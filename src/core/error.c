/* Error tensors: making, raising and reading them. */
#include "core/memory.h"
#include "core/tensor.h"
#include "core/thread.h"

#include <execinfo.h>
#include <inttypes.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    tn_tensor tensor;
    tn_error error;
    void (*release_foreign)(void *);
    tn_tensor *cause; /* the error that this one adds context to, which owns what they share */
    char *backtrace;
    char text[]; /* the op, and then the message */
} error_tensor;

static const tn_error no_memory_error = {
    .code = TN_ERROR_OUT_OF_MEMORY, .op = "allocate", .message = "allocate: out of memory"};
static tn_tensor no_memory = {
    .object.references = LONG_MAX / 2, .error = &no_memory_error, .count = 1};

tn_status tn_raise(tn_tensor *error) {
    tn_thread *thread = &tn_this_thread;
    tn_clean_up_at_exit(thread);
    tn_scope *scope = tn_innermost_scope(thread);
    if (scope && !scope->error)
        scope->error = tn_retain(error);
    tn_assign(&thread->last_error, error);
    return error->error->code;
}

tn_status tn_fail_no_memory(void) {
    return tn_raise(&no_memory);
}

static void finalize_error(void *object) {
    error_tensor *e = object;
    if (e->release_foreign)
        e->release_foreign(e->error.foreign);
    tn_release(e->cause);
    free(e->backtrace);
}

/* One frame a line. A backtrace is an extra, so without memory there is none. */
static char *capture_backtrace(void) {
    const char *wanted = getenv("TENON_BACKTRACE");
    if (!wanted || strcmp(wanted, "1") != 0)
        return NULL;
    void *frames[64];
    int count = backtrace(frames, 64);
    char **names = backtrace_symbols(frames, count);
    char *text = NULL;
    size_t size;
    FILE *stream = names ? open_memstream(&text, &size) : NULL;
    for (int i = 0; stream && i < count; i++)
        fprintf(stream, "%s\n", names[i]);
    if (stream)
        fclose(stream);
    free(names);
    return text;
}

/* An error whose message is "op: ", the formatted text, and `tail`. NULL after raising. */
TN_PRINTF(3, 0)
static error_tensor *make_error(tn_status code, const char *op, const char *format, va_list args,
                                const char *tail) {
    op = op ? op : "error";
    char *middle;
    if (vasprintf(&middle, format ? format : "failed", args) < 0) {
        tn_fail_no_memory();
        return NULL;
    }
    size_t op_size = strlen(op) + 1;
    size_t message_size = op_size + 2 + strlen(middle) + strlen(tail);
    error_tensor *e = tn_object_new(sizeof *e + op_size + message_size, finalize_error);
    if (e) {
        memcpy(e->text, op, op_size);
        snprintf(e->text + op_size, message_size, "%s: %s%s", op, middle, tail);
        e->error = (tn_error){
            .code = code ? code : TN_ERROR_USER, .op = e->text, .message = e->text + op_size};
        e->tensor.error = &e->error;
        e->tensor.count = 1;
        e->tensor.id = tn_new_id();
    }
    free(middle);
    return e;
}

TN_PRINTF(3, 0)
static tn_status raise_new(tn_status code, const char *op, const char *format, va_list args) {
    error_tensor *e = make_error(code, op, format, args, "");
    if (!e)
        return TN_ERROR_OUT_OF_MEMORY;
    e->error.backtrace = e->backtrace = capture_backtrace();
    code = tn_raise(&e->tensor);
    tn_release(e);
    return code;
}

tn_status tn_fail(tn_status code, const char *op, const char *format, ...) {
    va_list args;
    va_start(args, format);
    code = raise_new(code, op, format, args);
    va_end(args);
    return code;
}

tn_tensor *tn_error_tensor(tn_status code, const char *op, const char *format, ...) {
    va_list args;
    va_start(args, format);
    raise_new(code, op, format, args);
    va_end(args);
    return tn_failure();
}

tn_status tn_fail_foreign(const char *op, const char *message, void *foreign,
                          void (*release)(void *)) {
    tn_status status = tn_fail(TN_ERROR_FOREIGN, op, "%s", message ? message : "failed");
    if (status == TN_ERROR_FOREIGN) {
        error_tensor *e = (error_tensor *)tn_this_thread.last_error;
        e->error.foreign = foreign;
        e->release_foreign = release;
    } else if (release) {
        release(foreign);
    }
    return status;
}

tn_status tn_fail_system(const char *op, const char *path, int errno_value) {
    char buffer[128];
    tn_status status =
        tn_fail(TN_ERROR_IO, op, "%s: %s", path, strerror_r(errno_value, buffer, sizeof buffer));
    if (status == TN_ERROR_IO)
        ((error_tensor *)tn_this_thread.last_error)->error.system_code = errno_value;
    return status;
}

tn_status tn_add_context(const char *format, ...) {
    tn_thread *thread = &tn_this_thread;
    tn_tensor *cause = tn_retain(thread->last_error);
    if (!cause)
        return TN_OK;
    const tn_error *old = cause->error;
    va_list args;
    va_start(args, format);
    error_tensor *e = make_error(old->code, old->op, format, args, old->message + strlen(old->op));
    va_end(args);
    if (!e) {
        tn_status status = tn_raise(cause);
        tn_release(cause);
        return status;
    }
    const char *message = e->error.message;
    e->error = *old;
    e->error.message = message;
    e->cause = cause;
    for (size_t i = 0; i < thread->depth; i++)
        if (tn_scope_at(thread, i)->error == cause)
            tn_assign(&tn_scope_at(thread, i)->error, &e->tensor);
    tn_assign(&thread->last_error, &e->tensor);
    tn_release(e);
    return old->code;
}

tn_tensor *tn_failure(void) {
    tn_thread *thread = &tn_this_thread;
    if (!thread->last_error)
        tn_fail(TN_ERROR_BAD_ARGUMENT, "failure", "no error has been raised");
    tn_tensor *error = thread->last_error;
    tn_raise(error);
    /* No count of releases can free `no_memory`, so it needs no place in the scope. */
    return tn_give(tn_retain(error)) ? error : &no_memory;
}

tn_status tn_check_pointer(const char *op, const char *name, const void *pointer) {
    return pointer ? TN_OK : tn_fail(TN_ERROR_NULL_ARGUMENT, op, "%s is NULL", name);
}

tn_status tn_check_tensors(const char *op, tn_tensors tensors) {
    if (tensors.count < 0)
        return tn_fail(TN_ERROR_BAD_ARGUMENT, op, "a list cannot have %d tensors", tensors.count);
    if (tensors.count > 0)
        TN_TRY(tn_check_pointer(op, "the list of tensors", tensors.values));
    for (int i = 0; i < tensors.count; i++) {
        if (!tensors.values[i])
            return tn_fail(TN_ERROR_NULL_ARGUMENT, op, "tensor argument %d is NULL", i);
        if (tensors.values[i]->error)
            return tn_raise(tensors.values[i]);
    }
    return TN_OK;
}

const tn_error *tn_error_of(const tn_tensor *t) {
    static const tn_error null_error = {.code = TN_ERROR_NULL_ARGUMENT,
                                        .op = "error_of",
                                        .message = "error_of: the tensor is NULL"};
    return t ? t->error : &null_error;
}

tn_status tn_status_of(const tn_tensor *t) {
    const tn_error *error = tn_error_of(t);
    return error ? error->code : TN_OK;
}

const tn_error *tn_last_error(void) {
    return tn_this_thread.last_error ? tn_this_thread.last_error->error : NULL;
}

tn_status tn_pending_error(void) {
    tn_thread *thread = &tn_this_thread;
    for (size_t i = 0; i < thread->depth; i++)
        if (tn_scope_at(thread, i)->error)
            return tn_scope_at(thread, i)->error->error->code;
    return TN_OK;
}

tn_status tn_check_no_pending_error(const char *op) {
    tn_status pending = tn_pending_error();
    if (!pending)
        return TN_OK;
    return tn_fail(pending, op,
                   "refused while an earlier error (%s) is pending; tn_scope_end returns that one, "
                   "and tn_clear_error drops it",
                   tn_status_name(pending));
}

void tn_clear_error(void) {
    tn_thread *thread = &tn_this_thread;
    if (thread->depth)
        tn_assign(&tn_innermost_scope(thread)->error, NULL);
    tn_assign(&thread->last_error, NULL);
}

const char *tn_status_name(tn_status code) {
    static const char *const names[] = {
        [TN_OK] = "ok",
        [TN_ERROR_DTYPE_MISMATCH] = "dtype mismatch",
        [TN_ERROR_UNEXPECTED_DTYPE] = "unexpected dtype",
        [TN_ERROR_UNSUPPORTED_DTYPE] = "unsupported dtype",
        [TN_ERROR_OVERFLOW] = "overflow",
        [TN_ERROR_NULL_ARGUMENT] = "null argument",
        [TN_ERROR_AXIS_OUT_OF_RANGE] = "axis out of range",
        [TN_ERROR_REPEATED_AXIS] = "repeated axis",
        [TN_ERROR_ONE_AXIS_ONLY] = "one axis only",
        [TN_ERROR_WRONG_RANK] = "wrong rank",
        [TN_ERROR_SHAPE_MISMATCH] = "shape mismatch",
        [TN_ERROR_BUFFER_SIZE] = "buffer size",
        [TN_ERROR_BAD_RESHAPE] = "bad reshape",
        [TN_ERROR_BROADCAST] = "broadcast",
        [TN_ERROR_UNEVEN_SPLIT] = "uneven split",
        [TN_ERROR_BAD_ARGUMENT] = "bad argument",
        [TN_ERROR_INDEX_OUT_OF_RANGE] = "index out of range",
        [TN_ERROR_EMPTY_INPUT] = "empty input",
        [TN_ERROR_TOO_FEW_TENSORS] = "too few tensors",
        [TN_ERROR_NOT_A_SCALAR] = "not a scalar",
        [TN_ERROR_NOT_CONTIGUOUS] = "not contiguous",
        [TN_ERROR_META_TENSOR] = "meta tensor",
        [TN_ERROR_NO_DERIVATIVE] = "no derivative",
        [TN_ERROR_CANNOT_SET_VARIABLE] = "cannot set variable",
        [TN_ERROR_DEVICE_MISMATCH] = "device mismatch",
        [TN_ERROR_NO_COMPATIBLE_DEVICE] = "no compatible device",
        [TN_ERROR_BACKEND_MISSING] = "back end missing",
        [TN_ERROR_BACKEND_FAILURE] = "back end failure",
        [TN_ERROR_BAD_MATRIX] = "bad matrix",
        [TN_ERROR_NAME_NOT_FOUND] = "name not found",
        [TN_ERROR_FILE_FORMAT] = "file format",
        [TN_ERROR_IO] = "I/O",
        [TN_ERROR_OUT_OF_MEMORY] = "out of memory",
        [TN_ERROR_USER] = "user",
        [TN_ERROR_FOREIGN] = "foreign",
    };
    return (unsigned)code < sizeof names / sizeof *names ? names[code] : "unknown";
}

tn_text tn_ints_text(tn_ints values) {
    tn_text result = {"["};
    size_t used = 1;
    for (int i = 0; values.values && i < values.count; i++) {
        if (used > sizeof result.text - 32) {
            used += (size_t)snprintf(result.text + used, sizeof result.text - used, ", ...");
            break;
        }
        used += (size_t)snprintf(result.text + used, sizeof result.text - used, "%s%" PRId64,
                                 i ? ", " : "", values.values[i]);
    }
    result.text[used] = ']';
    return result;
}
