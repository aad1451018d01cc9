/* REDUCE and ARG_REDUCE. A launch that is small, or has many results, is one kernel. Otherwise a
 * first leaves a total for each chunk of the terms, and a second combines those. */
#include "backend/gpu/reduce.h"

#include "backend/gpu/program.h"
#include "core/integer.h"
#include "kernel/reduce.h"

#include <stdlib.h>
#include <string.h>

/* The first five are those of tn_reduce_kind. */
#define KINDS(X) \
    X(SUM) X(PRODUCT) X(MAXIMUM) X(MINIMUM) X(SQUARES) X(ARG_MAX) X(ARG_MIN) X(NORM_GRADIENTS)
#define KIND_ID(name) name,
typedef enum { KINDS(KIND_ID) } reduction_kind;

enum { OUT, X, SEED, MOMENTS, MOST_OPERANDS };

enum {
    GROUP_SIZE = 256,
    LARGE_GROUP = 1024,
    GROUPS_PER_UNIT = 8,
    FEW_ROUNDS = 4,   /* a thread takes so many in about the time of another launch */
    MOST_ROUNDS = 64, /* it adds them in order, so more would cost accuracy */
    CHUNK_ROUNDS = 8, /* short chunks leave no multiprocessor idle for long at the end */
    MANY_PACKS = 1 << 20,
    GENERAL_GROUP_LOG = 0,
    WALKS_WORDS = 240
};

/* The macros of reduce.cl. */
typedef struct {
    uint8_t kind, general, merging, across, lanes, steps, wide, kept_rank, reduced_rank, group_log;
    uint8_t term_dtype, dtypes[MOMENTS];
} variant;

/* reduce_values there. */
typedef struct {
    int64_t results, terms, chunk;
    tn_gpu_divisor groups;
    int64_t lane_step, bias_step, gain_step;
    uint8_t width_log, conjugate, kept_rank, reduced_rank;
    uint8_t x_dtype, seed_dtype, term_dtype, out_dtype;
    int64_t factor, below;
    int64_t walks[WALKS_WORDS];
} values;

typedef struct {
    variant key;
    values v;
    int operands;
    char *addresses[MOST_OPERANDS];
    /* From the fastest: those that are kept, and then those that are reduced. */
    tn_axis axes[TN_MAX_RANK + 1];
} pass;

static int walks_words(const variant *key) {
    int operands = key->kind == NORM_GRADIENTS && !key->merging ? MOST_OPERANDS : 2;
    return key->general ? WALKS_WORDS
                        : TN_GPU_WALK_WORDS(key->kept_rank + key->reduced_rank, operands) + 1;
}

static void write_reduce(FILE *source, const void *bytes) {
    const variant *key = bytes;
    tn_gpu_words words = {{0}};
    tn_gpu_words_add_row(&words, TN_OP_add, key->term_dtype);
    tn_gpu_prelude(source);
    tn_gpu_words_write(source, &words);
#define KIND_CONSTANT(name) {#name, name},
    const tn_gpu_constant constants[] = {
        KINDS(KIND_CONSTANT){"KIND", key->kind},
        {"GENERAL", key->general},
        {"MERGING", key->merging},
        {"ACROSS", key->across},
        {"LANES", key->lanes},
        {"STEPS", key->steps},
        {"WIDE", key->wide},
        {"GROUP_LOG", key->group_log},
        {"GROUP_SIZE", 1 << key->group_log},
        {"WALKS_WORDS", walks_words(key)},
        {"T_NUMBER", key->term_dtype},
        {"IS_BOOL", key->term_dtype == TN_BOOL},
        {"IS_COMPLEX", tn_isdtype(key->term_dtype, TN_KIND_COMPLEX)},
        {NULL, 0},
    };
    tn_gpu_define_all(source, constants);
    if (key->general) {
        tn_gpu_write_cells(source);
    } else {
        tn_gpu_define(source, "KEPT_RANK", "%d", key->kept_rank);
        tn_gpu_define(source, "REDUCED_RANK", "%d", key->reduced_rank);
        tn_gpu_define(source, "OUT_DTYPE", "%s", tn_dtype_name(key->dtypes[OUT]));
        tn_gpu_define(source, "X_DTYPE", "%s", tn_dtype_name(key->dtypes[X]));
        tn_gpu_define(source, "SEED_DTYPE", "%s", tn_dtype_name(key->dtypes[SEED]));
    }
    tn_gpu_define(source, "T", "%s", tn_dtype_name(key->term_dtype));
    tn_gpu_define(source, "PART", "%s", tn_dtype_name(tn_real_dtype(key->term_dtype)));
    tn_gpu_include(source, "walk.cl");
    tn_gpu_include(source, "reduce/reduce.cl");
}

