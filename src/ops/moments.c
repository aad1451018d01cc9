/* Batch, group and instance normalization, whose moments are taken over axes that lie anywhere. One
 * op serves them, and is written with reductions and programs, so it reads any layout in place. */
#include "graph/checkpoint.h"
#include "ops/fused.h"
#include "ops/image.h"
#include "ops/reduce.h"

/* (x - mean) gain weight + bias. The mean and the gain are detached, and the rules treat them as
 * the functions of x that they are. All but x have the compute dtype. */
enum { X, MEAN, GAIN, WEIGHT, BIAS, INPUT_COUNT };

typedef struct {
    double eps;
    uint64_t axes;  /* that the moments are taken over; bit 0 is the last */
    uint64_t first; /* some of those, which it is faster to reduce by themselves first; or 0 */
} moment_attrs;

/* A mask of axes from the end, as one of the axes of `x` from the start. */
static uint64_t axes_of(const tn_tensor *x, uint64_t from_end) {
    uint64_t axes = 0;
    for (int axis = 0; axis < x->rank; axis++)
        axes |= (from_end >> (x->rank - 1 - axis) & 1) << axis;
    return axes;
}

static tn_tensor *reduce(const char *op, tn_reduce_kind kind, tn_tensor *x, uint64_t from_end,
                         double divisor) {
    TN_REQUIRE(op, x);
    return tn_reduce(op, x,
                     (tn_reduce_params){axes_of(x, from_end), divisor, kind,
                                        tn_compute_dtype(x->dtype), .keepdims = true});
}

static double count_of(const tn_tensor *x, uint64_t from_end) {
    return (double)tn_reduced_count(x, axes_of(x, from_end));
}

static tn_tensor *gain_of(const char *op, tn_tensor *variance, double eps) {
    tn_program room, *program = &room;
    tn_begin_formula(program, TN_TENSORS(variance));
    tn_emit_store(program, CAST(RSQRT(ADD(0, K(eps))), program->dtype));
    return tn_apply_program(op, program, TN_TENSORS(variance));
}

/* Sets the mean and the gain from x, and gives the variance. */
static tn_tensor *measure(const char *op, const moment_attrs *attrs, tn_tensor **in) {
    uint64_t axes = attrs->first ? attrs->first : attrs->axes;
    double count = count_of(in[X], axes);
    in[MEAN] = reduce(op, TN_REDUCE_SUM, in[X], axes, count);
    tn_tensor *variance = reduce(op, TN_REDUCE_SQUARES, in[X], axes, count);
    if (attrs->first) { /* the parts' mean variance, plus the variance of their means */
        axes = attrs->axes & ~attrs->first;
        count = count_of(in[X], axes);
        variance = reduce(op, TN_REDUCE_SUM, variance, axes, count);
        variance = tn_add(variance, reduce(op, TN_REDUCE_SQUARES, in[MEAN], axes, count));
        in[MEAN] = reduce(op, TN_REDUCE_SUM, in[MEAN], axes, count);
    }
    in[GAIN] = gain_of(op, variance, attrs->eps);
    return variance;
}

static void write_normalize(tn_program *program, tn_tensor *const *in) {
    tn_begin_formula(program, (tn_tensors){in, INPUT_COUNT});
    tn_register y = ADD(MUL(MUL(SUB(X, MEAN), GAIN), WEIGHT), BIAS);
    tn_emit_store(program, CAST(y, tn_dtype_of(in[X])));
}

static tn_status infer(const tn_call *call, tn_tensor **outputs) {
    outputs[0] = tn_infer_broadcast(call->name, call->inputs, call->inputs.values[X]->dtype);
    return TN_OK;
}

static tn_status run(const tn_call *call, tn_tensor *const *outputs) {
    tn_program program;
    write_normalize(&program, call->inputs.values);
    return tn_run_program(call->name, &program, call->inputs, outputs);
}

/* The rule's inputs up to the weight. If it is being differentiated itself, the moments must be. */
static void operands_of(const tn_rule *rule, tn_tensor **in) {
    for (int i = 0; i <= WEIGHT; i++)
        in[i] = rule->inputs[i];
    if (in[X]->level || in[X]->tangent || (in[X]->node && tn_is_grad_enabled()))
        measure(rule->call->name, rule->call->attrs, in);
}

