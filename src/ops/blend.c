/* The op is linear in the image, and its transpose is the same op with its tables read backwards.
 */
#include "ops/blend.h"

#include "ops/image.h"

#include <string.h>

/* The input is [batch, height, width, channels]. */
typedef struct {
    tn_resizing axes[2];
    int64_t back; /* from the new sizes to the old ones */
} blend_attrs;

static tn_status infer(const tn_call *call, tn_tensor **outputs) {
    const blend_attrs *attrs = call->attrs;
    const tn_tensor *x = call->inputs.values[0];
    int64_t shape[] = {x->shape[0], 0, 0, x->shape[3]};
    for (int i = 0; i < 2; i++)
        shape[1 + i] = attrs->back ? attrs->axes[i].from : attrs->axes[i].to;
    outputs[0] = tn_tensor_new(call->name, (tn_ints){shape, 4}, x->dtype, NULL);
    return outputs[0] ? TN_OK : tn_raised();
}

/* Counts the taps of each of the result's entries, and returns the most. */
static int64_t count_pairs(const tn_taps *t, bool back, int64_t *counts) {
    int64_t most = 1;
    for (int64_t tap = 0, k = 0; tap < t->taps; tap++)
        for (int64_t i = 0; i < t->length; i++, k++) {
            int64_t *count = &counts[back ? t->indices[k] : i];
            if (t->weights[k] != 0 && ++*count > most)
                most = *count;
        }
    return most;
}

/* An axis's table as the primitive reads it. Needs a scope. */
static tn_tensor *pairs_of(const char *op, const tn_resizing *r, bool back) {
    tn_taps t;
    int64_t size = back ? r->from : r->to;
    int64_t *counts = tn_make_taps(op, r, &t) ? NULL : tn_scope_alloc((size_t)size, sizeof *counts);
    if (!counts)
        return tn_failure();
    int64_t most = count_pairs(&t, back, counts);
    tn_tensor *table = tn_result(tn_tensor_alloc(op, TN_SHAPE(size, 2 * most), TN_F64, NULL));
    if (table->error)
        return table;
    double *pairs = memset(tn_address(table), 0, (size_t)table->count * sizeof *pairs);
    for (int64_t tap = t.taps - 1, k = t.taps * t.length - 1; tap >= 0; tap--)
        for (int64_t i = t.length - 1; i >= 0; i--, k--) {
            int64_t ends[] = {i, t.indices[k]};
            if (t.weights[k] == 0)
                continue;
            double *pair = pairs + 2 * (ends[back] * most + --counts[ends[back]]);
            pair[0] = (double)ends[!back], pair[1] = t.weights[k];
        }
    return table;
}

static tn_status run(const tn_call *call, tn_tensor *const *outputs) {
    static const tn_pool_params params = {.mode = TN_POOL_BLEND};
    const blend_attrs *attrs = call->attrs;
    tn_scope_begin();
    tn_tensor *rows = pairs_of(call->name, &attrs->axes[0], attrs->back);
    tn_tensor *columns = pairs_of(call->name, &attrs->axes[1], attrs->back);
    if (!rows->error && !columns->error)
        tn_run(&(tn_launch){TN_PRIMITIVE_POOL,
                            call->name,
                            &params,
                            sizeof params,
                            TN_TENSORS(call->inputs.values[0], rows, columns),
                            {outputs, 1}});
    return tn_scope_end_status();
}

static void vjp(const tn_rule *rule, tn_tensor **grads) {
    blend_attrs attrs = *(const blend_attrs *)rule->call->attrs;
    attrs.back = !attrs.back;
    grads[0] = tn_apply(TN_CALL(rule->call->op, rule->call->name, &attrs, rule->seeds[0]));
}

static void jvp(const tn_rule *rule, tn_tensor **tangents) {
    tn_call call = tn_call_on(rule->call, rule->seeds);
    tangents[0] = tn_apply(&call);
}

static const tn_op blend_op = {
    .infer = infer, .run = run, .vjp = vjp, .jvp = jvp, .batch = tn_batch_images};

tn_tensor *tn_blend(const char *op, tn_tensor *x, int axis, const tn_resizing *axes, int count) {
    TN_REQUIRE(op, x);
    int64_t before = 1, after = 1;
    tn_dims shape;
    tn_dims_set(&shape, tn_shape_of(x));
    for (int i = 0; i < x->rank; i++)
        if (i >= axis && i < axis + count)
            shape.sizes[i] = axes[i - axis].to;
        else
            *(i < axis ? &before : &after) *= x->shape[i];
    const tn_resizing kept = {1, 1, 1, TN_RESIZE_NEAREST, false, false};
    blend_attrs attrs = {{kept, kept}, false};
    /* A single axis is the height, so that threads can share it, unless it is the last. */
    memcpy(&attrs.axes[count == 1 && after == 1], axes, (size_t)count * sizeof *axes);
    tn_tensor *image =
        tn_reshape(x, TN_SHAPE(before, attrs.axes[0].from, attrs.axes[1].from, after));
    return tn_reshape(tn_apply(TN_CALL(&blend_op, op, &attrs, image)), tn_dims_ints(&shape));
}
