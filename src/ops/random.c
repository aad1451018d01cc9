/* Distributions, as kernel programs over the RANDOM primitive, and dropout. */
#include "kernel/random.h"

#include "backend/mpi/carrier.h"
#include "kernel/emit.h"
#include "ops/generator.h"
#include "ops/program.h"
#include "ops/reduce.h"
#include "ops/rules.h"
#include "ops/sort.h"

#include <float.h>
#include <math.h>

typedef enum {
    DRAW_PLAIN,   /* what the primitive gives for the dtype */
    DRAW_UNIFORM, /* from a to below b */
    DRAW_NORMAL   /* of mean a and deviation b */
} draw_kind;

/* The input is a state, or a batch of them along leading axes, which the result then has too. */
typedef struct {
    draw_kind kind;
    tn_dtype dtype;
    tn_random_params params;
    double a, b;
} distribution;

typedef struct {
    distribution law;
    int64_t rank, sizes[TN_MAX_RANK];
} draw_attrs;

static tn_status infer_draw(const tn_call *call, tn_tensor **outputs) {
    const draw_attrs *attrs = call->attrs;
    const tn_tensor *states = call->inputs.values[0];
    TN_TRY(tn_check_rank(call->name, states->rank - 1 + attrs->rank));
    tn_dims shape;
    tn_dims_set(&shape, (tn_ints){states->shape, states->rank - 1});
    for (int axis = 0; axis < attrs->rank; axis++)
        shape.sizes[shape.rank++] = attrs->sizes[axis];
    *outputs = tn_tensor_new(call->name, tn_dims_ints(&shape), attrs->law.dtype, NULL);
    return TN_OK;
}

static tn_status run_primitive(const tn_call *call, tn_tensor *output) {
    const tn_random_params *params = &((const draw_attrs *)call->attrs)->law.params;
    return tn_run(&(tn_launch){
        TN_PRIMITIVE_RANDOM, call->name, params, sizeof *params, call->inputs, {&output, 1}});
}

/* A value that rounds up to the upper end starts again at the lower one. */
static tn_status run_uniform(const tn_call *call, const distribution *law, tn_tensor *fractions,
                             tn_tensor *values) {
    tn_program code, *program = &code;
    tn_program_begin(program, fractions->dtype);
    tn_register fraction = tn_emit_load(program, 0, fractions->dtype);
    tn_register value = CAST(ADD(K(law->a), MUL(fraction, K(law->b - law->a))), values->dtype);
    tn_emit_store(program, WHERE(LT(value, CAST(K(law->b), values->dtype)), value, K(law->a)));
    return tn_run_program(call->name, program, TN_TENSORS(fractions), &values);
}

/* `length` columns of a matrix from `start`, in the scope. */
static tn_tensor *columns(tn_tensor *matrix, int64_t start, int64_t length) {
    return tn_result(
        tn_tensor_view(matrix, TN_SHAPE(matrix->shape[0], length), matrix->strides, start));
}

/* Box and Muller's transform of some columns of the first half of the fractions, with their
 * partners in the second half, into the same columns of the values: into one half or both. */
static tn_status run_normal(const tn_call *call, const distribution *law, tn_tensor *fractions,
                            tn_tensor *values, int64_t start, int64_t length, int halves) {
    if (length == 0)
        return TN_OK;
    tn_program code, *program = &code;
    tn_program_begin(program, fractions->dtype);
    tn_register u = tn_emit_load(program, 0, fractions->dtype),
                v = tn_emit_load(program, 1, fractions->dtype);
    tn_register radius = SQRT(MUL(K(-2), LOG(SUB(K(1), u)))), angle = MUL(K(2 * M_PI), v);
    if (law->b != 1)
        radius = MUL(radius, K(law->b));
    tn_tensor *inputs[2], *outputs[2];
    for (int half = 0; half < 2; half++) {
        int64_t first = start + half * fractions->shape[1] / 2;
        TN_TRY(tn_status_of(inputs[half] = columns(fractions, first, length)));
        if (half == halves)
            break;
        TN_TRY(tn_status_of(outputs[half] = columns(values, first, length)));
        tn_register value = MUL(radius, half ? SIN(angle) : COS(angle));
        tn_emit_store(program, law->a == 0 ? value : ADD(value, K(law->a)));
    }
    return tn_run_program(call->name, program, (tn_tensors){inputs, 2}, outputs);
}

