/* The cross-entropy of rows with labels, and its gradient. Forward keeps two numbers a row, from
 * which backward works the softmax out again in one pass. */
#include "ops/entropy.h"

#include "kernel/emit.h"
#include "ops/lookup.h"
#include "ops/program.h"
#include "ops/rules.h"

/* Both ops have the smoothing as their one attribute. The loss takes the first four inputs, and
 * gives the last three as its outputs; the slopes take the seed of the loss in its place. */
enum { LOGITS, LABELS, COUNTS, PICKED, SEED, LARGEST, TOTAL };
enum { LOSS_INPUTS = SEED, LOSS_OUTPUTS = 3 };

static tn_register load(tn_program *program, const tn_call *call, int input) {
    return tn_emit_load(program, input, call->inputs.values[input]->dtype);
}

static void begin(tn_program *program, const tn_call *call) {
    tn_program_begin(program, tn_compute_dtype(call->inputs.values[LOGITS]->dtype));
}

static double smoothing_of(const tn_call *call) {
    return *(const double *)call->attrs;
}

/* The part of a target that each class gets from smoothing. */
static double floor_of(const tn_call *call) {
    return smoothing_of(call) / (double)tn_size(call->inputs.values[LOGITS], -1);
}

static tn_register emit_seed(tn_program *program, const tn_call *call) {
    tn_register counts = load(program, call, COUNTS), seed = load(program, call, SEED);
    return WHERE(counts, seed, K(0));
}

/* The softmax less the target, times the seed, for a class that is not the label. */
static tn_register emit_slope(tn_program *program, const tn_call *call, tn_register power,
                              tn_register total) {
    tn_register seed = emit_seed(program, call),
                slope = CHAIN(power, CHAIN(seed, RECIPROCAL(total)));
    return smoothing_of(call) > 0 ? SUB(slope, MUL(seed, K(floor_of(call)))) : slope;
}

/* What that slope is for the label. */
static tn_register emit_label_slope(tn_program *program, const tn_call *call, tn_register slope) {
    tn_register seed = emit_seed(program, call);
    return SUB(slope, smoothing_of(call) > 0 ? MUL(seed, K(1 - smoothing_of(call))) : seed);
}

static tn_status infer_slopes(const tn_call *call, tn_tensor **outputs) {
    outputs[0] = tn_infer_broadcast(call->name, call->inputs, call->inputs.values[LOGITS]->dtype);
    return outputs[0] ? TN_OK : tn_raised();
}

static void write_slopes(tn_program *program, const tn_call *call) {
    tn_dtype dtype = call->inputs.values[LOGITS]->dtype;
    begin(program, call);
    tn_register largest = load(program, call, LARGEST), total = load(program, call, TOTAL);
    tn_register slope =
        emit_slope(program, call, EXP(SUB(load(program, call, LOGITS), largest)), total);
    tn_emit_store(program, CAST(slope, dtype));
    slope = emit_slope(program, call, EXP(SUB(load(program, call, PICKED), largest)), total);
    tn_emit_store(program, CAST(emit_label_slope(program, call, slope), dtype));
}

/* Every class's slope, from exp(logit - largest) and the sum of those. */
static void store_slopes(tn_program *program, const tn_call *call, tn_register power,
                         tn_register total) {
    tn_register slope = emit_slope(program, call, power, total);
    tn_register at_label = emit_label_slope(program, call, slope),
                labels = CAST(load(program, call, LABELS), TN_I64);
    slope = WHERE(EQ(tn_emit_index(program), labels), at_label, slope);
    tn_emit_store(program, CAST(slope, call->inputs.values[LOGITS]->dtype));
}

/* On a GPU the comparisons cost nothing, and one program can fuse with what reads the slopes. */
static tn_status compare_with_labels(const tn_call *call, tn_tensor *const *outputs) {
    tn_program room, *program = &room;
    begin(program, call);
    tn_register largest = load(program, call, LARGEST), total = load(program, call, TOTAL);
    store_slopes(program, call, EXP(SUB(load(program, call, LOGITS), largest)), total);
    return tn_run_program(call->name, program, call->inputs, outputs);
}

/* Writes every slope as if it were not the label's, and then scatters the labels' over them. */
static tn_status run_slopes(const tn_call *call, tn_tensor *const *outputs) {
    tn_tensor *slopes = outputs[0];
    if (tn_is_gpu(tn_device_of(slopes)))
        return compare_with_labels(call, outputs);
    tn_dims shape;
    tn_dims_set(&shape, tn_shape_of(slopes));
    shape.sizes[shape.rank - 1] = 1;
    tn_tensor *at_labels = tn_temporary(call->name, tn_dims_ints(&shape), slopes->dtype);
    if (!at_labels)
        return tn_raised();
    tn_program program;
    write_slopes(&program, call);
    tn_lookup lookup;
    tn_lookup_along(&lookup, slopes->rank, slopes->rank - 1);
    lookup.distinct = lookup.fresh = true;
    tn_status status =
        tn_run_program(call->name, &program, call->inputs, TN_TENSORS(slopes, at_labels).values);
    if (!status)
        status = tn_run(&(tn_launch){TN_PRIMITIVE_SCATTER, call->name, &lookup, sizeof lookup,
                                     TN_TENSORS(slopes, call->inputs.values[LABELS], at_labels),
                                     TN_TENSORS(slopes)});
    tn_release(at_labels);
    return status;
}

