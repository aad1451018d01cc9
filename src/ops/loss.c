/* The losses. Inside, the classes lie along the last axis, and what belongs to a sample has a last
 * axis of size 1 and the compute dtype. */
#include "ops/autocast.h"
#include "ops/entropy.h"
#include "ops/fused.h"
#include "ops/lookup.h"
#include "ops/reduce.h"
#include "ops/rules.h"

static int class_axis(const tn_tensor *x) {
    return x->rank > 1;
}

static tn_tensor *classes_last(tn_tensor *x) {
    return x->rank > 2 ? tn_moveaxis(x, TN_AXES(1), TN_AXES(-1)) : x;
}

/* The dtype of a loss of `x`. */
static tn_dtype loss_dtype(const tn_tensor *x) {
    return tn_autocasts() ? tn_compute_dtype(x->dtype) : x->dtype;
}

static tn_status check_dtypes(const char *op, tn_tensor *x, tn_tensor *other) {
    return tn_autocast_mixes(TN_TENSORS(x, other))
               ? TN_OK
               : tn_check_same_dtype(op, x->dtype, other->dtype);
}

static tn_status check_reduction(const char *op, tn_reduction reduction) {
    if ((unsigned)reduction > TN_REDUCTION_NONE)
        return tn_fail(TN_ERROR_BAD_ARGUMENT, op, "%d is not a tn_reduction that it takes",
                       (int)reduction);
    return TN_OK;
}

static tn_status check_classes(const char *op, tn_tensor *x, tn_tensor *targets, tn_tensor *weight,
                               tn_reduction reduction) {
    TN_TRY(tn_check_tensors(op, TN_TENSORS(x, targets, weight ? weight : x)));
    TN_TRY(tn_check_dtype(op, x->dtype, TN_KIND_FLOAT));
    TN_TRY(check_reduction(op, reduction));
    if (x->rank == 0)
        return tn_fail(TN_ERROR_WRONG_RANK, op,
                       "the input needs an axis of classes, but has shape []");
    if (!weight)
        return TN_OK;
    if (weight->rank != 1 || weight->shape[0] != x->shape[class_axis(x)])
        return tn_fail(TN_ERROR_SHAPE_MISMATCH, op,
                       "an input of shape %s needs weights of shape [%lld], not %s",
                       TN_SHAPE_TEXT(x), (long long)x->shape[class_axis(x)], TN_SHAPE_TEXT(weight));
    return check_dtypes(op, x, weight);
}

static tn_status check_labels(const char *op, tn_tensor *x, tn_tensor *labels) {
    if (!tn_isdtype(labels->dtype, TN_KIND_INTEGER))
        return tn_fail(TN_ERROR_UNEXPECTED_DTYPE, op,
                       "labels must be integers, not %s: use tn_astype",
                       tn_dtype_name(labels->dtype));
    tn_dims shape;
    tn_reduced_shape(x, 1U << class_axis(x), false, &shape);
    if (!tn_ints_equal(tn_dims_ints(&shape), tn_shape_of(labels)))
        return tn_fail(TN_ERROR_SHAPE_MISMATCH, op,
                       "an input of shape %s needs labels of shape %s, not %s", TN_SHAPE_TEXT(x),
                       tn_ints_text(tn_dims_ints(&shape)).text, TN_SHAPE_TEXT(labels));
    return TN_OK;
}

/* Samples with labels. */
typedef struct {
    const char *op;
    tn_tensor *input;
    tn_tensor *labels;  /* i64 or u64, and 0 where ignored */
    tn_tensor *counts;  /* bool: not ignored */
    tn_tensor *weights; /* of each sample's label, and 0 where ignored; NULL if classes have none */
} samples;

/* The entry of each row at its sample's label. This is where labels are checked. */
static tn_tensor *pick(const samples *batch, tn_tensor *rows) {
    tn_lookup lookup;
    tn_lookup_along(&lookup, batch->input->rank, batch->input->rank - 1);
    lookup.from_start = lookup.distinct = true;
    lookup.indexed[0].named = (uint8_t)class_axis(batch->input);
    return tn_apply_gather(batch->op, &lookup, TN_TENSORS(rows, batch->labels).values);
}

