/* The collectives as ops. Each is linear in all the ranks' inputs together, so its derivative is
 * another collective. */
#include "ops/collective.h"

#include "backend/mpi/world.h"
#include "core/storage.h"
#include "graph/level.h"
#include "graph/place.h"
#include "graph/write.h"
#include "ops/program.h"
#include "ops/rules.h"

static char token_byte;
static tn_storage token_storage = {.references = 1, .data = &token_byte, .bytes = 1};
static tn_tensor token = {.object.references = 1,
                          .storage = &token_storage,
                          .shape = (int64_t[]){1},
                          .strides = (int64_t[]){1},
                          .count = 1,
                          .dtype = TN_U8,
                          .rank = 1};

tn_status tn_launch_collective(const char *op, const tn_collective *what, tn_tensor *t) {
    tn_tensor *outputs[] = {&token, t};
    return tn_run(&(tn_launch){
        TN_PRIMITIVE_COLLECTIVE, op, what, sizeof *what, {&t, t != NULL}, {outputs, t ? 2 : 1}});
}

typedef struct {
    tn_collective_kind kind;
    tn_dist_op op;
    int root;
} collective_attrs;

static const char *const names[] = {[TN_COLLECTIVE_ALL_REDUCE] = "all_reduce",
                                    [TN_COLLECTIVE_REDUCE_SCATTER] = "reduce_scatter",
                                    [TN_COLLECTIVE_ALL_GATHER] = "all_gather",
                                    [TN_COLLECTIVE_BROADCAST] = "broadcast"};

static bool reduces(const collective_attrs *attrs) {
    return attrs->kind == TN_COLLECTIVE_ALL_REDUCE || attrs->kind == TN_COLLECTIVE_REDUCE_SCATTER;
}

/* Runs a collective of `x` on `whole`, which holds its values. */
static tn_status launch(const collective_attrs *attrs, const tn_tensor *x, tn_tensor *whole) {
    static const char *const ops[] = {"sum", "mean", "prod", "max", "min"};
    if (!tn_the_world.joined)
        return TN_OK;
    tn_collective what = {attrs->kind, attrs->op == TN_DIST_MEAN ? TN_DIST_SUM : attrs->op,
                          attrs->root, .errand.digest = tn_digest_ints(0, tn_shape_of(x))};
    char detail[24] = "";
    if (reduces(attrs))
        (void)snprintf(detail, sizeof detail, " (%s)", ops[attrs->op]);
    else if (attrs->kind == TN_COLLECTIVE_BROADCAST)
        (void)snprintf(detail, sizeof detail, " from rank %d", attrs->root);
    (void)snprintf(what.errand.text, sizeof what.errand.text, "%s%s of %s %.60s",
                   names[attrs->kind], detail, tn_dtype_name(x->dtype), TN_SHAPE_TEXT(x));
    return tn_launch_collective(names[attrs->kind], &what, whole);
}

static tn_status infer_collective(const tn_call *call, tn_tensor **outputs) {
    const collective_attrs *attrs = call->attrs;
    const tn_tensor *x = call->inputs.values[0];
    int ranks = tn_the_world.size;
    tn_dims shape;
    tn_dims_set(&shape, tn_shape_of(x));
    if (attrs->kind == TN_COLLECTIVE_REDUCE_SCATTER) {
        if (x->rank == 0 || x->shape[0] % ranks)
            return tn_fail(TN_ERROR_UNEVEN_SPLIT, call->name,
                           "shape %s has no first axis that %d ranks can share evenly",
                           TN_SHAPE_TEXT(x), ranks);
        shape.sizes[0] /= ranks;
    } else if (attrs->kind == TN_COLLECTIVE_ALL_GATHER &&
               __builtin_mul_overflow(x->shape[0], ranks, &shape.sizes[0])) {
        return tn_fail(TN_ERROR_OVERFLOW, call->name, "%d times shape %s is too large", ranks,
                       TN_SHAPE_TEXT(x));
    }
    *outputs = tn_tensor_new(call->name, tn_dims_ints(&shape), x->dtype, NULL);
    return TN_OK;
}

