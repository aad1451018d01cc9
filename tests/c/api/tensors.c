/* Tensors as arguments. */
#include "api.h"
#include "layouts.h"

#include "core/tensor.h"

#include <string.h>

enum { MAX_ELEMENTS = 30000 };

/* What a hint may name before a colon. */
typedef enum { VALUES, INDEX, MASK, POSITIVE, DEFINITE, LEAF, BYTES, WORDS, EXTREME } contents;

static contents read_contents(const char **hint) {
    static const char *const names[] = {
        "values:", "index:", "mask:", "positive:", "definite:", "leaf:", "bytes:", "words:"};
    *hint += strspn(*hint, " ");
    for (contents kind = VALUES; kind < EXTREME; kind++)
        if (strncmp(*hint, names[kind], strlen(names[kind])) == 0) {
            *hint += strlen(names[kind]);
            return kind;
        }
    return VALUES;
}

static tn_dtype dtype_for(contents kind) {
    if (kind == INDEX)
        return one_in(2) ? TN_I64 : TN_I8 + below(8);
    return kind == MASK ? TN_BOOL : kind == BYTES ? TN_U8 : kind == WORDS ? TN_U64 : theme.dtype;
}

static void set_extreme(char *element, tn_dtype dtype) {
    size_t bytes = tn_dtype_size(dtype);
    if (tn_isdtype(dtype, TN_KIND_INEXACT)) {
        double value = ONE_OF(double, NAN, INFINITY, -INFINITY, -0.0, 3e38, 1e308, 1e-320, -1);
        assert_ok(tn_store_number("test", element, dtype, tn_float(value)));
    } else if (dtype != TN_BOOL) {
        int lowest = one_in(2); /* of a signed type; or else its highest, or -1 */
        memset(element, lowest ? 0 : 0xff, bytes);
        element[bytes - 1] = (char)(lowest ? 0x80 : ONE_OF(int, 0x7f, 0xff));
    }
}

static double draw_element(const tn_tensor *t, int64_t index, contents kind) {
    if (kind == INDEX)
        return one_in(t->count > 3 ? (int)t->count : 3);
    if (!tn_isdtype(t->dtype, TN_KIND_INEXACT))
        return below(t->dtype == TN_BOOL ? 2 : kind == BYTES ? 60 : 4);
    double value = below(2000) / 1000.0 - 0.9995;
    if (kind != DEFINITE || t->rank < 2)
        return kind == POSITIVE ? fabs(value) : value;
    int64_t columns = t->shape[t->rank - 1], row = index / columns % t->shape[t->rank - 2];
    return value + (row == index % columns ? 2.0 * (double)columns : 0);
}

static tn_tensor *filled(tn_ints shape, tn_dtype dtype, contents kind) {
    tn_tensor *t = tn_empty(shape, dtype);
    bool is_complex = tn_isdtype(dtype, TN_KIND_COMPLEX);
    for (int64_t i = 0; !t->error && i < t->count; i++) {
        char *element = tn_address(t) + i * tn_itemsize(dtype);
        double real = draw_element(t, i, kind), imag = is_complex ? below(9) / 8.0 - 0.5 : 0;
        assert_ok(tn_store_number("test", element, dtype, tn_complex_number(real, imag)));
        /* An index of 2^31 would ask for gigabytes of counts or repeats. */
        if (kind == EXTREME && dtype != TN_I32 && dtype != TN_U32 && one_in(3))
            set_extreme(element, dtype);
    }
    return t;
}

static tn_tensor *in_any_layout(tn_tensor *t) {
    int layout = below(2 * LAYOUTS);
    if (layout == LAYOUTS && t->rank && t->count && theme.wildness)
        t = tn_broadcast_to(tn_narrow(t, below(t->rank), 0, 1), tn_shape(t));
    else if (layout < LAYOUTS && t->rank >= 2 && t->rank < TN_MAX_RANK)
        t = in_layout(t, layout);
    return t;
}

/* A wild shape of other sizes, which may be too many to have memory. */
static int change_shape(int64_t *sizes, int rank, bool bounded) {
    int change = below(bounded ? 4 : 7);
    if (change == 0) {
        int more = ONE_OF(int, 1, 2, TN_MAX_RANK - 1 - rank, TN_MAX_RANK - rank);
        memmove(sizes + more, sizes, sizeof *sizes * rank);
        for (int i = 0; i < more; i++)
            sizes[i] = 1;
        return rank + more;
    }
    if (change == 1 || !rank)
        return below(rank + 1);
    int axis = below(rank);
    sizes[axis] = change == 2 ? below(6) : change == 6 ? sizes[axis] : 0;
    axis = below(rank);
    if (change > 3)
        sizes[axis] = ONE_OF(int64_t, INT64_MAX, INT64_MAX / 2 + 1, (int64_t)1 << 55);
    return rank;
}

