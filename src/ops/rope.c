/* Rotary positions. */
#include "ops/fused.h"
#include "ops/rules.h"

static tn_status check_rope(tn_tensor *x, tn_tensor *positions, const tn_rope_options *o,
                            int64_t *turned) {
    const char *op = "rope";
    TN_TRY(tn_check_tensors(
        op, TN_TENSORS(x, positions ? positions : x, o->frequencies ? o->frequencies : x)));
    TN_TRY(tn_check_dtype(op, x->dtype, TN_KIND_FLOAT));
    TN_TRY(tn_check_rank(op, x->rank + 1));
    if (x->rank < 2)
        return tn_fail(TN_ERROR_WRONG_RANK, op, "shape %s is not [..., tokens, features]",
                       TN_SHAPE_TEXT(x));
    int64_t features = x->shape[x->rank - 1];
    if (o->frequencies && o->frequencies->count > INT64_MAX / 2)
        return tn_fail(TN_ERROR_OVERFLOW, op, "%lld frequencies are too many",
                       (long long)o->frequencies->count);
    *turned = o->frequencies ? 2 * o->frequencies->count : o->dims == TN_NONE ? features : o->dims;
    if (*turned < 0 || *turned > features || *turned % 2)
        return tn_fail(TN_ERROR_SHAPE_MISMATCH, op, "cannot turn %lld of %lld features in pairs",
                       (long long)*turned, (long long)features);
    if (!o->frequencies && !(o->base > 0))
        return tn_fail(TN_ERROR_BAD_ARGUMENT, op, "the base %g is not positive", o->base);
    if (positions && !tn_broadcasts_to(tn_shape_of(positions), (tn_ints){x->shape, x->rank - 1}))
        return tn_fail(TN_ERROR_BROADCAST, op,
                       "positions of shape %s do not broadcast to all but the last axis of %s",
                       TN_SHAPE_TEXT(positions), TN_SHAPE_TEXT(x));
    return positions ? tn_check_dtype(op, positions->dtype, TN_KIND_REAL) : TN_OK;
}

/* [2, pairs]: each pair's frequency, negated and as it is. So one sine serves both features. */
static tn_tensor *signed_frequencies(const tn_rope_options *o, int64_t pairs, tn_dtype dtype) {
    if (o->frequencies) {
        tn_tensor *given = tn_astype(tn_reshape(o->frequencies, TN_SHAPE(pairs)), dtype);
        return tn_stack(TN_TENSORS(tn_negative(given), given), 0);
    }
    double *values = tn_scope_alloc(2 * (size_t)pairs + 1, sizeof(double));
    if (!values)
        return tn_failure();
    for (int64_t i = 0; i < pairs; i++)
        values[i] = -(values[pairs + i] = pow(o->base, -(double)i / (double)pairs));
    return tn_astype(
        tn_from_data(values, 2 * (size_t)pairs * sizeof *values, TN_SHAPE(2, pairs), TN_F64),
        dtype);
}

/* Turns all the features of `x`. */
static tn_tensor *turn(tn_tensor *x, tn_tensor *positions, const tn_rope_options *o) {
    TN_REQUIRE("rope", x);
    int64_t pairs = x->shape[x->rank - 1] / 2;
    tn_dtype dtype = tn_compute_dtype(x->dtype);
    tn_tensor *rates = tn_to(signed_frequencies(o, pairs, dtype), tn_device_of(x)), *waves[2];
    tn_tensors factors = TN_TENSORS(o->interleaved ? tn_matrix_transpose(rates) : rates,
                                    tn_expand_dims(positions, TN_AXES(-2, -1)));
    tn_program room, *program = &room;
    tn_begin_formula(program, factors);
    tn_register angle = MUL(0, CAST(1, dtype));
    tn_emit_store(program, COS(angle));
    tn_emit_store(program, SIN(angle));
    tn_apply_program_all("rope", program, factors, waves);

    tn_dims shape;
    tn_dims_set(&shape, (tn_ints){x->shape, x->rank - 1});
    shape.sizes[shape.rank++] = o->interleaved ? pairs : 2;
    shape.sizes[shape.rank++] = o->interleaved ? 2 : pairs;
    tn_tensor *paired = tn_reshape(x, tn_dims_ints(&shape));
    enum { OWN, PARTNER, COSINE, SINE };
    tn_tensors inputs =
        TN_TENSORS(paired, tn_flip(paired, TN_AXES(o->interleaved ? -1 : -2)), waves[0], waves[1]);
    tn_begin_formula(program, inputs);
    tn_emit_store(program, CAST(ADD(MUL(OWN, COSINE), MUL(PARTNER, SINE)), x->dtype));
    return tn_reshape(tn_apply_fused("rope", program, inputs), tn_shape_of(x));
}

tn_tensor *tn_rope(tn_tensor *x, tn_tensor *positions, const tn_rope_options *options) {
    const tn_rope_options o = options ? *options : *TN_ROPE();
    int64_t turned = 0;
    if (check_rope(x, positions, &o, &turned))
        return tn_failure();
    tn_scope_begin();
    tn_use_device(tn_device_of(x));
    positions = positions ? positions : tn_arange(0, tn_size(x, -2), 1, TN_I64);
    if (turned == tn_size(x, -1))
        return tn_scope_end_with(turn(x, positions, &o));
    tn_tensor *first = turn(tn_narrow(x, -1, 0, turned), positions, &o);
    return tn_scope_end_with(tn_concat(TN_TENSORS(first, tn_slice(x, -1, turned, TN_NONE, 1)), -1));
}
