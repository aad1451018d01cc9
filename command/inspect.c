/* `tenon info` and `tenon show`, and the printing that the subcommands share. */
#include "command.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { WIDEST_NAME = 64, LONGEST_VALUE = 100 };

int print_text(FILE *stream, const char *text) {
    int width = 0;
    for (const unsigned char *c = (const unsigned char *)text; *c; c++) {
        bool is_control = *c < ' ' || *c == 0x7f || (*c == 0xc2 && c[1] >= 0x80 && c[1] < 0xa0);
        c += is_control && *c == 0xc2;
        if (is_control)
            width += *c == '\n' ? fprintf(stream, "\\n") : fprintf(stream, "\\x%02x", *c);
        else
            width += (fputc(*c, stream) & 0xc0) != 0x80;
    }
    return width;
}

void report_error(void) {
    (void)fflush(stdout);
    (void)fputs("tenon: ", stderr);
    print_text(stderr, tn_last_error()->message);
    (void)fputc('\n', stderr);
}

void print_shape(tn_ints shape) {
    putchar('[');
    for (int i = 0; i < shape.count; i++)
        printf("%s%" PRId64, i ? ", " : "", shape.values[i]);
    putchar(']');
}

const char *item_name(char name[LONGEST_NAME], const char *parent, const tn_value *container,
                      int index) {
    const tn_value *key = tn_value_key_at(container, index);
    char *text = key ? tn_value_to_string(key) : NULL, number[16];
    (void)snprintf(number, sizeof number, "%d", index);
    (void)snprintf(name, LONGEST_NAME, "%.700s%s%.300s", parent, *parent ? "." : "",
                   text ? text : number);
    free(text);
    return name;
}

static bool has_tensors(const tn_value *value) {
    for (int i = 0; i < tn_value_count(value); i++)
        if (has_tensors(tn_value_at(value, i)))
            return true;
    return tn_value_kind_of(value) == TN_VALUE_TENSOR;
}

void print_value(const tn_value *value) {
    char *text = tn_value_to_string(value);
    if (!text)
        return;
    size_t end = strlen(text) > LONGEST_VALUE ? LONGEST_VALUE : strlen(text);
    while (end && (text[end] & 0xc0) == 0x80)
        end--;
    const char *rest = text[end] ? "..." : "";
    text[end] = 0;
    print_text(stdout, text);
    printf("%s", rest);
    free(text);
}

static void print_entry(const char *name, const tn_value *value) {
    printf("  ");
    print_text(stdout, name);
    printf(": ");
    print_value(value);
    putchar('\n');
}

/* What a checkpoint holds besides tensors. A long list of such values gets one line. */
static void print_plain_values(const char *name, const tn_value *value) {
    bool is_long_list = tn_value_count(value) > 8 && !tn_value_key_at(value, 0);
    if (!has_tensors(value) && (is_long_list || !tn_value_count(value))) {
        print_entry(*name ? name : "value", value);
        return;
    }
    char inner[LONGEST_NAME];
    for (int i = 0; i < tn_value_count(value); i++)
        print_plain_values(item_name(inner, name, value, i), tn_value_at(value, i));
}

static void list_tensors(const char *path, const tn_reader *reader) {
    int count = tn_reader_count(reader), width = 0;
    double values = 0;
    for (int i = 0; i < count; i++) {
        const tn_tensor_info *info = tn_reader_at(reader, i);
        double product = 1;
        for (int axis = 0; axis < info->shape.count; axis++)
            product *= (double)info->shape.values[axis];
        values += product;
        int length = (int)strnlen(info->name, WIDEST_NAME);
        width = length > width ? length : width;
    }
    print_text(stdout, path);
    printf(": %s, %d tensor%s, %.0f values\n", tn_reader_format(reader), count,
           count == 1 ? "" : "s", values);
    for (int i = 0; i < count; i++) {
        const tn_tensor_info *info = tn_reader_at(reader, i);
        printf("  ");
        int used = print_text(stdout, info->name);
        printf("%*s  ", used < width ? width - used : 0, "");
        used = print_text(stdout, info->stored);
        printf("%*s  ", used < 4 ? 4 - used : 0, "");
        print_shape(info->shape);
        puts(info->supported ? "" : "  (cannot be read)");
    }
}

static void describe_file(const char *path) {
    const tn_reader *reader = tn_reader_open(path);
    if (!reader)
        return;
    list_tensors(path, reader);
    const tn_value *outline = tn_reader_outline(reader), *metadata = tn_reader_metadata(reader);
    if (outline && tn_value_kind_of(outline) != TN_VALUE_TENSOR) {
        puts("other values:");
        print_plain_values("", outline);
    }
    if (tn_value_count(metadata))
        puts("metadata:");
    for (int i = 0; i < tn_value_count(metadata); i++)
        print_entry(tn_value_bytes(tn_value_key_at(metadata, i), NULL), tn_value_at(metadata, i));
}

/* A file or a tensor that fails is reported, and the others still print. */
static int end_part(int code) {
    if (tn_scope_end() == TN_OK)
        return code;
    report_error();
    return TROUBLE;
}

int run_info(const arguments *given) {
    int code = SUCCESS;
    for (int i = 0; i < given->count; i++) {
        tn_scope_begin();
        describe_file(given->operands[i]);
        code = end_part(code);
    }
    return code;
}

static void show_tensor(const tn_reader *reader, const char *name, bool all) {
    tn_tensor *t = tn_read_tensor(reader, name, TN_LOAD(.dequantize = true));
    if (tn_status_of(t))
        return;
    print_text(stdout, name);
    printf(": %s ", tn_reader_find(reader, name)->stored);
    print_shape(tn_shape(t));
    putchar('\n');
    tn_fprint(stdout, t, all ? TN_PRINT(.threshold = INT64_MAX) : NULL);
}

int run_show(const arguments *given) {
    const tn_reader *reader = tn_reader_open(given->operands[0]);
    int named = given->count - 1, code = SUCCESS;
    for (int i = 0; reader && i < (named ? named : tn_reader_count(reader)); i++) {
        tn_scope_begin();
        show_tensor(reader, named ? given->operands[i + 1] : tn_reader_at(reader, i)->name,
                    given->all);
        code = end_part(code);
    }
    return code;
}
