/* `tenon diff`, which holds one pair of tensors in memory at a time. */
#include "command.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    const arguments *given;
    const tn_reader *a, *b;
    int differences;
} comparison;

static void begin_difference(comparison *c, const char *name) {
    c->differences++;
    print_text(stdout, name);
    printf(": ");
}

static bool is_tolerant(const comparison *c) {
    return c->given->atol > 0 || c->given->rtol > 0;
}

static double overall(tn_tensor *reduce(tn_tensor *, tn_ints, bool), tn_tensor *x) {
    return tn_item(reduce(x, TN_ALL_AXES, false));
}

static tn_tensor *widened(tn_tensor *x, bool is_complex) {
    return tn_astype(x, is_complex ? TN_C128 : TN_F64);
}

/* What rounding to f64 leaves out of `x`, which is something only for 64-bit integers. */
static tn_tensor *rounding_of(tn_tensor *x) {
    tn_dtype dtype = tn_dtype_of(x);
    if (dtype != TN_I64 && dtype != TN_U64)
        return tn_scalar(0, TN_F64);
    tn_tensor *low = tn_bitwise_and(x, tn_scalar(UINT32_MAX, dtype)), *high = tn_subtract(x, low);
    return tn_add(tn_subtract(widened(high, false), widened(x, false)), widened(low, false));
}

static void compare_values(comparison *c, const char *name, tn_tensor *a, tn_tensor *b) {
    bool is_complex =
        tn_isdtype(tn_dtype_of(a), TN_KIND_COMPLEX) || tn_isdtype(tn_dtype_of(b), TN_KIND_COMPLEX);
    if (tn_is_empty(a) || (tn_dtype_of(a) == tn_dtype_of(b) && tn_array_equal(a, b)))
        return;
    tn_tensor *x = widened(a, is_complex), *y = widened(b, is_complex);
    tn_tensor *rest = widened(tn_subtract(rounding_of(a), rounding_of(b)), is_complex);
    tn_tensor *alike = tn_logical_or(tn_equal(x, y), tn_logical_and(tn_isnan(x), tn_isnan(y)));
    tn_tensor *gap = tn_abs(tn_where(alike, rest, tn_add(tn_subtract(x, y), rest)));
    tn_tensor *equal = tn_equal(gap, tn_scalar(0, TN_F64));
    if (is_tolerant(c)) {
        tn_tensor *allowed = tn_add(tn_scalar(c->given->atol, TN_F64),
                                    tn_multiply(tn_scalar(c->given->rtol, TN_F64), tn_abs(y)));
        equal = tn_logical_or(equal, tn_logical_and(tn_isfinite(gap), tn_less_equal(gap, allowed)));
    }
    double differing = overall(tn_count_nonzero, tn_logical_not(equal));
    if (differing > 0) {
        begin_difference(c, name);
        printf("%.0f of %" PRId64 " values differ, by up to %g\n", differing, tn_count(a),
               overall(tn_max, gap));
    }
}

static bool same_shape(tn_ints a, tn_ints b) {
    return a.count == b.count && !memcmp(a.values, b.values, (size_t)a.count * sizeof *a.values);
}

static tn_status compare_tensors(comparison *c, const tn_tensor_info *a, const tn_tensor_info *b) {
    if (!same_shape(a->shape, b->shape)) {
        begin_difference(c, a->name);
        printf("the shapes are ");
        print_shape(a->shape);
        printf(" and ");
        print_shape(b->shape);
        putchar('\n');
        return TN_OK;
    }
    tn_scope_begin();
    tn_tensor *x = tn_read_tensor(c->a, a->name, TN_LOAD(.dequantize = true));
    tn_tensor *y = tn_read_tensor(c->b, b->name, TN_LOAD(.dequantize = true));
    if (!tn_pending_error() && !is_tolerant(c) && tn_dtype_of(x) != tn_dtype_of(y)) {
        begin_difference(c, a->name);
        printf("the dtypes are %s and %s\n", a->stored, b->stored);
    }
    if (!tn_pending_error())
        compare_values(c, a->name, x, y);
    return tn_scope_end_with_all(NULL, 0);
}

static void note_lone(comparison *c, const char *name, int operand) {
    begin_difference(c, name);
    printf("only in ");
    print_text(stdout, c->given->operands[operand]);
    putchar('\n');
}