static int64_t product_of(const tn_axis *axes, int count) {
    int64_t product = 1;
    for (int i = 0; i < count; i++)
        product *= axes[i].size;
    return product;
}

/* The size of the type `total`. */
static int64_t total_bytes(const variant *key) {
    int64_t item = tn_itemsize(key->term_dtype), place = key->wide ? 8 : 4;
    if (key->kind == ARG_MAX || key->kind == ARG_MIN)
        return 2 * (item > place ? item : place);
    return item * (key->kind == SQUARES ? 3 : key->kind == NORM_GRADIENTS ? 2 : 1);
}

static bool fits_packs(const pass *p, const tn_axis *fastest, int k, int lanes) {
    int64_t item = tn_itemsize(p->key.dtypes[k]), bytes = item * lanes;
    bool fits = fastest->strides[k] == item && fastest->size % lanes == 0 && bytes <= 16 &&
                (uintptr_t)p->addresses[k] % (uintptr_t)bytes == 0;
    for (int i = 0; fits && i < p->v.kept_rank + p->v.reduced_rank; i++)
        fits = &p->axes[i] == fastest || p->axes[i].strides[k] % bytes == 0;
    return fits;
}

/* Chooses which way the threads lie, and turns the fastest axis into one of packs. */
static void choose_lanes(const tn_gpu *gpu, pass *p) {
    variant *key = &p->key;
    tn_axis *kept = p->v.kept_rank ? p->axes : NULL;
    tn_axis *reduced = p->v.reduced_rank ? p->axes + p->v.kept_rank : NULL;
    key->across =
        kept &&
        (!reduced || (kept->strides[X] && llabs(kept->strides[X]) < llabs(reduced->strides[X])));
    tn_axis *fastest = key->across ? kept : reduced;
    bool paired = p->operands > SEED;
    if (!fastest || key->merging || (paired && !key->across))
        return;
    int lanes = 8;
    while (lanes > 1 &&
           !(fits_packs(p, fastest, X, lanes) && (!paired || fits_packs(p, fastest, SEED, lanes)) &&
             total_bytes(key) * lanes * LARGE_GROUP / 2 <= gpu->shared_bytes))
        lanes /= 2;
    key->lanes = (uint8_t)lanes;
    p->v.lane_step = fastest->strides[OUT];
    fastest->size /= lanes;
    for (int k = 0; k < p->operands; k++)
        fastest->strides[k] *= lanes;
}

static int log_at_least(int64_t count) {
    return count > 1 ? 64 - __builtin_clzll((uint64_t)count - 1) : 0;
}

/* Sets the size of a team, and returns the rounds that each thread would need for a whole result.
 */