static tn_tensor *unless_ignored(const samples *batch, tn_tensor *values) {
    return tn_where(batch->counts, values, tn_scalar_like(values, 0));
}

static samples label(const char *op, tn_tensor *x, tn_tensor *labels, tn_tensor *weight,
                     int64_t ignore_index) {
    tn_program room, *program = &room;
    tn_program_begin(program, TN_I64);
    tn_register given = CAST(tn_emit_load(program, 0, labels->dtype), TN_I64);
    tn_register counts = NE(given, tn_emit_load(program, 1, TN_I64));
    /* A u64 label past the largest i64 must not pass for a negative one, or for `ignore_index`. */
    bool is_u64 = labels->dtype == TN_U64;
    counts = is_u64 ? OR(counts, LT(given, K(0))) : counts;
    tn_emit_store(program, CAST(WHERE(counts, given, K(0)), is_u64 ? TN_U64 : TN_I64));
    tn_emit_store(program, counts);
    tn_tensor *column = tn_unsqueeze(labels, -1), *results[2];
    tn_apply_program_all(op, program, TN_TENSORS(column, tn_scalar(ignore_index, TN_I64)), results);
    samples batch = {op, x, results[0], results[1], NULL};
    if (weight) {
        tn_tensor *rows = tn_broadcast_to(tn_widened(weight), tn_shape(classes_last(x)));
        batch.weights = unless_ignored(&batch, pick(&batch, rows));
    }
    return batch;
}

static tn_tensor *weighted(const samples *batch, tn_tensor *losses) {
    return batch->weights ? tn_chain(losses, batch->weights) : losses;
}

/* The sum of all of `x`, over `divisor`, in `dtype`. */
static tn_tensor *total(const char *op, tn_tensor *x, double divisor, tn_dtype dtype) {
    tn_reduce_params params = {.divisor = divisor, .kind = TN_REDUCE_SUM, .dtype = dtype};
    if (tn_check_reduction(op, x, TN_KIND_ANY, TN_ALL_AXES, &params.axes))
        return tn_failure();
    return tn_reduce(op, x, params);
}

/* The samples' losses reduced, in `dtype`. A mean is over `weights`, or the count. */
static tn_tensor *reduce_losses(const char *op, tn_tensor *losses, tn_tensor *weights,
                                tn_reduction reduction, tn_dtype dtype) {
    if (reduction == TN_REDUCTION_NONE) /* a copy, which the caller may change before backward */
        return tn_copy(tn_astype(tn_squeeze(losses, TN_AXES(-1)), dtype));
    if (reduction == TN_REDUCTION_SUM || !weights)
        return total(op, losses, reduction == TN_REDUCTION_SUM ? 1 : (double)tn_count(losses),
                     dtype);
    tn_dtype wide = tn_compute_dtype(dtype);
    return tn_astype(tn_divide(total(op, losses, 1, wide), total(op, weights, 1, wide)), dtype);
}

static tn_tensor *reduce_samples(const samples *batch, tn_tensor *losses, tn_reduction reduction) {
    return reduce_losses(batch->op, losses, batch->weights ? batch->weights : batch->counts,
                         reduction, loss_dtype(batch->input));
}

tn_tensor *tn_nll_loss(tn_tensor *log_probs, tn_tensor *labels,
                       const tn_nll_loss_options *options) {
    const char *op = "nll_loss";
    tn_nll_loss_options use = options ? *options : *TN_NLL_LOSS();
    if (check_classes(op, log_probs, labels, use.weight, use.reduction) ||
        check_labels(op, log_probs, labels))
        return tn_failure();
    tn_scope_begin();
    samples batch = label(op, log_probs, labels, use.weight, use.ignore_index);
    tn_tensor *losses =
        unless_ignored(&batch, tn_negative(tn_widened(pick(&batch, classes_last(log_probs)))));
    return tn_scope_end_with(reduce_samples(&batch, weighted(&batch, losses), use.reduction));
}