/* This rank's rows of a row-major tensor, in the shape of `part`. */
static tn_tensor *share_of(const tn_tensor *whole, const tn_tensor *part) {
    return tn_give(
        tn_tensor_view(whole, tn_shape_of(part), whole->strides, part->count * tn_the_world.rank));
}

static tn_status fill(const tn_call *call, tn_tensor *x, tn_tensor *y) {
    const collective_attrs *attrs = call->attrs;
    bool gathers = attrs->kind == TN_COLLECTIVE_ALL_GATHER;
    bool scatters = attrs->kind == TN_COLLECTIVE_REDUCE_SCATTER;
    tn_dtype dtype = reduces(attrs) ? tn_compute_dtype(x->dtype) : x->dtype;
    tn_tensor *whole = scatters || dtype != y->dtype
                           ? tn_give(tn_temporary(call->name, tn_shape_of(x), dtype))
                           : y;
    tn_tensor *from = whole && gathers ? share_of(whole, x) : whole;
    tn_tensor *to = whole && scatters ? share_of(whole, y) : whole;
    if (!from || !to)
        return tn_raised();
    TN_TRY(tn_run_copy(call->name, from, x));
    TN_TRY(launch(attrs, x, whole));
    if (attrs->op == TN_DIST_MEAN)
        TN_TRY(tn_divide_(to, tn_scalar_like(to, tn_the_world.size)));
    return to == y ? TN_OK : tn_run_copy(call->name, y, to);
}

static tn_status run_collective(const tn_call *call, tn_tensor *const *outputs) {
    tn_scope_begin();
    fill(call, call->inputs.values[0], *outputs);
    return tn_scope_end_status();
}

static tn_tensor *collective(collective_attrs attrs, tn_tensor *x);

static void collective_vjp(const tn_rule *rule, tn_tensor **grads) {
    static const tn_collective_kind adjoints[] = {
        [TN_COLLECTIVE_ALL_REDUCE] = TN_COLLECTIVE_ALL_REDUCE,
        [TN_COLLECTIVE_REDUCE_SCATTER] = TN_COLLECTIVE_ALL_GATHER,
        [TN_COLLECTIVE_ALL_GATHER] = TN_COLLECTIVE_REDUCE_SCATTER,
        [TN_COLLECTIVE_BROADCAST] = TN_COLLECTIVE_ALL_REDUCE};
    const collective_attrs *attrs = rule->call->attrs;
    *grads = collective((collective_attrs){.kind = adjoints[attrs->kind]}, rule->seeds[0]);
    if (attrs->op == TN_DIST_MEAN)
        *grads = tn_divide(*grads, tn_scalar_like(*grads, tn_the_world.size));
    /* Zeros, not NULL: the collectives further back need every rank. */
    if (attrs->kind == TN_COLLECTIVE_BROADCAST && attrs->root != tn_the_world.rank)
        *grads = tn_chain(tn_scalar_like(*grads, 0), *grads);
}

static void collective_batch(const tn_call *call, const bool *batched, int64_t size,
                             tn_tensor **outputs) {
    (void)batched, (void)size;
    tn_tensor *x = tn_moveaxis(call->inputs.values[0], TN_AXES(0), TN_AXES(-1));
    *outputs =
        tn_moveaxis(collective(*(const collective_attrs *)call->attrs, x), TN_AXES(-1), TN_AXES(0));
}

static const tn_op linear_op = {.infer = infer_collective,
                                .run = run_collective,
                                .vjp = collective_vjp,
                                .jvp = tn_jvp_linear,
                                .batch = collective_batch};
static const tn_op nonlinear_op = {
    .infer = infer_collective, .run = run_collective, .batch = collective_batch};