/* `factor` times the normalized x. */
static tn_tensor *times_normalized(const char *op, tn_tensor *const *in, tn_tensor *factor) {
    enum { FACTOR = WEIGHT };
    tn_tensors inputs = TN_TENSORS(in[X], in[MEAN], in[GAIN], factor);
    tn_program room, *program = &room;
    tn_begin_formula(program, inputs);
    tn_emit_store(program, CAST(MUL(MUL(SUB(X, MEAN), GAIN), FACTOR), program->dtype));
    return tn_apply_program(op, program, inputs);
}

/* The Jacobian of the normalized x, which is symmetric, times seed * weight. `offset` is the mean
 * of that product, and `tilt` its mean with the normalized x as a third factor. */
static tn_tensor *through(const char *op, tn_tensor *const *in, tn_tensor *seed, tn_tensor *offset,
                          tn_tensor *tilt) {
    enum { SEED = WEIGHT + 1, OFFSET, SLOPE };
    tn_tensors inputs = TN_TENSORS(in[X], in[MEAN], in[GAIN], in[WEIGHT], seed, offset,
                                   tn_multiply(tilt, in[GAIN]));
    tn_program room, *program = &room;
    tn_begin_formula(program, inputs);
    tn_register rest = SUB(SUB(MUL(SEED, WEIGHT), OFFSET), MUL(SUB(X, MEAN), SLOPE));
    tn_emit_store(program, CAST(MUL(rest, GAIN), tn_dtype_of(in[X])));
    return tn_apply_program(op, program, inputs);
}

/* The sums along which the weight and the bias stay the same serve all three gradients. */
static void vjp(const tn_rule *rule, tn_tensor **grads) {
    const char *op = rule->call->name;
    uint64_t axes = ((const moment_attrs *)rule->call->attrs)->axes, inner = axes;
    tn_tensor *in[INPUT_COUNT], *seed = rule->seeds[0];
    operands_of(rule, in);
    for (int i = WEIGHT; i <= BIAS; i++)
        for (int back = 0; back < rule->inputs[i]->rank; back++)
            if (tn_size_from_end(tn_shape_of(rule->inputs[i]), back + 1) != 1)
                inner &= ~((uint64_t)1 << back);
    grads[BIAS] = reduce(op, TN_REDUCE_SUM, seed, inner, 1);
    tn_scope_begin();
    grads[WEIGHT] =
        tn_scope_end_with(reduce(op, TN_REDUCE_SUM, times_normalized(op, in, seed), inner, 1));
    if (!rule->wanted[X])
        return;
    double count = count_of(in[X], axes);
    tn_tensor *means[2];
    for (int i = 0; i < 2; i++)
        means[i] = reduce(op, TN_REDUCE_SUM, tn_multiply(grads[BIAS - i], in[WEIGHT]), axes, count);
    grads[X] = through(op, in, seed, means[0], means[1]);
}

static void jvp(const tn_rule *rule, tn_tensor **tangents) {
    const char *op = rule->call->name;
    uint64_t axes = ((const moment_attrs *)rule->call->attrs)->axes;
    tn_tensor *in[INPUT_COUNT], *seed = rule->seeds[X], *sum = rule->seeds[BIAS];
    operands_of(rule, in);
    if (rule->seeds[WEIGHT])
        sum = tn_add_terms(times_normalized(op, in, rule->seeds[WEIGHT]), sum);
    if (seed) {
        double count = count_of(in[X], axes);
        tn_tensor *weight = in[WEIGHT], *offset = reduce(op, TN_REDUCE_SUM, seed, axes, count);
        tn_tensor *tilt = reduce(op, TN_REDUCE_SUM, times_normalized(op, in, seed), axes, count);
        in[WEIGHT] = tn_scalar_like(weight, 1);
        tn_tensor *change = tn_astype(through(op, in, seed, offset, tilt), weight->dtype);
        sum = tn_add_terms(tn_multiply(change, weight), sum);
    }
    tangents[0] = sum;
}

static unsigned saves(const tn_call *call, const bool *wanted) {
    (void)call, (void)wanted;
    return TN_SAVE_INPUT(BIAS) - 1;
}