/* Each sample's cross-entropy with `targets`, which have their classes last. A class whose target
 * is 0 adds nothing, even if its logit is -inf. */
static tn_tensor *entropy_with(tn_tensor *logits, tn_tensor *targets) {
    tn_tensor *log_probs = tn_log_softmax(tn_widened(classes_last(logits)), -1);
    return tn_negative(tn_sum(tn_chain(targets, log_probs), TN_AXES(-1), true));
}

/* (1 - share) * a + share * b. */
static tn_tensor *mix(tn_tensor *a, tn_tensor *b, double share) {
    tn_tensor *part = tn_chain(a, tn_scalar_like(a, 1 - share));
    return tn_add(part, tn_multiply(b, tn_scalar_like(b, share)));
}

static tn_tensor *entropy_with_labels(const char *op, tn_tensor *logits, tn_tensor *labels,
                                      const tn_cross_entropy_options *options) {
    if (check_labels(op, logits, labels))
        return tn_failure();
    samples batch = label(op, logits, labels, options->weight, options->ignore_index);
    tn_tensor *rows = classes_last(logits), *picked = pick(&batch, tn_detach(rows));
    double smoothing = options->weight ? 0 : options->label_smoothing;
    tn_tensor *losses = tn_row_entropy(op, rows, batch.labels, batch.counts, picked, smoothing);
    losses = weighted(&batch, losses);
    if (options->weight && options->label_smoothing > 0) {
        tn_tensor *weight = tn_widened(options->weight);
        tn_tensor *even = tn_divide(weight, tn_scalar_like(weight, options->weight->count));
        losses = mix(losses, unless_ignored(&batch, entropy_with(logits, even)),
                     options->label_smoothing);
    }
    return reduce_samples(&batch, losses, options->reduction);
}

static tn_tensor *entropy_with_probabilities(const char *op, tn_tensor *logits, tn_tensor *targets,
                                             const tn_cross_entropy_options *options) {
    if (!tn_ints_equal(tn_shape_of(logits), tn_shape_of(targets)))
        return tn_error_tensor(TN_ERROR_SHAPE_MISMATCH, op,
                               "%s targets are probabilities, and need the logits' shape %s, not "
                               "%s; labels must be integers",
                               tn_dtype_name(targets->dtype), TN_SHAPE_TEXT(logits),
                               TN_SHAPE_TEXT(targets));
    if (check_dtypes(op, logits, targets))
        return tn_failure();
    targets = tn_widened(classes_last(targets));
    if (options->label_smoothing > 0) {
        double even = 1 / (double)logits->shape[class_axis(logits)];
        targets = mix(targets, tn_scalar_like(targets, even), options->label_smoothing);
    }
    if (options->weight)
        targets = tn_multiply(targets, tn_widened(options->weight));
    return reduce_losses(op, entropy_with(logits, targets), NULL, options->reduction,
                         loss_dtype(logits));
}

tn_tensor *tn_cross_entropy(tn_tensor *logits, tn_tensor *targets,
                            const tn_cross_entropy_options *options) {
    const char *op = "cross_entropy";
    tn_cross_entropy_options use = options ? *options : *TN_CROSS_ENTROPY();
    if (check_classes(op, logits, targets, use.weight, use.reduction))
        return tn_failure();
    if (!(use.label_smoothing >= 0 && use.label_smoothing <= 1))
        return tn_error_tensor(TN_ERROR_BAD_ARGUMENT, op,
                               "label_smoothing must be from 0 to 1, not %g", use.label_smoothing);
    tn_scope_begin();
    if (tn_isdtype(targets->dtype, TN_KIND_FLOAT))
        return tn_scope_end_with(entropy_with_probabilities(op, logits, targets, &use));
    return tn_scope_end_with(entropy_with_labels(op, logits, targets, &use));
}

