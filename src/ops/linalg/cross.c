/* The cross product, as an op along the last axis: one pass reads and writes all three parts. */
#include "kernel/emit.h"
#include "ops/linalg/routine.h"
#include "ops/program.h"

enum { PARTS = 3 };

static const tn_op cross_op;

static tn_tensor *cross(tn_tensor *a, tn_tensor *b) {
    return tn_apply(&(tn_call){&cross_op, "cross", TN_TENSORS(a, b), NULL, 0, 1});
}

static tn_status infer(const tn_call *call, tn_tensor **outputs) {
    outputs[0] = tn_infer_broadcast(call->name, call->inputs, call->inputs.values[0]->dtype);
    return outputs[0] ? TN_OK : tn_raised();
}

static void write_program(tn_program *program, tn_dtype dtype) {
    tn_register a[2 * PARTS], *b = a + PARTS;
    tn_program_begin(program, tn_compute_dtype(dtype));
    for (int i = 0; i < 2 * PARTS; i++)
        a[i] = tn_emit_load(program, i, dtype);
    for (int i = 0; i < PARTS; i++) {
        tn_register forward = MUL(a[(i + 1) % PARTS], b[(i + 2) % PARTS]);
        tn_emit_store(program, SUB(forward, MUL(a[(i + 2) % PARTS], b[(i + 1) % PARTS])));
    }
}

static tn_status run(const tn_call *call, tn_tensor *const *outputs) {
    tn_tensor *whole[] = {call->inputs.values[0], call->inputs.values[1], outputs[0]},
              *parts[3 * PARTS];
    int made = 0;
    for (; made < 3 * PARTS; made++) {
        tn_tensor *t = whole[made / PARTS];
        parts[made] = tn_tensor_view(t, (tn_ints){t->shape, t->rank - 1}, t->strides,
                                     t->offset + made % PARTS * t->strides[t->rank - 1]);
        if (!parts[made])
            break;
    }
    tn_program program;
    write_program(&program, outputs[0]->dtype);
    tn_status status = made < 3 * PARTS
                           ? tn_raised()
                           : tn_run_program(call->name, &program, (tn_tensors){parts, 2 * PARTS},
                                            parts + 2 * PARTS);
    while (made--)
        tn_release(parts[made]);
    return status;
}

static void vjp(const tn_rule *rule, tn_tensor **grads) {
    if (rule->wanted[0])
        grads[0] = cross(tn_conj(rule->inputs[1]), rule->seeds[0]);
    if (rule->wanted[1])
        grads[1] = cross(rule->seeds[0], tn_conj(rule->inputs[0]));
}

static const tn_op cross_op = {.infer = infer,
                               .run = run,
                               .saves = tn_saves_bilinear,
                               .vjp = vjp,
                               .jvp = tn_jvp_bilinear,
                               .batch = tn_batch_broadcast};

tn_tensor *tn_linalg_cross(tn_tensor *a, tn_tensor *b, int axis) {
    TN_REQUIRE("cross", a, b);
    int a_axis = axis, b_axis = axis;
    if (tn_check_dtype("cross", a->dtype, TN_KIND_NUMERIC) ||
        tn_check_axis("cross", &a_axis, a->rank) || tn_check_axis("cross", &b_axis, b->rank))
        return tn_failure();
    if (a->shape[a_axis] != PARTS || b->shape[b_axis] != PARTS)
        return tn_error_tensor(TN_ERROR_SHAPE_MISMATCH, "cross",
                               "shapes %s and %s must both have size 3 along axis %d",
                               TN_SHAPE_TEXT(a), TN_SHAPE_TEXT(b), axis);
    if (tn_real_dtype(a->dtype) != tn_real_dtype(b->dtype) &&
        tn_check_same_dtype("cross", a->dtype, b->dtype))
        return tn_failure();
    tn_scope_begin();
    tn_dtype dtype = is_complex(a) ? a->dtype : b->dtype;
    a = tn_astype(a, dtype), b = tn_astype(b, dtype);
    if (axis == -1)
        return tn_scope_end_with(cross(a, b));
    a = tn_moveaxis(a, TN_AXES(axis), TN_AXES(-1));
    b = tn_moveaxis(b, TN_AXES(axis), TN_AXES(-1));
    return tn_scope_end_with(tn_moveaxis(cross(a, b), TN_AXES(-1), TN_AXES(axis)));
}