static tn_tensor *make_tensor(const char *hint, int fault, bool bounded) {
    contents kind = read_contents(&hint);
    int64_t sizes[TN_MAX_RANK];
    int rank = read_sizes(hint, sizes);
    rank = fault >= 0 && fault < 4 ? change_shape(sizes, rank, bounded) : rank;
    tn_dtype dtype = fault == 4 || fault == 5 ? (tn_dtype)below(TN_DTYPE_COUNT) : dtype_for(kind);
    tn_tensor *t = tn_empty_on(TN_META, (tn_ints){sizes, rank}, dtype, TN_ROW_MAJOR);
    if (!t->error && fault != 6 && t->count <= MAX_ELEMENTS)
        t = in_any_layout(filled(tn_shape(t), dtype, fault == 7 || fault == 8 ? EXTREME : kind));
    if (t->error || !tn_isdtype(dtype, TN_KIND_INEXACT))
        return t;
    if (kind == LEAF || one_in(3))
        tn_set_requires_grad(t = tn_detach(t), true);
    if (kind == LEAF && !one_in(4))
        tn_set_grad(t, tn_ones_like(t));
    if (fault == 9)
        tn_set_tangent(t, tn_ones_like(t));
    return fault == 10 || (kind != LEAF && one_in(8)) ? tn_positive(t) : t;
}

tn_tensor *tensor_like(const char *hint) {
    return make_tensor(hint, -1, true);
}

static tn_tensor *read_only(void) {
    static const float values[] = {1, 2, 3, 4};
    return tn_wrap((void *)values, TN_SHAPE(2, 2), TN_F32, TN_WRAP(.read_only = true));
}

static void draw_tensor(tn_tensor **place, const char *name, const char *hint) {
    int fault = is_wild() ? below(15) : -1;
    tn_tensor *t = theme.wildness && one_in(5) ? recall("tn_tensor") : NULL;
    if (t)
        tell(" earlier");
    else if (fault == 11)
        t = tn_error_tensor(TN_ERROR_USER, "test", "an argument");
    else if (fault == 12)
        t = read_only();
    else if (fault != 13 && (*hint != '_' || fault >= 0))
        t = make_tensor(*hint == '_' ? "*" : hint, fault, is_bounded(name));
    *place = t;
    if (tn_status_of(t)) {
        tell(" %s=%s", name, t ? "error" : "NULL");
        return;
    }
    tell(" %s=%s%s", name, tn_dtype_name(t->dtype), TN_SHAPE_TEXT(t));
    tell("/%s%s%s%s", tn_ints_text(tn_strides(t)).text, tn_is_meta(t) ? "meta" : "",
         tn_requires_grad(t) ? "tracked" : "", fault == 7 || fault == 8 ? "extreme" : "");
    add_input(place);
    if (theme.wildness)
        remember(t, "tn_tensor");
}

void any_tensor_in(tn_tensor **place, const char *name) {
    const char *hint = hint_for(name);
    draw_tensor(place, name, hint ? hint : one_in(5) ? "~" : "*");
}

tn_tensors any_tensors(const char *name) {
    const char *hint = hint_for(name) ? hint_for(name) : one_in(2) ? "*" : "*,*";
    int count = *hint != '_', fault = is_wild() ? below(10) : -1;
    for (const char *c = hint; *c && *c != '|'; c++)
        count += *c == ',';
    if (fault >= 0 && fault < 3)
        count = ONE_OF(int, -1, 0, 1, count - 1, count + 1, count + 1, 70);
    tell(" %s=%d%s", name, count, fault == 3 ? ":NULL" : "");
    if (count <= 0 || fault == 3)
        return (tn_tensors){NULL, count};
    tn_tensor **values = room(sizeof(tn_tensor *) * count);
    for (int i = 0; i < count; i++) {
        if (i < 12)
            draw_tensor(&values[i], name, hint);
        else
            values[i] = values[i % 12];
        size_t length = strcspn(hint, ",|");
        hint += hint[length] == ',' ? length + 1 : 0;
    }
    return (tn_tensors){values, count};
}

tn_tensor **any_tensor_pp(const char *name) {
    tn_tensor **places = any_place(name, sizeof(tn_tensor *) * MAX_RESULTS);
    if (places)
        add_outputs(places, MAX_RESULTS);
    return places;
}

tn_index_items any_index_items(const char *name) {
    int count = is_wild() ? ONE_OF(int, -1, 5, 70, 200) : below(theme.rank + 2);
    tn_index_item *items = count > 0 ? any_place(name, sizeof *items * count) : NULL;
    for (int i = 0; items && i < count; i++) {
        if (i >= 5) {
            items[i] = items[4];
            continue;
        }
        items[i].kind = (tn_item_kind)any_enum("kind", TN_ITEM_TENSOR + 1);
        items[i].start = any_int64("start");
        items[i].stop = any_int64("stop");
        items[i].step = any_int64("step");
        if (items[i].kind == TN_ITEM_TENSOR)
            draw_tensor(&items[i].tensor, "tensor", one_in(3) ? "mask: z" : "index: a");
    }
    tell(" count=%d", count);
    return (tn_index_items){items, count};
}

tn_rnn_state *any_rnn_state_p(const char *name) {
    tn_rnn_state *state = any_place(name, sizeof *state);
    if (state) {
        any_tensor_in(&state->hidden, "hidden");
        any_tensor_in(&state->cell, "cell");
    }
    return state;
}