/* The fractions are drawn into the values themselves, where they fit. */
static tn_status fill_inexact(const tn_call *call, const distribution *law, tn_tensor *output) {
    const tn_tensor *states = call->inputs.values[0];
    int64_t draws = states->count / 2;
    int64_t length = output->count / draws * (tn_isdtype(output->dtype, TN_KIND_COMPLEX) ? 2 : 1);
    tn_tensor *values =
        tn_result(tn_tensor_view(output, TN_SHAPE(draws, length), (int64_t[]){length, 1}, 0));
    TN_TRY(tn_status_of(values));
    values->dtype = tn_real_dtype(output->dtype);
    tn_dtype wide = tn_compute_dtype(values->dtype);
    int64_t needed = law->kind == DRAW_NORMAL ? length + length % 2 : length;
    tn_tensor *fractions = wide == values->dtype && needed == length
                               ? values
                               : tn_result(tn_temporary(call->name, TN_SHAPE(draws, needed), wide));
    TN_TRY(tn_status_of(fractions));
    TN_TRY(run_primitive(call, fractions));
    if (law->kind == DRAW_UNIFORM)
        return fractions == values && law->a == 0 && law->b == 1
                   ? TN_OK
                   : run_uniform(call, law, fractions, values);
    TN_TRY(run_normal(call, law, fractions, values, 0, length / 2, 2));
    return run_normal(call, law, fractions, values, length / 2, length % 2, 1);
}

static tn_status run_draw(const tn_call *call, tn_tensor *const *outputs) {
    const distribution *law = &((const draw_attrs *)call->attrs)->law;
    if (law->kind == DRAW_PLAIN)
        return run_primitive(call, *outputs);
    tn_scope_begin();
    fill_inexact(call, law, *outputs);
    return tn_scope_end_status();
}

static const tn_op draw_op = {
    .infer = infer_draw, .run = run_draw, .creates = true, .batch = tn_batch_broadcast};

/* A refused call, or one on the meta device, leaves the generator where it was. */
static tn_tensor *draw_for_rank(const char *op, tn_ints shape, distribution law,
                                tn_generator *generator, int rank) {
    int64_t count;
    if (tn_check_shape(op, shape, law.dtype, &count))
        return tn_failure();
    if (tn_current_device() == TN_META)
        return tn_empty(shape, law.dtype);
    draw_attrs attrs;
    attrs.law = law;
    attrs.rank = shape.count;
    for (int axis = 0; axis < shape.count; axis++)
        attrs.sizes[axis] = shape.values[axis];
    size_t bytes = offsetof(draw_attrs, sizes) + (size_t)shape.count * sizeof(int64_t);
    tn_scope_begin();
    tn_tensor *state = tn_state_for_rank(tn_next_state(op, generator), rank);
    return tn_scope_end_with(tn_apply(&(tn_call){&draw_op, op, {&state, 1}, &attrs, bytes, 1}));
}

static tn_tensor *draw(const char *op, tn_ints shape, distribution law, tn_generator *generator) {
    return draw_for_rank(op, shape, law, generator, 0);
}

tn_tensor *tn_dropout_words(const char *op, tn_ints shape) {
    distribution law = {DRAW_PLAIN, TN_I64, .params.bound = 1ULL << 32};
    return tn_astype(draw_for_rank(op, shape, law, NULL, tn_the_world.rank), TN_U32);
}

/* A draw on the device of `like`. Needs a scope. */
static tn_tensor *draw_like(const char *op, tn_tensor *like, tn_ints shape, distribution law,
                            tn_generator *generator) {
    tn_use_device(tn_device_of(like));
    return draw(op, shape, law, generator);
}

static bool is_finite_in(double value, tn_dtype dtype) {
    double element[2];
    return tn_store_number("", element, dtype, tn_float(value)) == TN_OK &&
           isfinite(tn_load_number(element, dtype).real);
}

static tn_tensor *uniform(const char *op, tn_ints shape, double low, double high, tn_dtype dtype,
                          tn_generator *generator) {
    if (tn_check_dtype(op, dtype, TN_KIND_INEXACT))
        return tn_failure();
    if (!(low <= high) || !is_finite_in(low, dtype) || !is_finite_in(high, dtype) ||
        !is_finite_in(high - low, tn_compute_dtype(dtype)))
        return tn_error_tensor(TN_ERROR_BAD_ARGUMENT, op,
                               "the range from %g to %g must rise, and be finite in %s", low, high,
                               tn_dtype_name(dtype));
    return draw(op, shape, (distribution){DRAW_UNIFORM, dtype, .a = low, .b = high}, generator);
}

