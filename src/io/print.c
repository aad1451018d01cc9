/* Laying a tensor's elements out as text, in the three styles. */
#include "core/memory.h"
#include "graph/op.h"
#include "graph/place.h"
#include "io/decimal.h"
#include "io/format.h"

#include <errno.h>
#include <locale.h>
#include <string.h>
#include <tenon/autograd.h>
#include <tenon/print.h>

enum { FLUSH_BYTES = 1 << 16 };

typedef struct {
    const tn_print_options *options;
    tn_status status; /* once it is set, nothing more is written */
    FILE *stream;     /* NULL to keep all of the text */
    char *text;
    size_t length, capacity;
    int64_t column;

    /* The tensor whose values are being written. */
    const tn_tensor *tensor;
    bool elided;
    tn_aligned format;
} printer;

/* Text */

static void flush(printer *p) {
    if (!p->status && fwrite(p->text, 1, p->length, p->stream) < p->length)
        p->status = tn_fail_system("print", "the stream", errno);
    p->length = 0;
}

static void put_bytes(printer *p, const char *bytes, size_t count) {
    if (!p->status)
        p->status = tn_reserve(&p->text, &p->capacity, p->length + count + 1, 1);
    if (p->status)
        return;
    memcpy(p->text + p->length, bytes, count);
    p->length += count;
    p->text[p->length] = 0;
    p->column += (int64_t)count;
}

static void put(printer *p, const char *text) {
    put_bytes(p, text, strlen(text));
}

/* Text leaves only just before a word, since the spaces after one may yet be taken back. */
static void put_word(printer *p, const tn_word *word) {
    if (p->stream && p->length > FLUSH_BYTES)
        flush(p);
    put_bytes(p, word->text, (size_t)word->length);
}

/* Ends the line without its last spaces, and starts one under the first entry of `axis`. */
static void break_line(printer *p, int newlines, int axis) {
    while (p->length && p->text[p->length - 1] == ' ')
        p->length--;
    for (int i = 0; i < newlines; i++)
        put(p, "\n");
    for (p->column = 0; p->column <= (int64_t)p->options->indent + axis && !p->status;)
        put(p, " ");
}

/* Values */

/* Returns whether there are values to read, which an empty tensor counts as having. */
static bool open_values(printer *p, tn_tensor *t) {
    p->tensor = t;
    if (t->count && !p->status)
        p->status = tn_check_readable("to_string", t);
    return !p->status;
}

static tn_number value_at(printer *p, int64_t place) {
    tn_number value = {0};
    if (!p->status)
        p->status = tn_read_element(p->tensor, place, &value);
    return value;
}

/* The index that is shown after `index`: the next, or the first beyond the ellipsis. */
static int64_t next_shown(const printer *p, int axis, int64_t index) {
    int64_t size = p->tensor->shape[axis], edge = p->options->edge_items;
    return p->elided && index + 1 == edge && size > 2 * edge ? size - edge : index + 1;
}

/* Rows */

static void note_shown(printer *p, int axis, int64_t place, void (*note)(tn_aligned *, tn_number)) {
    const tn_tensor *t = p->tensor;
    if (axis == t->rank)
        note(&p->format, value_at(p, place));
    else
        for (int64_t i = 0; i < t->shape[axis]; i = next_shown(p, axis, i))
            note_shown(p, axis + 1, place + i * t->strides[axis], note);
}

/* Ends an entry of `axis`, before one that is `width` wide if it is a single word. */
static void separate(printer *p, int axis, int width) {
    const char *separator = p->options->separator;
    put(p, separator);
    int inner_axes = p->tensor->rank - 1 - axis;
    int64_t after = (int64_t)strlen(separator); /* what must fit after the word */
    while (after > 1 && separator[after - 1] == ' ')
        after--;
    if (inner_axes)
        break_line(p, inner_axes, axis);
    else if (p->column + width + (after ? after : 1) + axis > p->options->line_width)
        break_line(p, 1, axis);
}

static void put_rows(printer *p, int axis, int64_t place) {
    const tn_tensor *t = p->tensor;
    put(p, "[");
    for (int64_t i = 0, last = -1; i < t->shape[axis] && !p->status;
         last = i, i = next_shown(p, axis, i)) {
        if (i > last + 1) {
            separate(p, axis, 3);
            put(p, "...");
        }
        int64_t entry = place + i * t->strides[axis];
        tn_word word;
        word.length = 0;
        if (axis == t->rank - 1)
            tn_format_aligned(&word, &p->format, value_at(p, entry));
        if (i)
            separate(p, axis, word.length);
        if (axis == t->rank - 1)
            put_word(p, &word);
        else
            put_rows(p, axis + 1, entry);
    }
    put(p, "]");
}

