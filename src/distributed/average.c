/* Averaging gradients while backward runs.
 *
 * Parameters are taken from the last to the first, which is about the order that their gradients
 * come in, and is the same on every rank whatever its graph. A rank with weight n, of N in all,
 * puts `gradient * n / N + earlier gradient / ranks` into a bucket, and the buckets are summed. The
 * new gradients are views of them. */
#include "distributed/replicas.h"

#include "backend/mpi/world.h"
#include "core/arena.h"
#include "graph/place.h"
#include "graph/trace.h"
#include "kernel/emit.h"
#include "ops/collective.h"
#include "ops/program.h"

#include <inttypes.h>
#include <tenon/tenon.h>

#define OP "backward"

enum { SLOT_ALIGNMENT = 16 }; /* in elements, for the optimizer's vector loads */

typedef struct {
    const tn_replicas *replicas;
    tn_leaf *leaf;
    tn_tensor *share;  /* n / N */
    bool wanted;       /* some rank has a gradient for it, or is compiled and cannot tell */
    tn_tensor *users;  /* how many have one, if the leaf's `in_use` is to say so */
    int bucket_end;    /* in the first entry of a bucket */
    tn_tensor *bucket; /* likewise, once it has left */
    tn_tensor *grad;
} entry;

/* All of it belongs to the pass's scope. */
typedef struct {
    int count;
    int sent; /* entries */
    entry entries[];
} averaging;

static tn_dtype wire_dtype(const entry *e) {
    return tn_compute_dtype(e->leaf->layout->dtype);
}

static int64_t slot_size(const entry *e) {
    int64_t count = e->leaf->layout->count;
    return e->wanted ? (count + SLOT_ALIGNMENT - 1) / SLOT_ALIGNMENT * SLOT_ALIGNMENT : 0;
}

/* What the ranks sum before any gradient: their weights, how many of them are compiled, and then
 * for each parameter how many have a gradient for it. */
enum { CENSUS_WEIGHT, CENSUS_COMPILED, CENSUS_USERS };

/* It starts as true without a launch, which each replay would repeat. */
static tn_status start_doubting(tn_leaf *leaf) {
    if (leaf->in_use)
        return TN_OK;
    tn_tensor *in_use = tn_tensor_new(OP, TN_NO_AXES, TN_BOOL, NULL);
    if (!in_use || tn_allocate_on(in_use, TN_CPU)) {
        tn_release(in_use);
        return tn_raised();
    }
    *(bool *)tn_address(in_use) = true;
    tn_make_lasting(in_use);
    leaf->in_use = in_use;
    return TN_OK;
}

/* This rank's part of the census. `values` gets what the host knows of it. */
static tn_tensor *fill_in_census(const entry *entries, int count, const tn_walker *walker,
                                 double *values) {
    values[CENSUS_COMPILED] = tn_this_thread.trace != NULL;
    for (int i = 0; i < count; i++) {
        tn_leaf *leaf = entries[i].leaf;
        values[CENSUS_USERS + i] =
            tn_walk_reaches(walker, leaf) || (tn_leaf_grad(leaf) && !leaf->in_use);
    }
    int64_t size = CENSUS_USERS + count;
    tn_tensor *census =
        tn_copy(tn_from_data(values, (size_t)size * sizeof(double), TN_SHAPE(size), TN_F64));
    for (int i = 0; i < count; i++) {
        bool in_doubt = values[CENSUS_USERS + i] == 0 && entries[i].leaf->in_use;
        tn_tensor *counts = in_doubt ? tn_leaf_grad_counts(entries[i].leaf) : NULL;
        if (counts && tn_copy_from(tn_select(census, 0, CENSUS_USERS + i),
                                   tn_astype(tn_to(counts, TN_CPU), TN_F64)))
            return tn_failure();
    }
    return census;
}

/* A recording cannot read the sums, and knows only its own rank's part. So if any rank is compiled,
 * every parameter gets a gradient, and its leaf's `in_use` tells whether that stands for none. */