tn_tensor *tn_rand(tn_ints shape, tn_dtype dtype, tn_generator *generator) {
    return uniform("rand", shape, 0, 1, dtype, generator);
}

tn_tensor *tn_uniform(tn_ints shape, double low, double high, tn_dtype dtype,
                      tn_generator *generator) {
    return uniform("uniform", shape, low, high, dtype, generator);
}

static tn_tensor *normal(const char *op, tn_ints shape, double mean, double std, tn_dtype dtype,
                         tn_generator *generator) {
    if (tn_check_dtype(op, dtype, TN_KIND_INEXACT))
        return tn_failure();
    if (!isfinite(mean) || !isfinite(std) || std < 0)
        return tn_error_tensor(
            TN_ERROR_BAD_ARGUMENT, op,
            "mean %g and deviation %g must be finite, and the deviation not negative", mean, std);
    if (!tn_isdtype(dtype, TN_KIND_COMPLEX))
        return draw(op, shape, (distribution){DRAW_NORMAL, dtype, .a = mean, .b = std}, generator);
    tn_scope_begin();
    tn_tensor *centred =
        draw(op, shape, (distribution){DRAW_NORMAL, dtype, .b = std * M_SQRT1_2}, generator);
    return tn_scope_end_with(mean == 0 ? centred : tn_add(centred, tn_scalar(mean, dtype)));
}

tn_tensor *tn_randn(tn_ints shape, tn_dtype dtype, tn_generator *generator) {
    return normal("randn", shape, 0, 1, dtype, generator);
}

tn_tensor *tn_normal(tn_ints shape, double mean, double std, tn_dtype dtype,
                     tn_generator *generator) {
    return normal("normal", shape, mean, std, dtype, generator);
}

tn_tensor *tn_randint(tn_ints shape, int64_t low, int64_t high, tn_dtype dtype,
                      tn_generator *generator) {
    const char *op = "randint";
    double element[2];
    if (low >= high)
        return tn_error_tensor(TN_ERROR_BAD_ARGUMENT, op,
                               "there is no integer from %lld to below %lld", (long long)low,
                               (long long)high);
    if (tn_check_dtype(op, dtype, TN_KIND_ANY) ||
        tn_store_number(op, element, dtype, tn_int(low)) ||
        tn_store_number(op, element, dtype, tn_int(high - 1)))
        return tn_failure();
    distribution law = {DRAW_PLAIN, TN_I64, .params = {(uint64_t)high - (uint64_t)low, low}};
    tn_scope_begin();
    return tn_scope_end_with(tn_astype(draw(op, shape, law, generator), dtype));
}

/* Of n draws of 64 bits, two are equal with probability n^2 / 2^65. */
tn_tensor *tn_randperm(int64_t count, tn_generator *generator) {
    tn_scope_begin();
    tn_tensor *keys =
        draw("randperm", TN_SHAPE(count), (distribution){DRAW_PLAIN, .dtype = TN_U64}, generator);
    return tn_scope_end_with(tn_argsort(keys, 0, false));
}

/* These two pass where the values cannot be read, and fail for a NaN. They need a scope. */
static bool none_below(tn_tensor *x, double low) {
    return x->error || !x->count || !tn_is_readable(x) ||
           tn_item(tn_min(x, TN_ALL_AXES, false)) >= low;
}

static bool none_above(tn_tensor *x, double high) {
    return x->error || !x->count || !tn_is_readable(x) ||
           tn_item(tn_max(x, TN_ALL_AXES, false)) <= high;
}

static tn_tensor *end_refusing(const char *op, const char *rule) {
    return tn_scope_end_with(tn_error_tensor(TN_ERROR_BAD_ARGUMENT, op, "%s", rule));
}