static tn_status check(const collective_attrs *attrs, tn_tensor *x) {
    const char *op = names[attrs->kind];
    TN_TRY(tn_check_tensors(op, TN_TENSORS(x)));
    TN_TRY(tn_join_world());
    if ((unsigned)attrs->op > TN_DIST_MIN)
        return tn_fail(TN_ERROR_BAD_ARGUMENT, op, "%d is no tn_dist_op", (int)attrs->op);
    if (attrs->root < 0 || attrs->root >= tn_the_world.size)
        return tn_fail(TN_ERROR_BAD_ARGUMENT, op, "there is no rank %d among %d", attrs->root,
                       tn_the_world.size);
    return tn_check_dtype(op, x->dtype,
                          attrs->op == TN_DIST_MEAN  ? TN_KIND_INEXACT
                          : attrs->op >= TN_DIST_MAX ? TN_KIND_BOOL | TN_KIND_REAL
                                                     : TN_KIND_ANY);
}

/* Needs a scope. */
static tn_tensor *collective(collective_attrs attrs, tn_tensor *x) {
    if (check(&attrs, x))
        return tn_failure();
    const tn_op *op = attrs.op <= TN_DIST_MEAN ? &linear_op : &nonlinear_op;
    tn_tensor *y = tn_apply(TN_CALL(op, names[attrs.kind], &attrs, x));
    /* No op is run for an empty result, but another rank's may not be empty. */
    if (!y->error && y->count == 0 && !tn_is_meta(y) && launch(&attrs, x, NULL))
        return tn_failure();
    return y;
}

static bool needs_no_copy(const collective_attrs *attrs, tn_tensor *t) {
    return !tn_this_thread.trace && !tn_this_thread.checkpoint && t->storage && t->storage->data &&
           tn_is_plain(t) && !tn_write_is_tracked(t) && !t->conj &&
           tn_is_contiguous(t, TN_ROW_MAJOR) && attrs->op != TN_DIST_MEAN &&
           (!reduces(attrs) || tn_compute_dtype(t->dtype) == t->dtype);
}

static tn_status in_place(collective_attrs attrs, tn_tensor *t) {
    TN_TRY(check(&attrs, t));
    TN_TRY(tn_check_writable(names[attrs.kind], t));
    if (needs_no_copy(&attrs, t)) {
        tn_storage_touch(t->storage);
        return launch(&attrs, t, t);
    }
    tn_scope_begin();
    tn_copy_from(t, collective(attrs, t));
    return tn_scope_end_status();
}

tn_status tn_dist_all_reduce(tn_tensor *t, tn_dist_op op) {
    return in_place((collective_attrs){TN_COLLECTIVE_ALL_REDUCE, op, 0}, t);
}

tn_status tn_dist_broadcast(tn_tensor *t, int src) {
    return in_place((collective_attrs){TN_COLLECTIVE_BROADCAST, .root = src}, t);
}

tn_tensor *tn_dist_all_gather(tn_tensor *x) {
    TN_REQUIRE("all_gather", x);
    tn_scope_begin();
    return tn_scope_end_with(collective((collective_attrs){.kind = TN_COLLECTIVE_ALL_GATHER},
                                        x->rank ? x : tn_unsqueeze(x, 0)));
}

tn_tensor *tn_dist_reduce_scatter(tn_tensor *x, tn_dist_op op) {
    tn_scope_begin();
    return tn_scope_end_with(
        collective((collective_attrs){TN_COLLECTIVE_REDUCE_SCATTER, op, 0}, x));
}

tn_status tn_dist_barrier(void) {
    static const tn_collective barrier = {TN_COLLECTIVE_BARRIER, .errand.text = "barrier"};
    TN_TRY(tn_join_world());
    return tn_the_world.joined ? tn_launch_collective("barrier", &barrier, NULL) : TN_OK;
}