static tn_status take_census(entry *entries, int count, const tn_walker *walker) {
    const tn_replicas *replicas = entries->replicas;
    size_t bytes = (CENSUS_USERS + (size_t)count) * sizeof(double);
    double *values = tn_scope_alloc(1, bytes);
    if (!values)
        return TN_ERROR_OUT_OF_MEMORY;
    tn_tensor *census = fill_in_census(entries, count, walker, values);
    tn_tensor *total = tn_select(census, 0, CENSUS_WEIGHT);
    TN_TRY(tn_copy_from(total, replicas->weight));
    tn_collective what = {.kind = TN_COLLECTIVE_ALL_REDUCE};
    (void)snprintf(what.errand.text, sizeof what.errand.text, "backward into %d parameters%s",
                   count, replicas->syncs ? "" : " under no_sync");
    TN_TRY(tn_launch_collective(OP, &what, census));
    TN_TRY(tn_this_thread.trace ? TN_OK : tn_to_data(census, values, bytes));
    tn_tensor *share = tn_where(tn_equal(total, tn_scalar(0, TN_F64)), tn_scalar(0, TN_F64),
                                tn_divide(replicas->weight, total));
    for (int i = 0; i < count; i++) {
        entry *e = &entries[i];
        bool is_used = values[CENSUS_USERS + i] > 0;
        e->share = share;
        e->wanted = is_used || values[CENSUS_COMPILED] > 0;
        TN_TRY(e->wanted && !is_used ? start_doubting(e->leaf) : TN_OK);
        if (tn_leaf_in_use(e->leaf))
            TN_TRY(tn_status_of(e->users = tn_select(census, 0, CENSUS_USERS + i)));
    }
    return tn_status_of(share);
}

static bool can_share_bucket(const entry *a, const entry *b) {
    return a->replicas == b->replicas && a->leaf->device == b->leaf->device &&
           wire_dtype(a) == wire_dtype(b);
}

static void cut_buckets(averaging *a) {
    for (int first = 0, end; first < a->count; first = end) {
        entry *e = &a->entries[first];
        int64_t bytes = 0;
        for (end = first; end < a->count && can_share_bucket(e, &a->entries[end]) &&
                          bytes < e->replicas->options.bucket_bytes;
             end++)
            bytes += slot_size(&a->entries[end]) * tn_itemsize(wire_dtype(e));
        e->bucket_end = end;
    }
}

/* A leaf that is listed twice, as a tied weight may be, counts once. */
static tn_status add_entries(averaging *a, const tn_replicas *replicas, tn_table *seen,
                             const tn_walker *walker) {
    bool takes_part = tn_replicas_syncs(replicas) || replicas->options.weighted;
    int first = a->count;
    for (int i = replicas->count - 1; i >= 0; i--) {
        tn_leaf *leaf = tn_collecting_leaf(replicas->parameters[i]);
        if (tn_this_thread.trace)
            TN_TRY(tn_trace_tensor(tn_this_thread.trace, replicas->parameters[i]));
        if (!leaf || tn_table_find(seen, (uintptr_t)leaf) >= 0)
            continue;
        TN_TRY(tn_table_set(seen, (uintptr_t)leaf, 0));
        if (takes_part)
            a->entries[a->count++] = (entry){.replicas = replicas, .leaf = leaf};
        else if (tn_walk_reaches(walker, leaf) && tn_leaf_in_use(leaf))
            TN_TRY(tn_fill_(leaf->in_use, 1));
    }
    return a->count > first ? take_census(a->entries + first, a->count - first, walker) : TN_OK;
}

static tn_status begin(tn_walker *walker, void **state) {
    tn_replicas **reached = tn_reached_replicas(walker);
    if (!reached || !*reached)
        return reached ? TN_OK : TN_ERROR_OUT_OF_MEMORY;
    if (tn_is_grad_enabled())
        return tn_fail(TN_ERROR_NO_DERIVATIVE, OP,
                       "an averaged gradient has no history; use autograd.grad with create_graph");
    size_t most = 0;
    for (tn_replicas **r = reached; *r; r++)
        most += (size_t)(*r)->count;
    averaging *a = tn_scope_alloc(1, sizeof *a + most * sizeof(entry));
    if (!a)
        return TN_ERROR_OUT_OF_MEMORY;
    tn_table seen = {0};
    tn_status status = TN_OK;
    for (tn_replicas **r = reached; !status && *r; r++)
        status = add_entries(a, *r, &seen, walker);
    tn_table_free(&seen);
    cut_buckets(a);
    *state = a;
    return status;
}

/* target = fresh * share * to_fresh + earlier * to_earlier, where NULL is zero. */
static tn_status blend(tn_tensor *target, const entry *e, tn_tensor *fresh, double to_fresh,
                       tn_tensor *earlier, double to_earlier) {
    tn_program body, *program = &body;
    tn_program_begin(program, target->dtype);
    tn_tensor *inputs[3];
    int count = 0;
    tn_register sum = 0;
    if (fresh) {
        inputs[count++] = fresh;
        inputs[count++] =
            tn_astype(to_fresh == 1 ? e->share : tn_multiply(e->share, tn_scalar(to_fresh, TN_F64)),
                      target->dtype);
        sum =
            CHAIN(tn_emit_load(program, 1, target->dtype), tn_emit_load(program, 0, fresh->dtype));
    }
    if (earlier) {
        tn_register term = MUL(tn_emit_load(program, count, earlier->dtype), K(to_earlier));
        inputs[count++] = earlier;
        sum = fresh ? ADD(sum, term) : term;
    }
    tn_emit_store(program, count ? sum : K(0));
    return tn_apply_program_into(OP, program, (tn_tensors){inputs, count}, &target);
}