static int64_t choose_width(const tn_gpu *gpu, pass *p, int threads) {
    values *v = &p->v;
    int group_log = log_at_least(tn_least(threads, tn_gpu_largest_group(gpu)) + 1) - 1;
    int64_t rounds = tn_gpu_groups_for(v->terms, p->key.steps);
    /* Teams side by side across memory fill a cache line, or in a small launch a sector of one. */
    int teams = p->key.lanes < 4 && v->results * v->terms >= MANY_PACKS ? 64 : 8;
    int teams_log = p->key.across ? log_at_least(tn_least(v->results, teams)) : 0;
    int width_log = (int)tn_least(log_at_least(rounds), group_log - tn_least(teams_log, group_log));
    /* With results enough to fill the GPU, smaller teams spend less on combining. */
    int64_t room = (int64_t)gpu->units * GROUPS_PER_UNIT * GROUP_SIZE;
    while (width_log > (p->key.across ? 0 : 5) && v->results << width_log > 2 * room &&
           rounds >> width_log < MOST_ROUNDS / 2)
        width_log--;
    p->key.group_log = (uint8_t)group_log;
    v->width_log = (uint8_t)width_log;
    v->groups = tn_gpu_divisor_of(tn_gpu_groups_for(v->results, 1 << (group_log - width_log)));
    return tn_gpu_groups_for(rounds, 1 << width_log);
}

/* Returns the number of chunks. */
static int64_t choose_chunks(const tn_gpu *gpu, pass *p) {
    values *v = &p->v;
    v->chunk = v->terms;
    if (p->key.general) {
        p->key.group_log = GENERAL_GROUP_LOG;
        v->groups = tn_gpu_divisor_of(tn_gpu_groups_for(v->results, 1 << GENERAL_GROUP_LOG));
        return 1;
    }
    int64_t rounds = choose_width(gpu, p, GROUP_SIZE), groups = (int64_t)v->groups.size;
    if (rounds <= 1)
        return 1;
    if (groups < gpu->units && rounds <= FEW_ROUNDS * LARGE_GROUP / GROUP_SIZE) {
        choose_width(gpu, p, LARGE_GROUP);
        return 1;
    }
    int64_t chunks = groups >= 2 * (int64_t)gpu->units || rounds <= FEW_ROUNDS
                         ? 1
                         : (int64_t)gpu->units * GROUPS_PER_UNIT / groups;
    int64_t each = tn_least(tn_gpu_groups_for(rounds, chunks),
                            chunks == 1 && rounds <= MOST_ROUNDS ? MOST_ROUNDS : CHUNK_ROUNDS);
    v->chunk = each * p->key.steps << v->width_log;
    return tn_gpu_groups_for(v->terms, v->chunk);
}

static tn_status launch_pass(tn_gpu *gpu, pass *p, int64_t chunks, char *out) {
    variant key = p->key;
    if (!key.general) {
        key.kept_rank = p->v.kept_rank;
        key.reduced_rank = p->v.reduced_rank;
    }
    if (key.general)
        memset(key.dtypes, 0, sizeof key.dtypes);
    else if (key.merging)
        key.dtypes[X] = key.dtypes[SEED] = 0;
    tn_gpu_walk(p->v.walks, p->axes, p->v.kept_rank + p->v.reduced_rank, p->operands);
    char *buffers[] = {out, p->addresses[X], p->addresses[SEED], p->addresses[MOMENTS]};
    size_t size = offsetof(values, walks) + (size_t)walks_words(&key) * sizeof(int64_t);
    return tn_gpu_launch(gpu, &(tn_gpu_call){.name = "reduce",
                                             .write = write_reduce,
                                             .key = &key,
                                             .key_size = sizeof key,
                                             .groups = {chunks * (int64_t)p->v.groups.size},
                                             .threads = 1 << key.group_log,
                                             .starts_early = true,
                                             .buffers = buffers,
                                             .buffer_count = MOST_OPERANDS,
                                             .values = &p->v,
                                             .values_size = size});
}

/* Makes `p` the pass that combines what it has left in `totals`. */
static void become_merging(pass *p, char *totals, int64_t chunks) {
    if (p->key.across && p->key.lanes > 1) {
        p->axes[0].size *= p->key.lanes;
        p->axes[0].strides[OUT] = p->v.lane_step;
    }
    int64_t stride = total_bytes(&p->key);
    for (int i = 0; i < p->v.kept_rank; stride *= p->axes[i++].size)
        p->axes[i].strides[X] = stride;
    p->axes[p->v.kept_rank] = (tn_axis){chunks, {[X] = stride}};
    p->v.reduced_rank = 1;
    p->key.merging = true;
    p->operands = 2;
    p->addresses[X] = totals;
}

