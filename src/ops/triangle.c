/* The lower and upper triangles of matrices. */
#include "kernel/emit.h"
#include "ops/program.h"
#include "ops/rules.h"

#include <string.h>

enum { FEW_ELEMENTS = 4096, SHORT_SIDE = 64 }; /* too few to repay more than one launch */

typedef struct {
    int64_t k;     /* the last diagonal that is kept, from -rows to columns */
    int64_t upper; /* whether those above it are kept too, or those below */
} triangle_attrs;

static tn_tensor *triangle(const char *op, tn_tensor *x, int64_t k, bool upper);

static int64_t clamp(int64_t place, int64_t size) {
    return place < 0 ? 0 : place > size ? size : place;
}

/* Whether a matrix's memory runs down its columns. */
static bool is_by_columns(const tn_tensor *x) {
    int64_t order[TN_MAX_RANK];
    tn_stride_order(tn_shape_of(x), x->strides, order);
    int place = x->rank - 1;
    while (order[place] < x->rank - 2)
        place--;
    return order[place] == x->rank - 2;
}

/* Whether each element of a matrix like those of `x` is kept. That is the same along a diagonal, so
 * it is a view of a vector with an entry for each, which runs the way that the memory of `x` does.
 * Needs a scope. */
static tn_tensor *make_mask(const tn_tensor *x, triangle_attrs attrs) {
    int64_t rows = x->shape[x->rank - 2], columns = x->shape[x->rank - 1];
    bool turned = is_by_columns(x);
    tn_use_device(tn_device_of(x));
    int64_t diagonals = rows + columns - 1;
    int64_t count = clamp(attrs.upper ? columns - attrs.k : rows + attrs.k, diagonals);
    int64_t before = attrs.upper == turned ? 0 : diagonals - count;
    tn_tensor *kept = tn_pad(tn_ones(TN_SHAPE(count), TN_BOOL),
                             TN_SHAPE(before, diagonals - count - before), NULL);
    tn_tensor *lines =
        tn_flip(tn_sliding_window_view(kept, 0, turned ? rows : columns, 1), TN_AXES(0));
    return turned ? tn_matrix_transpose(lines) : lines;
}

/* Some rows (`back` is 2) or columns (1) of the matrices. */
typedef struct {
    int back;
    int64_t begin, end;
} band;

static tn_tensor *band_of(const tn_tensor *t, band b) {
    int64_t shape[TN_MAX_RANK];
    memcpy(shape, t->shape, (size_t)t->rank * sizeof *shape);
    shape[t->rank - b.back] = b.end - b.begin;
    return tn_tensor_view(t, (tn_ints){shape, t->rank}, t->strides,
                          t->offset + b.begin * t->strides[t->rank - b.back]);
}

static tn_status select_kept(const char *op, tn_tensor *result, tn_tensor *x, tn_tensor *mask) {
    tn_program code, *program = &code;
    tn_program_begin(program, x->dtype);
    tn_register kept = tn_emit_load(program, 1, TN_BOOL),
                value = tn_emit_load(program, 0, x->dtype);
    tn_emit_store(program, WHERE(kept, value, K(0)));
    return tn_run_program(op, program, TN_TENSORS(x, mask), &result);
}

typedef enum { DROPPED, KEPT, MIXED } band_kind;

static tn_status fill_band(const tn_call *call, tn_tensor *whole, band b, band_kind kind) {
    if (b.begin == b.end)
        return TN_OK;
    tn_tensor *result = band_of(whole, b), *x = band_of(call->inputs.values[0], b),
              *mask = band_of(call->inputs.values[1], b);
    tn_status status = !result || !x || !mask ? tn_raised()
                       : kind == DROPPED      ? tn_run_zero(call->name, result)
                       : kind == KEPT         ? tn_run_copy(call->name, result, x)
                                              : select_kept(call->name, result, x, mask);
    tn_release(result);
    tn_release(x);
    tn_release(mask);
    return status;
}

/* Where the diagonal crosses only a few of the rows or columns, the others need no mask. */
static tn_status run(const tn_call *call, tn_tensor *const *outputs) {
    const triangle_attrs *attrs = call->attrs;
    tn_tensor *x = call->inputs.values[0];
    int64_t rows = x->shape[x->rank - 2], columns = x->shape[x->rank - 1];
    bool wide = columns > rows;
    int64_t length = wide ? columns : rows, first = wide ? attrs->k : -attrs->k;
    band mixed = {wide ? 1 : 2, clamp(first, length),
                  clamp(first + (wide ? rows : columns), length)};
    if (x->count <= FEW_ELEMENTS || length <= SHORT_SIDE || mixed.end - mixed.begin > length / 2)
        return select_kept(call->name, *outputs, x, call->inputs.values[1]);
    bool keeps_start = wide != attrs->upper;
    TN_TRY(fill_band(call, *outputs, (band){mixed.back, 0, mixed.begin},
                     keeps_start ? KEPT : DROPPED));
    TN_TRY(fill_band(call, *outputs, mixed, MIXED));
    return fill_band(call, *outputs, (band){mixed.back, mixed.end, length},
                     keeps_start ? DROPPED : KEPT);
}

/* The op is linear, and its own transpose. */
static void derive(const tn_rule *rule, tn_tensor **results) {
    const triangle_attrs *attrs = rule->call->attrs;
    results[0] = triangle(rule->call->name, rule->seeds[0], attrs->k, attrs->upper);
}

static void batch(const tn_call *call, const bool *batched, int64_t size, tn_tensor **outputs) {
    (void)batched, (void)size;
    *outputs = tn_apply(call);
}

static const tn_op triangle_op = {
    .infer = tn_infer_alike, .run = run, .vjp = derive, .jvp = derive, .batch = batch};

static tn_tensor *triangle(const char *op, tn_tensor *x, int64_t k, bool upper) {
    TN_REQUIRE(op, x);
    if (x->rank < 2)
        return tn_error_tensor(TN_ERROR_WRONG_RANK, op, "shape %s needs two axes or more",
                               TN_SHAPE_TEXT(x));
    if (x->count == 0)
        return tn_copy(x);
    int64_t rows = x->shape[x->rank - 2], columns = x->shape[x->rank - 1];
    triangle_attrs attrs = {k < -rows ? -rows : k > columns ? columns : k, upper};
    tn_scope_begin();
    tn_tensor *mask = make_mask(x, attrs);
    return tn_scope_end_with(tn_apply(TN_CALL(&triangle_op, op, &attrs, x, mask)));
}

tn_tensor *tn_tril(tn_tensor *x, int64_t k) {
    return triangle("tril", x, k, false);
}

tn_tensor *tn_triu(tn_tensor *x, int64_t k) {
    return triangle("triu", x, k, true);
}