/* Without synchronizing, a rank keeps as much more as the later mean over the ranks takes away. */
static tn_status fill_slot(entry *e, tn_walker *walker, const tn_tensor *bucket, int64_t offset) {
    const tn_tensor *layout = e->leaf->layout;
    int64_t padding = slot_size(e) - layout->count;
    double ranks = tn_the_world.size;
    bool syncs = e->replicas->syncs;
    if (!(e->grad = tn_give(tn_tensor_view(bucket, tn_shape_of(layout), layout->strides, offset))))
        return TN_ERROR_OUT_OF_MEMORY;
    tn_scope_begin();
    tn_tensor *fresh = tn_walk_take(walker, e->leaf);
    if (!fresh || !fresh->error)
        blend(e->grad, e, fresh, syncs ? 1 : ranks, tn_leaf_grad(e->leaf), syncs ? 1 / ranks : 1);
    tn_tensor *gap = padding ? tn_give(tn_tensor_view(bucket, TN_SHAPE(padding), bucket->strides,
                                                      offset + layout->count))
                             : NULL;
    if (gap)
        tn_run_zero(OP, gap);
    return tn_scope_end_status();
}

static tn_status send_bucket(averaging *a, tn_walker *walker) {
    entry *first = &a->entries[a->sent], *end = &a->entries[first->bucket_end];
    tn_collective what = {.kind = TN_COLLECTIVE_ALL_REDUCE, .only_starts = true};
    int64_t size = 0;
    for (entry *e = first; e < end; e++) {
        const tn_tensor *layout = e->leaf->layout;
        what.errand.digest = tn_digest_ints(tn_digest_ints(what.errand.digest, tn_shape(layout)),
                                            tn_strides(layout));
        size += slot_size(e);
    }
    (void)snprintf(what.errand.text, sizeof what.errand.text,
                   "the average of %" PRId64 " %s gradient values, from parameter %d from the end",
                   size, tn_dtype_name(wire_dtype(first)), a->sent);
    tn_device outer = tn_current_device();
    tn_use_space(first->leaf->device);
    tn_tensor *bucket = tn_give(tn_temporary(OP, TN_SHAPE(size), wire_dtype(first)));
    tn_use_space(outer);
    if (!bucket)
        return tn_raised();
    int64_t offset = 0;
    for (entry *e = first; e < end; offset += slot_size(e++))
        TN_TRY(e->wanted ? fill_slot(e, walker, bucket, offset) : TN_OK);
    a->sent = first->bucket_end;
    first->bucket = first->replicas->syncs && size ? bucket : NULL;
    return first->bucket ? tn_launch_collective(OP, &what, bucket) : TN_OK;
}

static bool is_bucket_ready(const averaging *a, const tn_walker *walker) {
    for (int i = a->entries[a->sent].bucket_end - 1; i >= a->sent; i--)
        if (!tn_walk_is_done_with(walker, a->entries[i].leaf))
            return false;
    return true;
}

static tn_status advance(tn_walker *walker, void *state) {
    averaging *a = state;
    while (a->sent < a->count && is_bucket_ready(a, walker))
        TN_TRY(send_bucket(a, walker));
    return TN_OK;
}

static tn_status deliver(averaging *a) {
    static const tn_collective wait = {.kind = TN_COLLECTIVE_WAIT};
    for (entry *e = a->entries; e < a->entries + a->count; e++)
        TN_TRY(e->bucket ? tn_launch_collective(OP, &wait, e->bucket) : TN_OK);
    for (entry *e = a->entries; e < a->entries + a->count; e++)
        if (e->grad && e->grad->dtype != e->leaf->layout->dtype)
            TN_TRY(tn_status_of(e->grad = tn_astype(e->grad, e->leaf->layout->dtype)));
    for (entry *e = a->entries; e < a->entries + a->count; e++)
        TN_TRY(e->users ? tn_copy_from(e->leaf->in_use, tn_astype(e->users, TN_BOOL)) : TN_OK);
    for (entry *e = a->entries; e < a->entries + a->count; e++)
        if (e->grad)
            tn_leaf_set_grad(e->leaf, e->grad);
    return TN_OK;
}

static tn_status end(void *state, tn_status status) {
    status = status ? status : deliver(state);
    if (status)
        tn_abandon_collectives();
    return status;
}

const tn_walk_observer tn_averaging = {begin, advance, end};