static tn_status run_passes(tn_gpu *gpu, pass *p) {
    for (char *read = NULL;;) {
        p->key.lanes = 1;
        if (!p->key.general)
            choose_lanes(gpu, p);
        p->key.steps = p->key.lanes > 1 ? 4 : 8;
        p->v.results = product_of(p->axes, p->v.kept_rank);
        p->v.terms = product_of(p->axes + p->v.kept_rank, p->v.reduced_rank);
        if (p->v.terms == 0)
            p->v.reduced_rank = 0;
        int64_t chunks = choose_chunks(gpu, p), lanes = p->key.across ? p->key.lanes : 1;
        size_t bytes = (size_t)(chunks * p->v.results * lanes * total_bytes(&p->key));
        char *out = chunks > 1 ? tn_gpu_alloc(gpu, bytes) : p->addresses[OUT];
        tn_status status = out ? launch_pass(gpu, p, chunks, out) : tn_raised();
        tn_gpu_free(gpu, read);
        if (chunks == 1 || !out)
            return status;
        if (status) {
            tn_gpu_free(gpu, out);
            return status;
        }
        become_merging(p, read = out, chunks);
    }
}

/* Sorts the axes into kept and reduced. Returns how often each term is repeated along reduced axes
 * that only broadcast it, which are left out. */
static int64_t find_axes(pass *p, tn_tensor *const *operands) {
    tn_axis merged[TN_MAX_RANK];
    /* The input comes first, so that its order counts where the output is as large. */
    tn_tensor *swapped[MOST_OPERANDS] = {operands[X], operands[OUT], operands[SEED],
                                         operands[MOMENTS]};
    int rank = tn_merge_axes((tn_tensors){swapped, p->operands}, false, merged), count = 0;
    int64_t repeats = 1;
    for (int reduced = 0; reduced < 2; reduced++) {
        p->v.kept_rank = (uint8_t)count;
        for (int i = 0; i < rank; i++) {
            tn_axis axis = merged[i];
            axis.strides[OUT] = merged[i].strides[1];
            axis.strides[X] = merged[i].strides[0];
            if (axis.size == 1 || reduced != (axis.strides[OUT] == 0))
                continue;
            if (reduced && !axis.strides[X] && p->key.kind != PRODUCT && p->operands == 2)
                repeats *= axis.size;
            else
                p->axes[count++] = axis;
        }
    }
    p->v.reduced_rank = (uint8_t)(count - p->v.kept_rank);
    return repeats;
}

/* A general kernel works in these, so that few are built. */
static tn_dtype widest_like(tn_dtype dtype) {
    return tn_isdtype(dtype, TN_KIND_FLOAT)     ? TN_F64
           : tn_isdtype(dtype, TN_KIND_COMPLEX) ? TN_C128
                                                : tn_gpu_cell_dtype(dtype);
}

/* `operands` broadcast together, and the output has size 1 along the axes that are reduced. */
static tn_status reduce(tn_gpu *gpu, const char *op, pass *p, tn_tensor *const *operands,
                        tn_dtype term_dtype, double divisor) {
    for (int k = 0; k < p->operands; k++)
        p->addresses[k] = operands[k]->count ? tn_address(operands[k]) : NULL;
    for (int k = 0; k < MOMENTS; k++)
        p->key.dtypes[k] = (uint8_t)operands[k < p->operands ? k : X]->dtype;
    int64_t repeats = find_axes(p, operands);
    int rank = p->v.kept_rank + p->v.reduced_rank;
    if (TN_GPU_WALK_WORDS(rank + 1, p->operands) >= WALKS_WORDS)
        return tn_fail(TN_ERROR_OVERFLOW, op, "%d axes that do not merge are too many for a GPU",
                       rank);
    p->key.general =
        gpu->has_f64 && tn_gpu_prefers_general(gpu, operands[X]->count ? product_of(p->axes, rank)
                                                                       : operands[OUT]->count);
    p->key.wide = p->key.general || tn_gpu_is_wide(p->axes, rank, p->operands);
    p->key.term_dtype = (uint8_t)(p->key.general ? widest_like(term_dtype) : term_dtype);
    p->v.term_dtype = (uint8_t)term_dtype;
    p->v.out_dtype = p->key.dtypes[OUT];
    p->v.x_dtype = p->key.dtypes[X];
    p->v.seed_dtype = p->key.dtypes[SEED];
    p->v.conjugate = operands[X]->conj != operands[OUT]->conj;

    /* One of the two is 1, so that a mean does not overflow and a sum is exact. */
    int64_t factor = divisor == 1 ? repeats : 1;
    double below = divisor == 1 ? 1 : divisor / (double)repeats;
    tn_gpu_put_number(&p->v.factor, tn_real_dtype(p->key.term_dtype), &factor, TN_I64);
    tn_gpu_put_number(&p->v.below, tn_real_dtype(p->key.term_dtype), &below, TN_F64);
    return run_passes(gpu, p);
}