/* Losses of single elements */

enum { X, TARGET, WEIGHT, POSITIVE_WEIGHT }; /* the registers of the inputs */

typedef tn_register formula(tn_program *program, double setting);

static tn_status check_elements(const char *op, tn_tensors inputs) {
    TN_TRY(tn_check_tensors(op, inputs));
    tn_tensor *x = inputs.values[X], *target = inputs.values[TARGET];
    TN_TRY(tn_check_dtype(op, x->dtype, TN_KIND_FLOAT));
    for (int i = TARGET; i < inputs.count; i++)
        TN_TRY(check_dtypes(op, x, inputs.values[i]));
    if (!tn_ints_equal(tn_shape_of(x), tn_shape_of(target)))
        return tn_fail(
            TN_ERROR_SHAPE_MISMATCH, op,
            "shapes %s and %s differ: reshape one, or use tn_broadcast_to if that is meant",
            TN_SHAPE_TEXT(x), TN_SHAPE_TEXT(target));
    for (int i = WEIGHT; i < inputs.count; i++)
        if (!tn_broadcasts_to(tn_shape_of(inputs.values[i]), tn_shape_of(x)))
            return tn_fail(TN_ERROR_BROADCAST, op, "weights of shape %s do not broadcast to %s",
                           TN_SHAPE_TEXT(inputs.values[i]), TN_SHAPE_TEXT(x));
    return TN_OK;
}

static tn_register squared_error(tn_program *program, double unused) {
    (void)unused;
    return SQUARE(SUB(X, TARGET));
}

static tn_register huber_error(tn_program *program, double delta) {
    return WORD2(huber, SUB(X, TARGET), K(delta));
}

/* The Huber loss over its delta, scaled on the side where that cannot overflow. */
static tn_register smooth_error(tn_program *program, double beta) {
    tn_register error = SUB(X, TARGET);
    if (beta == 0)
        return ABS(error);
    if (beta < 0x1p-10 || beta > 0x1p10) /* too far for the scaling, which could underflow */
        return WHERE(LT(ABS(error), K(beta)), MUL(SQUARE(error), K(0.5 / beta)),
                     SUB(ABS(error), K(0.5 * beta)));
    if (beta > 1)
        return MUL(WORD2(huber, MUL(error, K(1 / beta)), K(1)), K(beta));
    tn_register loss = WORD2(huber, error, K(beta));
    return beta == 1 ? loss : MUL(loss, K(1 / beta));
}

static tn_register plain_entropy(tn_program *program, double unused) {
    (void)unused;
    return WORD2(logit_entropy, X, TARGET);
}

/* Surprises are finite, so plain products will do. */
static tn_register probability_entropy(tn_program *program, double leeway) {
    tn_register if_true = WORD2(surprise, X, K(leeway)),
                if_false = WORD2(surprise_not, X, K(leeway));
    tn_register positive = MUL(MUL(TARGET, POSITIVE_WEIGHT), if_true);
    return MUL(WEIGHT, ADD(positive, MUL(SUB(K(1), TARGET), if_false)));
}

static tn_register weighted_entropy(tn_program *program, double unused) {
    (void)unused;
    tn_register if_true = WORD1(softplus, NEG(X)), if_false = WORD1(softplus, X);
    tn_register positive = CHAIN(MUL(TARGET, POSITIVE_WEIGHT), if_true);
    tn_register loss = CHAIN(WEIGHT, ADD(positive, CHAIN(SUB(K(1), TARGET), if_false)));
    return WHERE(ISNAN(X), X, loss); /* which a product with 0 would hide */
}

static tn_register divergence(tn_program *program, double log_target) {
    return log_target != 0 ? CHAIN(EXP(TARGET), SUB(TARGET, X))
                           : CHAIN(TARGET, SUB(LOG(TARGET), X));
}