static void print_rows(printer *p) {
    const tn_tensor *t = p->tensor;
    if (!t->count) {
        put(p, "[]");
        return;
    }
    p->elided = t->count > p->options->threshold;
    p->format = (tn_aligned){.dtype = t->dtype, .precision = p->options->precision};
    note_shown(p, 0, t->offset, tn_aligned_note_range);
    note_shown(p, 0, t->offset, tn_aligned_note_width);
    p->column = p->options->indent;
    put_rows(p, 0, t->offset);
}

/* One line */

static void put_lists(printer *p, int axis, int64_t place) {
    const tn_tensor *t = p->tensor;
    if (axis == t->rank) {
        tn_word word;
        tn_format_fixed(&word, value_at(p, place), t->dtype, p->options->precision);
        put_word(p, &word);
        return;
    }
    put(p, "[");
    for (int64_t i = 0; i < t->shape[axis] && !p->status; i++) {
        put(p, i ? ", " : "");
        put_lists(p, axis + 1, place + i * t->strides[axis]);
    }
    put(p, "]");
}

static void print_values(printer *p, tn_tensor *t) {
    bool rows = p->options->style == TN_PRINT_ROWS;
    if (tn_is_meta(t)) {
        put(p, "...");
    } else if (!open_values(p, t)) {
        return;
    } else if (t->rank == 0) {
        tn_word word;
        tn_format_shortest(&word, value_at(p, t->offset), t->dtype, rows);
        put_word(p, &word);
    } else if (rows) {
        print_rows(p);
    } else {
        put_lists(p, 0, t->offset);
    }
}

/* Whole tensors */

static void print_description(printer *p, tn_tensor *t) {
    put(p, "Tensor(shape=[");
    for (int i = 0; i < t->rank; i++) {
        tn_word word;
        tn_format_shortest(&word, tn_int(t->shape[i]), TN_I64, false);
        put(p, i ? ", " : "");
        put_word(p, &word);
    }
    put(p, "], device=");
    put(p, tn_device_name(tn_device_of(t)));
    put(p, ", dtype=");
    put(p, tn_dtype_name(t->dtype));
    if (p->options->style == TN_PRINT_DEBUG) {
        put(p, ", data=");
        print_values(p, t);
        bool tracked = tn_requires_grad(t);
        put(p, tracked ? ", requires_grad=true, grad=" : ", requires_grad=false");
        if (tracked && tn_grad(t))
            print_values(p, tn_grad(t));
        else if (tracked)
            put(p, "None");
    }
    put(p, ")");
}

static void print_error(printer *p, const tn_error *error) {
    put(p, "Error(");
    put(p, tn_status_name(error->code));
    put(p, ": ");
    put(p, error->message);
    put(p, ")");
}

static tn_status check_options(const tn_print_options *options) {
    TN_TRY(tn_check_pointer("print", "separator", options->separator));
    if ((unsigned)options->style > TN_PRINT_DEBUG)
        return tn_fail(TN_ERROR_BAD_ARGUMENT, "print", "%d is no style", (int)options->style);
    if (options->precision < 0 || options->precision > TN_MAX_PRECISION)
        return tn_fail(TN_ERROR_BAD_ARGUMENT, "print", "precision %d is not from 0 to %d",
                       options->precision, TN_MAX_PRECISION);
    if (options->edge_items < 1 || options->indent < 0)
        return tn_fail(TN_ERROR_BAD_ARGUMENT, "print",
                       "edge_items %d must be at least 1, and indent %d at least 0",
                       options->edge_items, options->indent);
    return TN_OK;
}

static tn_status print(printer *p, tn_tensor *t) {
    TN_TRY(tn_check_pointer("print", "t", t));
    TN_TRY(check_options(p->options));
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain)
        return tn_fail_no_memory();
    locale_t callers = uselocale(plain);
    if (t->error)
        print_error(p, t->error);
    else if (p->options->style == TN_PRINT_DEBUG || tn_is_meta(t))
        print_description(p, t);
    else
        print_values(p, t);
    uselocale(callers);
    freelocale(plain);
    return p->status;
}

tn_status tn_fprint(FILE *stream, tn_tensor *t, const tn_print_options *options) {
    TN_TRY(tn_check_pointer("print", "stream", stream));
    printer p = {.options = options ? options : TN_PRINT(), .stream = stream};
    p.status = print(&p, t);
    put(&p, "\n");
    flush(&p);
    tn_free(p.text);
    return p.status;
}

tn_status tn_print(tn_tensor *t) {
    return tn_fprint(stdout, t, NULL);
}

char *tn_to_string(tn_tensor *t, const tn_print_options *options) {
    printer p = {.options = options ? options : TN_PRINT()};
    if (!print(&p, t))
        return p.text;
    tn_free(p.text);
    return NULL;
}
