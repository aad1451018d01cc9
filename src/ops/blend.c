/* The op is linear in the image, and its transpose is the same op with other tables. */
#include "ops/blend.h"

#include "ops/image.h"

enum { X, ROWS, COLUMNS, ROWS_BACK, COLUMNS_BACK, INPUT_COUNT };

static const tn_op blend_op;

static tn_tensor *apply(const char *name, tn_tensor *x, tn_tensor *const *in, bool back) {
    int there = back ? ROWS_BACK : ROWS, here = back ? ROWS : ROWS_BACK;
    return tn_apply(
        TN_PLAIN_CALL(&blend_op, name, x, in[there], in[there + 1], in[here], in[here + 1]));
}

static tn_status infer(const tn_call *call, tn_tensor **outputs) {
    tn_tensor *const *in = call->inputs.values;
    int64_t order[4];
    tn_channels_last(4, order);
    outputs[0] = tn_tensor_new(
        call->name,
        TN_SHAPE(in[X]->shape[0], in[X]->shape[1], in[ROWS]->shape[0], in[COLUMNS]->shape[0]),
        in[X]->dtype, order);
    return outputs[0] ? TN_OK : tn_last_error()->code;
}

static tn_status run(const tn_call *call, tn_tensor *const *outputs) {
    static const tn_pool_params params = {.mode = TN_POOL_BLEND};
    return tn_run(&(tn_launch){TN_PRIMITIVE_POOL,
                               call->name,
                               &params,
                               sizeof params,
                               {call->inputs.values, ROWS_BACK},
                               {outputs, 1}});
}

static unsigned saves(const tn_call *call, const bool *wanted) {
    (void)call, (void)wanted;
    return TN_SAVE_INPUT(INPUT_COUNT) - TN_SAVE_INPUT(ROWS);
}

static void vjp(const tn_rule *rule, tn_tensor **grads) {
    grads[X] = apply(rule->call->name, rule->seeds[0], rule->inputs, true);
}

static void jvp(const tn_rule *rule, tn_tensor **tangents) {
    tangents[0] = apply(rule->call->name, rule->seeds[X], rule->inputs, false);
}

static void batch(const tn_call *call, const bool *batched, int64_t size, tn_tensor **outputs) {
    (void)batched;
    tn_tensor *const *in = call->inputs.values;
    tn_tensor *y = apply(call->name, tn_merge_batch(in[X], 0), in, false);
    outputs[0] = tn_split_batch(y, 0, size, in[X]->shape[1]);
}

static const tn_op blend_op = {
    .infer = infer, .run = run, .saves = saves, .vjp = vjp, .jvp = jvp, .batch = batch};

/* A table as the primitive reads it, with `size` entries. Going `back`, those are the old ones. */
static tn_tensor *pairs_of(const tn_tap_table *t, int64_t size, bool back) {
    int64_t *counts = tn_scope_alloc((size_t)size, sizeof *counts), most = 1;
    for (int64_t k = 0; counts && k < t->taps * t->length; k++) {
        int64_t *count = &counts[back ? t->indices[k] : k % t->length];
        if (t->weights[k] != 0 && ++*count > most)
            most = *count;
    }
    double *pairs = counts ? tn_scope_alloc((size_t)size, 2 * (size_t)most * sizeof *pairs) : NULL;
    if (!pairs)
        return tn_failure();
    for (int64_t k = t->taps * t->length - 1; k >= 0; k--) {
        int64_t ends[] = {k % t->length, t->indices[k]};
        if (t->weights[k] == 0)
            continue;
        double *pair = pairs + 2 * (ends[back] * most + --counts[ends[back]]);
        pair[0] = (double)ends[!back], pair[1] = t->weights[k];
    }
    return tn_from_data(pairs, 2 * (size_t)(size * most) * sizeof *pairs, TN_SHAPE(size, 2 * most),
                        TN_F64);
}

tn_tensor *tn_blend(const char *op, tn_tensor *x, const tn_tap_table tables[2]) {
    TN_REQUIRE(op, x);
    tn_use_device(TN_CPU);
    tn_tensor *in[INPUT_COUNT] = {x};
    for (int i = 0; i < 2; i++) {
        in[ROWS + i] = pairs_of(&tables[i], tables[i].length, false);
        in[ROWS_BACK + i] = pairs_of(&tables[i], x->shape[2 + i], true);
    }
    return apply(op, x, in, false);
}