tn_tensor *tn_bernoulli(tn_tensor *probabilities, tn_generator *generator) {
    const char *op = "bernoulli";
    TN_REQUIRE(op, probabilities);
    if (tn_check_dtype(op, probabilities->dtype, TN_KIND_FLOAT))
        return tn_failure();
    tn_scope_begin();
    tn_tensor *p = tn_astype(tn_detach(probabilities), tn_compute_dtype(probabilities->dtype));
    if (!none_below(p, 0) || !none_above(p, 1))
        return end_refusing(op, "every probability must be from 0 to 1");
    tn_tensor *fractions =
        draw_like(op, p, tn_shape(p), (distribution){DRAW_PLAIN, .dtype = p->dtype}, generator);
    return tn_scope_end_with(tn_astype(tn_less(fractions, p), probabilities->dtype));
}

/* Sampling by weights. These need a scope. */

enum { SHORT_BLOCK = 16, LONG_BLOCK = 128, LONG_ROW = 1024 };

/* `count` f64 fractions for each row. */
static tn_tensor *fractions_for(tn_tensor *rows, int64_t count, tn_generator *generator) {
    TN_REQUIRE("multinomial", rows);
    tn_dims shape;
    tn_dims_set(&shape, tn_shape(rows));
    shape.sizes[shape.rank - 1] = count;
    return draw_like("multinomial", rows, tn_dims_ints(&shape),
                     (distribution){DRAW_PLAIN, .dtype = TN_F64}, generator);
}

/* With replacement: the first entries at which a row's running sum passes random shares of all. */
static tn_tensor *sample(tn_tensor *weights, int64_t samples, tn_generator *generator) {
    tn_tensor *fractions = fractions_for(weights, samples, generator);
    if (samples == 0)
        return tn_astype(fractions, TN_I64);
    tn_tensor *sums = tn_cumulative_sum(tn_astype(weights, TN_F64), -1, false);
    tn_tensor *goals = tn_multiply(fractions, tn_slice(sums, -1, -1, TN_NONE, 1));
    return tn_search_rows("multinomial", tn_slice(sums, -1, 0, -1, 1), goals, TN_SIDE_RIGHT);
}

/* A running sum is slow, so a few samples of a long row each choose a block, and then within it. */
static tn_tensor *sample_in_blocks(tn_tensor *weights, int64_t samples, tn_generator *generator) {
    TN_REQUIRE("multinomial", weights);
    int rank = weights->rank;
    int64_t size = weights->shape[rank - 1], block = SHORT_BLOCK;
    while (block < LONG_BLOCK && block * block * samples < size)
        block *= 2;
    tn_dims shape;
    tn_dims_set(&shape, tn_shape(weights));
    shape.sizes[rank - 1] = (size - 1) / block + 1;
    shape.sizes[shape.rank++] = block;
    if (size % block)
        weights = tn_nn_pad(weights, TN_INTS(0, block - size % block), NULL);
    tn_tensor *blocks = tn_reshape(weights, tn_dims_ints(&shape));
    tn_tensor *totals = tn_reduce(
        "multinomial", blocks, (tn_reduce_params){1ULL << rank, 1, TN_REDUCE_SUM, .dtype = TN_F64});
    tn_tensor *chosen = sample(totals, samples, generator);
    tn_tensor *within =
        sample(tn_take_along_axis(blocks, tn_unsqueeze(chosen, -1), -2), 1, generator);
    return tn_add(tn_multiply(chosen, tn_scalar(block, TN_I64)), tn_squeeze(within, TN_AXES(-1)));
}

/* Without replacement: the first to ring of exponential clocks that run at the weights' rates. */
static tn_tensor *race(tn_tensor *weights, int64_t samples, tn_generator *generator) {
    tn_tensor *fractions = fractions_for(weights, tn_size(weights, -1), generator);
    tn_tensor *times = tn_negative(tn_log(fractions)), *winners = NULL;
    tn_tensor *speeds = tn_subtract(tn_log(tn_astype(weights, TN_F64)), tn_log(times));
    return tn_topk(speeds, samples, -1, true, NULL, &winners) ? tn_failure() : winners;
}

