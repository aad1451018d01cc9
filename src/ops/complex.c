/* Conjugates, and complex tensors as pairs of real numbers. */
#include "graph/place.h"
#include "graph/write.h"
#include "ops/program.h"
#include "ops/rules.h"

/* These ops leave the first axes alone, so a batch is the same call. */
static void batch(const tn_call *call, const bool *batched, int64_t size, tn_tensor **outputs) {
    (void)batched;
    (void)size;
    outputs[0] = tn_apply(call);
}

static tn_status infer_conj(const tn_call *call, tn_tensor **outputs) {
    if ((outputs[0] = tn_tensor_alias(call->inputs.values[0])))
        outputs[0]->conj ^= true;
    return TN_OK;
}

static void conj_seed(const tn_rule *rule, tn_tensor **results) {
    results[0] = tn_conj(rule->seeds[0]);
}

static const tn_op conj_op = {
    .infer = infer_conj, .is_view = true, .vjp = conj_seed, .jvp = conj_seed, .batch = batch};

static bool is_real(const tn_tensor *x) {
    return x && !x->error && !tn_isdtype(x->dtype, TN_KIND_COMPLEX);
}

tn_tensor *tn_conj(tn_tensor *x) {
    return is_real(x) ? tn_result(tn_retain(x)) : tn_apply(TN_PLAIN_CALL(&conj_op, "conj", x));
}

/* The (real, imaginary) pairs in the storage of a complex tensor, as a new reference. */
static tn_tensor *pairs_of(const char *op, const tn_tensor *x) {
    if (tn_check_rank(op, x->rank + 1))
        return NULL;
    int64_t shape[TN_MAX_RANK], strides[TN_MAX_RANK];
    for (int i = 0; i <= x->rank; i++) {
        shape[i] = i < x->rank ? x->shape[i] : 2;
        strides[i] = i < x->rank ? 2 * x->strides[i] : 1;
    }
    tn_tensor *pairs = tn_tensor_view(x, (tn_ints){shape, x->rank + 1}, strides, 2 * x->offset);
    if (pairs)
        pairs->dtype = tn_real_dtype(x->dtype);
    return pairs;
}

static tn_status infer_as_real(const tn_call *call, tn_tensor **outputs) {
    outputs[0] = pairs_of(call->name, call->inputs.values[0]);
    return TN_OK;
}

static void seed_as_real(const tn_rule *rule, tn_tensor **results) {
    tn_tensor *seed = rule->seeds[0];
    results[0] = tn_view_as_real(seed->conj ? tn_copy(seed) : seed);
}

/* Whether pairs lie in main memory as complex values would. */
static bool are_adjacent(const tn_tensor *pairs) {
    int last = pairs->rank - 1;
    bool fit = pairs->storage && tn_is_at_home(pairs) && pairs->strides[last] == 1 &&
               pairs->offset % 2 == 0;
    for (int i = 0; i < last; i++)
        fit &= pairs->strides[i] % 2 == 0;
    return fit;
}

/* A seed that nothing tracks can be read as complex where it lies. */
static void seed_as_complex(const tn_rule *rule, tn_tensor **results) {
    tn_tensor *seed = rule->seeds[0];
    if (!tn_is_bare(seed) || !are_adjacent(seed)) {
        results[0] = tn_complex_from_pairs(seed);
        return;
    }
    tn_tensor *joined = tn_tensor_view(seed, (tn_ints){seed->shape, seed->rank - 1}, seed->strides,
                                       seed->offset / 2);
    if (joined) {
        joined->dtype = tn_complex_dtype(seed->dtype);
        for (int i = 0; i < joined->rank; i++)
            joined->strides[i] /= 2;
    }
    results[0] = tn_result(joined);
}

static void copy_seed_as_complex(const tn_rule *rule, tn_tensor **results) {
    results[0] = tn_complex_from_pairs(rule->seeds[0]);
}

static const tn_op as_real_op = {.infer = infer_as_real,
                                 .is_view = true,
                                 .vjp = seed_as_complex,
                                 .jvp = seed_as_real,
                                 .batch = batch};