static const tn_op normalize_op = {.infer = infer,
                                   .run = run,
                                   .saves = saves,
                                   .vjp = vjp,
                                   .jvp = jvp,
                                   .batch = tn_batch_broadcast};

/* Normalizes in[X] by its own moments, which it sets, and gives its variance too. */
static tn_tensor *normalize(const char *op, moment_attrs attrs, tn_tensor **in,
                            tn_tensor **variance) {
    tn_tensor *x = in[X];
    TN_REQUIRE(op, x);
    in[X] = tn_detach(x);
    *variance = measure(op, &attrs, in);
    in[X] = x;
    return tn_apply(&(tn_call){&normalize_op, op, {in, INPUT_COUNT}, &attrs, sizeof attrs, 1});
}

/* Checking and shaping arguments */

/* `vectors` have a value for each channel, and may be NULL. */
static tn_status check_channels(const char *op, tn_tensor *x, tn_tensors vectors) {
    TN_TRY(tn_check_tensors(op, TN_TENSORS(x)));
    TN_TRY(tn_check_dtype(op, x->dtype, TN_KIND_FLOAT));
    if (x->rank < 2)
        return tn_fail(TN_ERROR_WRONG_RANK, op, "shape %s is not [batch, channels, ...]",
                       TN_SHAPE_TEXT(x));
    for (int i = 0; i < vectors.count; i++) {
        tn_tensor *t = vectors.values[i];
        if (!t)
            continue;
        TN_TRY(tn_check_tensors(op, TN_TENSORS(t)));
        if (tn_compute_dtype(t->dtype) != tn_compute_dtype(x->dtype))
            return tn_check_same_dtype(op, x->dtype, t->dtype);
        if (t->rank != 1 || t->count != x->shape[1])
            return tn_fail(TN_ERROR_SHAPE_MISMATCH, op,
                           "an input of shape %s needs weights and statistics of shape [%lld], not "
                           "%s",
                           TN_SHAPE_TEXT(x), (long long)x->shape[1], TN_SHAPE_TEXT(t));
    }
    return TN_OK;
}

/* A vector of the channels, lined up with `x` and in its compute dtype; `absent` if it is NULL. */
static tn_tensor *lined_up(tn_tensor *vector, const tn_tensor *x, double absent) {
    tn_dtype dtype = tn_compute_dtype(x->dtype);
    return vector ? tn_per_channel(tn_astype(vector, dtype), x->rank - 2)
                  : tn_scalar(absent, dtype);
}

static uint64_t last_axes(int count) {
    return count ? UINT64_MAX >> (64 - count) : 0;
}

/* Batch normalization */

/* Moves `running` toward `factor` times `value`, by `share` of the way. */
static void update(const char *op, tn_tensor *running, tn_tensor *value, double factor,
                   tn_tensor *share) {
    enum { VALUE, RUNNING, SHARE };
    running = tn_detach(running);
    tn_tensors inputs = TN_TENSORS(tn_reshape(value, TN_SHAPE(-1)), running, share);
    tn_program room, *program = &room;
    tn_begin_formula(program, inputs);
    tn_register moved = ADD(MUL(RUNNING, SUB(K(1), SHARE)), MUL(MUL(VALUE, K(factor)), SHARE));
    tn_emit_store(program, CAST(moved, tn_dtype_of(running)));
    tn_apply_program_into(op, program, inputs, &running);
}

static tn_status check_statistics(const char *op, const tn_tensor *x, const tn_tensor *mean,
                                  const tn_tensor *variance, const tn_batch_norm_options *o) {
    if (!mean != !variance || (!mean && !o->training))
        return tn_fail(TN_ERROR_NULL_ARGUMENT, op,
                       "running_mean and running_var go together, and evaluation needs them");
    if (o->training && mean && isnan(o->momentum) && !o->num_batches_tracked)
        return tn_fail(TN_ERROR_NULL_ARGUMENT, op,
                       "an average with no momentum needs num_batches_tracked");
    if (o->training && x->count && x->count == x->shape[1])
        return tn_fail(TN_ERROR_BAD_ARGUMENT, op,
                       "training needs more than one value for each channel, but the shape is %s",
                       TN_SHAPE_TEXT(x));
    return TN_OK;
}