tn_tensor *tn_multinomial(tn_tensor *weights, int64_t samples, bool replacement,
                          tn_generator *generator) {
    const char *op = "multinomial";
    TN_REQUIRE(op, weights);
    int axis = -1;
    if (tn_check_dtype(op, weights->dtype, TN_KIND_FLOAT) ||
        tn_check_axis(op, &axis, weights->rank))
        return tn_failure();
    int64_t needed = replacement ? samples > 0 : samples;
    if (samples < 0 || needed > weights->shape[axis])
        return tn_error_tensor(
            TN_ERROR_BAD_ARGUMENT, op, "cannot draw %lld of %lld entries %s replacement",
            (long long)samples, (long long)weights->shape[axis], replacement ? "with" : "without");
    tn_scope_begin();
    tn_tensor *w = tn_detach(weights);
    tn_tensor *largest = weights->shape[axis] ? tn_max(w, TN_AXES(-1), true) : w;
    if (!none_below(w, 0) || !none_above(largest, DBL_MAX))
        return end_refusing(op, "every weight must be finite and not negative");
    if (needed == 1 && !none_below(largest, DBL_TRUE_MIN))
        return end_refusing(op, "each row needs a positive weight");
    if (needed > 1 && !none_below(tn_count_nonzero(w, TN_AXES(-1), false), (double)needed))
        return end_refusing(op, "each row needs a positive weight for each sample");
    if (!replacement && samples != 1)
        return tn_scope_end_with(race(w, samples, generator));
    if (weights->dtype == TN_F64 && samples > 0)
        w = tn_divide(w, largest); /* so that their sum cannot overflow */
    bool in_blocks = samples > 0 && weights->rank < TN_MAX_RANK &&
                     weights->shape[axis] >= LONG_ROW &&
                     weights->shape[axis] / samples >= 4 * SHORT_BLOCK;
    return tn_scope_end_with(in_blocks ? sample_in_blocks(w, samples, generator)
                                       : sample(w, samples, generator));
}

/* The inputs are `x` and the mask of what is kept, and the attribute is the scale. */
static void dropout_program(const tn_call *call, tn_program *program) {
    tn_dtype dtype = call->inputs.values[0]->dtype;
    tn_program_begin(program, tn_compute_dtype(dtype));
    tn_register x = tn_emit_load(program, 0, dtype), kept = tn_emit_load(program, 1, TN_BOOL);
    tn_emit_store(program, WHERE(kept, MUL(x, K(*(const double *)call->attrs)), K(0)));
}

static tn_status infer_dropout(const tn_call *call, tn_tensor **outputs) {
    *outputs = tn_infer_broadcast(call->name, call->inputs, call->inputs.values[0]->dtype);
    return TN_OK;
}

static tn_status run_dropout(const tn_call *call, tn_tensor *const *outputs) {
    tn_program program;
    dropout_program(call, &program);
    return tn_run_program(call->name, &program, call->inputs, outputs);
}

static unsigned saves_mask(const tn_call *call, const bool *wanted) {
    (void)call, (void)wanted;
    return TN_SAVE_INPUT(1);
}

/* The op is linear in `x` and its own adjoint, so this is both of its derivatives. */
static void drop_seed(const tn_rule *rule, tn_tensor **results) {
    tn_tensor *inputs[] = {rule->seeds[0], rule->inputs[1]};
    tn_call call = tn_call_on(rule->call, inputs);
    results[0] = tn_apply(&call);
}

static const tn_op dropout_op = {.infer = infer_dropout,
                                 .run = run_dropout,
                                 .saves = saves_mask,
                                 .vjp = drop_seed,
                                 .jvp = drop_seed,
                                 .batch = tn_batch_broadcast};

tn_tensor *tn_dropout(tn_tensor *x, double p, bool training) {
    const char *op = "dropout";
    TN_REQUIRE(op, x);
    if (tn_check_dtype(op, x->dtype, TN_KIND_INEXACT))
        return tn_failure();
    if (!(p >= 0 && p <= 1))
        return tn_error_tensor(TN_ERROR_BAD_ARGUMENT, op,
                               "the probability must be from 0 to 1, not %g", p);
    if (!training || p == 0)
        return tn_result(tn_retain(x));
    tn_scope_begin();
    double scale = p < 1 ? 1 / (1 - p) : 0;
    distribution law = {DRAW_PLAIN, TN_BOOL, .params.bound = (uint64_t)(p * 0x1p32)};
    tn_use_device(tn_device_of(x));
    tn_tensor *kept = p < 1 ? draw_for_rank(op, tn_shape(x), law, NULL, tn_the_world.rank)
                            : tn_scalar(0, TN_BOOL);
    return tn_scope_end_with(tn_apply(TN_CALL(&dropout_op, op, &scale, x, kept)));
}