static tn_tensor *element_loss(const char *op, formula *emit, double setting, tn_tensors inputs,
                               tn_reduction reduction) {
    bool by_batch = emit == divergence && reduction == TN_REDUCTION_BATCH_MEAN;
    if (check_elements(op, inputs) || (!by_batch && check_reduction(op, reduction)))
        return tn_failure();
    const tn_tensor *x = inputs.values[X];
    tn_program room, *program = &room;
    tn_begin_formula(program, inputs);
    tn_emit_store(program, CAST(emit(program, setting),
                                reduction == TN_REDUCTION_NONE ? loss_dtype(x) : program->dtype));
    tn_scope_begin();
    tn_tensor *losses = tn_apply_fused(op, program, inputs);
    if (reduction == TN_REDUCTION_NONE)
        return tn_scope_end_with(losses);
    int64_t count = reduction == TN_REDUCTION_MEAN ? x->count
                    : by_batch && x->rank          ? x->shape[0]
                                                   : 1;
    return tn_scope_end_with(total(op, losses, (double)count, loss_dtype(x)));
}

tn_tensor *tn_mse_loss(tn_tensor *x, tn_tensor *target, tn_reduction reduction) {
    return element_loss("mse_loss", squared_error, 0, TN_TENSORS(x, target), reduction);
}

tn_tensor *tn_l1_loss(tn_tensor *x, tn_tensor *target, tn_reduction reduction) {
    return element_loss("l1_loss", smooth_error, 0, TN_TENSORS(x, target), reduction);
}

tn_tensor *tn_huber_loss(tn_tensor *x, tn_tensor *target, double delta, tn_reduction reduction) {
    if (!(delta > 0))
        return tn_error_tensor(TN_ERROR_BAD_ARGUMENT, "huber_loss",
                               "delta must be positive, not %g", delta);
    return element_loss("huber_loss", huber_error, delta, TN_TENSORS(x, target), reduction);
}

tn_tensor *tn_smooth_l1_loss(tn_tensor *x, tn_tensor *target, double beta, tn_reduction reduction) {
    if (!(beta >= 0))
        return tn_error_tensor(TN_ERROR_BAD_ARGUMENT, "smooth_l1_loss",
                               "beta must be at least 0, not %g", beta);
    return element_loss("smooth_l1_loss", smooth_error, beta, TN_TENSORS(x, target), reduction);
}

static tn_tensor *binary_loss(const char *op, tn_tensor *x, tn_tensor *target, bool of_logits,
                              const tn_bce_options *options) {
    TN_REQUIRE(op, x);
    const tn_bce_options o = options ? *options : *TN_BCE();
    if (of_logits && !o.weight && !o.pos_weight)
        return element_loss(op, plain_entropy, 0, TN_TENSORS(x, target), o.reduction);
    tn_scope_begin();
    tn_tensor *one = tn_scalar_like(x, 1);
    tn_tensors inputs =
        TN_TENSORS(x, target, o.weight ? o.weight : one, o.pos_weight ? o.pos_weight : one);
    formula *emit = of_logits ? weighted_entropy : probability_entropy;
    double leeway = x->dtype == TN_F16 ? 0x1p-14 / 1e-12 : 1; /* so that a slope fits the dtype */
    return tn_scope_end_with(element_loss(op, emit, leeway, inputs, o.reduction));
}

tn_tensor *tn_binary_cross_entropy_with_logits(tn_tensor *logits, tn_tensor *target,
                                               const tn_bce_options *options) {
    return binary_loss("binary_cross_entropy_with_logits", logits, target, true, options);
}

tn_tensor *tn_binary_cross_entropy(tn_tensor *probabilities, tn_tensor *target,
                                   const tn_bce_options *options) {
    return binary_loss("binary_cross_entropy", probabilities, target, false, options);
}

tn_tensor *tn_kl_div(tn_tensor *log_probs, tn_tensor *target, bool log_target,
                     tn_reduction reduction) {
    return element_loss("kl_div", divergence, log_target, TN_TENSORS(log_probs, target), reduction);
}