tn_tensor *tn_batch_norm(tn_tensor *x, tn_tensor *running_mean, tn_tensor *running_var,
                         tn_tensor *weight, tn_tensor *bias, const tn_batch_norm_options *options) {
    const char *op = "batch_norm";
    const tn_batch_norm_options o = options ? *options : *TN_BATCH_NORM();
    if (check_channels(op, x, TN_TENSORS(running_mean, running_var, weight, bias)) ||
        check_statistics(op, x, running_mean, running_var, &o))
        return tn_failure();
    tn_scope_begin();
    tn_tensor *in[] = {x, NULL, NULL, lined_up(weight, x, 1), lined_up(bias, x, 0)}, *variance;
    if (!o.training) {
        tn_tensor *gain = gain_of(op, lined_up(running_var, x, 1), o.eps);
        tn_tensors inputs =
            TN_TENSORS(x, lined_up(running_mean, x, 0), tn_multiply(gain, in[WEIGHT]), in[BIAS]);
        enum { SCALE = GAIN, SHIFT };
        tn_program room, *program = &room;
        tn_begin_formula(program, inputs);
        tn_emit_store(program, CAST(ADD(MUL(SUB(X, MEAN), SCALE), SHIFT), x->dtype));
        return tn_scope_end_with(tn_apply_fused(op, program, inputs));
    }
    moment_attrs attrs = {o.eps, last_axes(x->rank) & ~((uint64_t)1 << (x->rank - 2)), 0};
    tn_tensor *y = normalize(op, attrs, in, &variance), *batches = o.num_batches_tracked;
    /* A checkpointed function runs twice, on one batch. */
    if (y->error || tn_is_replaying() || x->count == 0)
        return tn_scope_end_with(y);
    if (batches && tn_add_(batches, tn_scalar_like(batches, 1)))
        return tn_scope_end_with(y);
    if (running_mean) {
        tn_dtype dtype = tn_compute_dtype(x->dtype);
        tn_tensor *share = isnan(o.momentum) ? tn_reciprocal(tn_astype(batches, dtype))
                                             : tn_scalar(o.momentum, dtype);
        double count = count_of(x, attrs.axes);
        update(op, running_mean, in[MEAN], 1, share);
        update(op, running_var, variance, count / (count - 1), share);
    }
    return tn_scope_end_with(y);
}

/* Group normalization */

/* Splits an axis into `groups` of `size` entries. */
static tn_tensor *in_groups(tn_tensor *x, int axis, int64_t groups, int64_t size) {
    if (x->error || x->rank == 0)
        return x;
    tn_dims shape = {.rank = 0};
    for (int i = 0; i < x->rank; i++) {
        if (i == axis)
            shape.sizes[shape.rank++] = groups;
        shape.sizes[shape.rank++] = i == axis ? size : x->shape[i];
    }
    return tn_reshape(x, tn_dims_ints(&shape));
}

tn_tensor *tn_group_norm(tn_tensor *x, int64_t num_groups, tn_tensor *weight, tn_tensor *bias,
                         const tn_layer_norm_options *options) {
    const char *op = "group_norm";
    if (check_channels(op, x, TN_TENSORS(weight, bias)) || tn_check_rank(op, x->rank + 1))
        return tn_failure();
    if (num_groups < 1 || x->shape[1] % num_groups)
        return tn_error_tensor(TN_ERROR_BAD_ARGUMENT, op,
                               "%lld channels do not form %lld equal groups",
                               (long long)x->shape[1], (long long)num_groups);
    int64_t size = x->shape[1] / num_groups;
    moment_attrs attrs = {(options ? options : TN_LAYER_NORM())->eps, last_axes(x->rank - 1),
                          x->strides[1] == 1 ? last_axes(x->rank - 2) : 0};
    tn_scope_begin();
    tn_tensor *in[INPUT_COUNT] = {in_groups(x, 1, num_groups, size)}, *variance;
    in[WEIGHT] = in_groups(lined_up(weight, x, 1), 0, num_groups, size);
    in[BIAS] = in_groups(lined_up(bias, x, 0), 0, num_groups, size);
    return tn_scope_end_with(tn_reshape(normalize(op, attrs, in, &variance), tn_shape_of(x)));
}