/* The slopes for higher derivatives. A softmax is the same after any shift, so that is a constant.
 */
static void expand_slopes(const tn_call *call, tn_tensor **outputs) {
    tn_program room, *program = &room;
    begin(program, call);
    tn_register x = load(program, call, LOGITS), power = EXP(SUB(x, load(program, call, LARGEST)));
    store_slopes(program, call, power, ROW_SUM(power));
    tn_tensor *const *in = call->inputs.values;
    outputs[0] = tn_apply_program(call->name, program,
                                  TN_TENSORS(in[LOGITS], in[LABELS], in[COUNTS], in[PICKED],
                                             in[SEED], tn_detach(in[LARGEST])));
}

static const tn_op slopes_op = {
    .infer = infer_slopes,
    .run = run_slopes,
    .expand = expand_slopes,
    .batch = tn_batch_broadcast,
};

static tn_status infer_loss(const tn_call *call, tn_tensor **outputs) {
    const tn_tensor *picked = call->inputs.values[PICKED];
    for (int i = 0; i < LOSS_OUTPUTS; i++) {
        outputs[i] =
            tn_tensor_new(call->name, tn_shape_of(picked), tn_compute_dtype(picked->dtype), NULL);
        if (!outputs[i])
            return tn_raised();
    }
    return TN_OK;
}

static tn_status run_loss(const tn_call *call, tn_tensor *const *outputs) {
    tn_program room, *program = &room;
    begin(program, call);
    tn_register x = load(program, call, LOGITS), largest = ROW_MAX(x), shifted = SUB(x, largest);
    tn_register gap = SUB(largest, load(program, call, PICKED)), total = ROW_SUM(EXP(shifted));
    if (smoothing_of(call) > 0) {
        gap = CHAIN(K(1 - smoothing_of(call)), gap);
        gap = SUB(gap, MUL(ROW_SUM(shifted), K(floor_of(call))));
    }
    tn_register loss = ADD(LOG(total), gap), counts = load(program, call, COUNTS);
    tn_emit_store(program, WHERE(counts, loss, K(0)));
    tn_emit_store(program, largest);
    tn_emit_store(program, total);
    return tn_run_program(call->name, program, call->inputs, outputs);
}

static unsigned saves_loss(const tn_call *call, const bool *wanted) {
    (void)call, (void)wanted;
    return (TN_SAVE_INPUT(LOSS_INPUTS) - 1) | TN_SAVE_OUTPUTS;
}

/* Only the first output leaves this file, and no derivative passes through the other two. */
static tn_tensor *slopes_times(const tn_rule *rule, tn_tensor *seed) {
    tn_tensor *const *in = rule->inputs;
    return tn_apply(TN_CALL(&slopes_op, rule->call->name, (const double *)rule->call->attrs,
                            in[LOGITS], in[LABELS], in[COUNTS], in[PICKED], seed,
                            rule->outputs[LARGEST - SEED], rule->outputs[TOTAL - SEED]));
}

static void vjp_loss(const tn_rule *rule, tn_tensor **grads) {
    grads[LOGITS] = slopes_times(rule, rule->seeds[0]);
}

static void jvp_loss(const tn_rule *rule, tn_tensor **tangents) {
    tn_dtype dtype = rule->outputs[0]->dtype;
    tn_tensor *terms = tn_chain(rule->seeds[LOGITS], slopes_times(rule, tn_scalar(1, dtype)));
    tangents[0] = tn_sum(terms, TN_AXES(-1), true);
}

static const tn_op loss_op = {
    .infer = infer_loss,
    .run = run_loss,
    .saves = saves_loss,
    .vjp = vjp_loss,
    .jvp = jvp_loss,
    .batch = tn_batch_broadcast,
};

tn_tensor *tn_row_entropy(const char *op, tn_tensor *logits, tn_tensor *labels, tn_tensor *counts,
                          tn_tensor *picked, double smoothing) {
    tn_tensor *outputs[LOSS_OUTPUTS];
    tn_apply_all(&(tn_call){&loss_op, op, TN_TENSORS(logits, labels, counts, picked), &smoothing,
                            sizeof smoothing, LOSS_OUTPUTS},
                 outputs);
    return outputs[0];
}