/* The values that are not tensors */

/* An empty container counts, since no item would tell of it. */
static bool is_plain(const tn_value *value) {
    return value && tn_value_kind_of(value) != TN_VALUE_TENSOR && !tn_value_count(value);
}

static bool is_sequence(const tn_value *value) {
    return tn_value_kind_of(value) == TN_VALUE_LIST || tn_value_kind_of(value) == TN_VALUE_TUPLE;
}

static bool same_plain(const tn_value *a, const tn_value *b) {
    tn_value_kind kind = tn_value_kind_of(a);
    if (!is_plain(a) || !is_plain(b) || kind != tn_value_kind_of(b))
        return false;
    if (kind >= TN_VALUE_TEXT && kind <= TN_VALUE_LONG) {
        size_t a_bytes, b_bytes;
        const char *x = tn_value_bytes(a, &a_bytes), *y = tn_value_bytes(b, &b_bytes);
        return a_bytes == b_bytes && !memcmp(x, y, a_bytes);
    }
    char *x = tn_value_to_string(a), *y = tn_value_to_string(b);
    bool same = x && y && strcmp(x, y) == 0;
    free(x);
    free(y);
    return same;
}

/* The item of `other` that has the key, or the place, of item `index` of `own`. */
static const tn_value *counterpart(const tn_value *own, int index, const tn_value *other) {
    const tn_value *key = tn_value_key_at(own, index);
    if (!key)
        return tn_value_key_at(other, 0) ? NULL : tn_value_at(other, index);
    if (tn_value_kind_of(key) == TN_VALUE_TEXT)
        return tn_value_find(other, tn_value_bytes(key, NULL));
    for (int i = 0, count = tn_value_count(other); i < count; i++)
        if (same_plain(key, tn_value_key_at(other, (index + i) % count)))
            return tn_value_at(other, (index + i) % count);
    return NULL;
}

/* Reports the plain values under `own` that `other` lacks, and for operand 0 those that differ. */
static void compare_plain(comparison *c, const char *name, const tn_value *own,
                          const tn_value *other, int operand) {
    bool are_sequences = is_sequence(own) && is_sequence(other);
    bool differ = are_sequences ? tn_value_kind_of(own) != tn_value_kind_of(other)
                                : is_plain(own) && !same_plain(own, other);
    if (is_plain(own) && !is_plain(other) && !are_sequences) {
        note_lone(c, name, operand);
    } else if (differ && operand == 0) {
        begin_difference(c, name);
        print_value(own);
        printf(" and ");
        print_value(other);
        putchar('\n');
    }
    char inner[LONGEST_NAME];
    for (int i = 0; i < tn_value_count(own); i++)
        compare_plain(c, item_name(inner, name, own, i), tn_value_at(own, i),
                      counterpart(own, i, other), operand);
}

static bool is_npy(const tn_reader *reader) {
    return strcmp(tn_reader_format(reader), "npy") == 0;
}

static void compare_files(comparison *c) {
    /* The tensor of an npy file has no name to match. */
    if (tn_reader_count(c->a) == 1 && tn_reader_count(c->b) == 1 &&
        (is_npy(c->a) || is_npy(c->b))) {
        compare_tensors(c, tn_reader_at(c->a, 0), tn_reader_at(c->b, 0));
        return;
    }
    const tn_tensor_info *info;
    for (int i = 0; (info = tn_reader_at(c->a, i)); i++)
        if (!tn_reader_find(c->b, info->name))
            note_lone(c, info->name, 0);
        else if (compare_tensors(c, info, tn_reader_find(c->b, info->name)))
            return;
    for (int i = 0; (info = tn_reader_at(c->b, i)); i++)
        if (!tn_reader_find(c->a, info->name))
            note_lone(c, info->name, 1);
}

int run_diff(const arguments *given) {
    comparison c = {given, tn_reader_open(given->operands[0]), tn_reader_open(given->operands[1]),
                    0};
    if (!c.a || !c.b)
        return TROUBLE;
    compare_files(&c);
    compare_plain(&c, "", tn_reader_outline(c.a), tn_reader_outline(c.b), 0);
    compare_plain(&c, "", tn_reader_outline(c.b), tn_reader_outline(c.a), 1);
    return c.differences ? DIFFERENT : SUCCESS;
}