static void begin_pass(pass *p, reduction_kind kind, int operands) {
    memset(p, 0, offsetof(pass, axes));
    p->key.kind = (uint8_t)kind;
    p->operands = operands;
}

static tn_status reduce_launch(tn_gpu *gpu, const tn_launch *launch, reduction_kind kind,
                               tn_dtype term_dtype, double divisor) {
    const tn_reduce_params *params = launch->params;
    tn_tensor *x = launch->inputs.values[0], *y = launch->outputs.values[0];
    int64_t shape[TN_MAX_RANK], strides[TN_MAX_RANK];
    for (int axis = 0, kept = 0; axis < x->rank; axis++) {
        bool reduced = params->axes >> axis & 1;
        shape[axis] = reduced ? 1 : x->shape[axis];
        strides[axis] = reduced ? 0 : y->strides[kept];
        kept += !reduced || params->keepdims;
    }
    tn_tensor *out = tn_tensor_view(y, (tn_ints){shape, x->rank}, strides, y->offset);
    if (!out)
        return tn_raised();
    pass p;
    begin_pass(&p, kind, 2);
    tn_status status = reduce(gpu, launch->op, &p, (tn_tensor *[MOST_OPERANDS]){out, x},
                              tn_compute_dtype(term_dtype), divisor);
    tn_release(out);
    return status;
}

tn_status tn_gpu_reduce(tn_gpu *gpu, const tn_launch *launch) {
    const tn_reduce_params *params = launch->params;
    return reduce_launch(gpu, launch, (reduction_kind)params->kind, params->dtype,
                         tn_isdtype(params->dtype, TN_KIND_INEXACT) ? params->divisor : 1);
}

tn_status tn_gpu_arg_reduce(tn_gpu *gpu, const tn_launch *launch) {
    bool greatest = ((const tn_reduce_params *)launch->params)->kind == TN_REDUCE_MAX;
    return reduce_launch(gpu, launch, greatest ? ARG_MAX : ARG_MIN, launch->inputs.values[0]->dtype,
                         1);
}

tn_status tn_gpu_norm_gradients(tn_gpu *gpu, const tn_launch *launch) {
    tn_tensor *const *in = launch->inputs.values, *both = launch->outputs.values[0];
    tn_tensor *weights =
        tn_tensor_view(both, TN_SHAPE(both->shape[1]), both->strides + 1, both->offset);
    tn_tensor *means = weights ? tn_gpu_moment(in[2], 0) : NULL;
    pass p;
    begin_pass(&p, NORM_GRADIENTS, MOST_OPERANDS);
    p.v.bias_step = both->strides[0] * tn_itemsize(both->dtype);
    p.v.gain_step = in[2]->strides[in[2]->rank - 1] * tn_itemsize(in[2]->dtype);
    tn_status status = means ? reduce(gpu, launch->op, &p,
                                      (tn_tensor *[]){weights, in[0], in[1], means}, both->dtype, 1)
                             : tn_raised();
    tn_release(means);
    tn_release(weights);
    return status;
}