/* A write into the copy would not reach `x`, as its caller expects of a view, so it is refused. */
static tn_tensor *read_only_copy(tn_tensor *x) {
    tn_tensor *copy = tn_copy(x);
    if (copy->storage)
        copy->storage->read_only = true;
    return copy;
}

static tn_tensor *as_real(const char *op, tn_tensor *x) {
    TN_REQUIRE(op, x);
    if (tn_check_dtype(op, x->dtype, TN_KIND_COMPLEX))
        return tn_failure();
    tn_scope_begin();
    return tn_scope_end_with(
        tn_apply(TN_PLAIN_CALL(&as_real_op, op, x->conj ? read_only_copy(x) : x)));
}

tn_tensor *tn_view_as_real(tn_tensor *x) {
    return as_real("view_as_real", x);
}

/* One part of each pair. Needs a scope. A tensor of the highest rank has no room for the axis of
 * pairs, but is empty or has an axis of size 1 to do without. */
static tn_tensor *part_of(const char *op, tn_tensor *x, int part) {
    if (tn_rank(x) < TN_MAX_RANK)
        return tn_select(as_real(op, x), -1, part);
    tn_tensor *fewer = x->count ? tn_squeeze(x, TN_ALL_AXES) : tn_flatten(x, 0, -1);
    return tn_reshape(part_of(op, fewer, part), tn_shape_of(x));
}

static tn_tensor *bare_part(tn_tensor *x, int part) {
    tn_tensor *view = tn_tensor_begin_view(x, x->rank);
    if (!view)
        return tn_failure();
    for (int i = 0; i < x->rank; i++) {
        view->shape[i] = x->shape[i];
        view->strides[i] = 2 * x->strides[i];
    }
    view->count = x->count;
    view->offset = 2 * x->offset + (x->count ? part : 0);
    view->dtype = tn_real_dtype(x->dtype);
    view->conj = false;
    return tn_bare_view(view, x);
}

tn_tensor *tn_real(tn_tensor *x) {
    if (is_real(x))
        return tn_result(tn_retain(x));
    if (x && tn_is_bare(x))
        return bare_part(x, 0);
    TN_REQUIRE("real", x);
    tn_scope_begin();
    return tn_scope_end_with(part_of("real", x->conj ? tn_conj(x) : x, 0));
}

tn_tensor *tn_imag(tn_tensor *x) {
    if (x && tn_is_bare(x) && !is_real(x) && !x->conj)
        return bare_part(x, 1);
    tn_scope_begin();
    return tn_scope_end_with(part_of("imag", x, 1));
}

static tn_status infer_from_pairs(const tn_call *call, tn_tensor **outputs) {
    const tn_tensor *x = call->inputs.values[0];
    TN_TRY(tn_check_dtype(call->name, x->dtype, 1 << TN_F32 | 1 << TN_F64));
    if (x->rank == 0 || x->shape[x->rank - 1] != 2)
        return tn_fail(TN_ERROR_SHAPE_MISMATCH, call->name,
                       "the last axis of shape %s does not have size 2", TN_SHAPE_TEXT(x));
    outputs[0] = tn_tensor_new(call->name, (tn_ints){x->shape, x->rank - 1},
                               tn_complex_dtype(x->dtype), NULL);
    return TN_OK;
}

static tn_status run_from_pairs(const tn_call *call, tn_tensor *const *outputs) {
    tn_tensor *pairs = pairs_of(call->name, outputs[0]);
    tn_status status =
        pairs ? tn_run_copy(call->name, pairs, call->inputs.values[0]) : TN_ERROR_OUT_OF_MEMORY;
    tn_release(pairs);
    return status;
}

static const tn_op from_pairs_op = {.infer = infer_from_pairs,
                                    .run = run_from_pairs,
                                    .vjp = seed_as_real,
                                    .jvp = copy_seed_as_complex,
                                    .batch = batch};

tn_tensor *tn_complex_from_pairs(tn_tensor *x) {
    return tn_apply(TN_PLAIN_CALL(&from_pairs_op, "complex_from_pairs", x));
}
