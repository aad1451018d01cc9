/* 16-bit attention on the tensor cores, through cuDNN. Operands that it cannot take as they lie go
 * through copies, whose heads are padded with zeros. */
#include "backend/cuda/attention_graph.h"
#include "backend/cuda/cuda.h"
#include "backend/gpu/primitives.h"
#include "kernel/emit.h"

#include <math.h>
#include <string.h>

enum {
    UNIT =
        8, /* elements in 16 bytes, of which addresses, strides and a head's size are multiples */
    WIDEST_HEAD = 128,
    WIDEST_HOPPER_HEAD = 256,
    MOST_HEADS = 65535, /* and batches: each is an axis of the grid */
    OPERANDS = TN_ATTENTION_MASK + 1
};

typedef struct {
    tn_gpu *gpu;
    const tn_launch *launch;
    tn_attention_key key;
    tn_tensor *given[TN_ATTENTION_OPERANDS];
    tn_tensor *used[TN_ATTENTION_SLOTS]; /* owned: what cuDNN reads and writes */
} job;

static int64_t padded(int64_t size) {
    return (size + UNIT - 1) / UNIT * UNIT;
}

/* Older versions have faults that NVIDIA's own front end refuses or works around. */
static bool version_fits(size_t version, const tn_attention_params *params, int64_t keys) {
    return version >= 91002 && (version > 91500 || !params->backward || keys % 128 == 0);
}

/* Takes the first of several leading axes as the batch, and the others as the heads. False unless
 * one stride steps through those. An axis of size 1 gets the stride that it would have if dense. */
static bool fold(const tn_tensor *t, tn_cudnn_layout *layout) {
    bool even = true;
    for (int axis = t->rank - 1, place = TN_CUDNN_RANK - 1; place >= 0; place--) {
        int first = place == 1 ? t->rank > 3 : axis;
        int64_t size = 1,
                stride = place == 3 ? 1 : layout->shape[place + 1] * layout->strides[place + 1];
        for (; axis >= first && axis >= 0; size *= t->shape[axis--]) {
            if (t->shape[axis] > 1 && size == 1)
                stride = t->strides[axis];
            even &= t->shape[axis] == 1 || t->strides[axis] == size * stride;
        }
        layout->shape[place] = size;
        layout->strides[place] = stride;
    }
    return even;
}

/* An added mask may be so far below zero that one logarithm cannot hold a query's summary. */
static bool is_taken(const job *j) {
    const tn_attention_params *params = j->launch->params;
    tn_tensor *query = j->given[TN_QUERY], *value = j->given[TN_VALUE];
    int64_t size = padded(tn_size(query, -1)), value_size = padded(tn_size(value, -1));
    tn_cudnn_layout layout;
    fold(query, &layout);
    bool heads_fit = (size <= WIDEST_HEAD && value_size <= WIDEST_HEAD) ||
                     (j->gpu->capability == 90 && size == WIDEST_HOPPER_HEAD && value_size == size);
    return j->gpu->capability >= 80 && tn_itemsize(query->dtype) == 2 && heads_fit &&
           params->dropout_p == 0 && params->scale > 0 && !params->positioned &&
           (!params->masked || j->given[TN_ATTENTION_MASK]->dtype == TN_BOOL) &&
           layout.shape[0] <= MOST_HEADS && layout.shape[1] <= MOST_HEADS &&
           tn_size(query, -2) > 1 && tn_size(value, -2) > 1 &&
           version_fits(tn_cudnn_version(), params, tn_size(value, -2));
}

static bool is_usable(const tn_tensor *t) {
    tn_cudnn_layout layout;
    bool usable = fold(t, &layout) && (uintptr_t)tn_address(t) % 16 == 0 &&
                  layout.shape[3] % UNIT == 0 && layout.strides[3] == 1;
    for (int place = 0; place < 3; place++)
        usable &= layout.strides[place] >= layout.shape[3] && layout.strides[place] % UNIT == 0;
    return usable;
}

/* A new tensor with the leading axes of `like`. */
static tn_tensor *matrices(const job *j, tn_ints like, int64_t rows, int64_t columns,
                           tn_dtype dtype) {
    tn_dims shape;
    tn_dims_set(&shape, like);
    shape.sizes[shape.rank - 2] = rows;
    shape.sizes[shape.rank - 1] = columns;
    return tn_gpu_tensor(j->gpu, tn_dims_ints(&shape), dtype, NULL);
}

/* `whole` without its padding. */
static tn_tensor *unpadded(const tn_tensor *whole, tn_ints shape) {
    return tn_tensor_view(whole, shape, whole->strides, whole->offset);
}

static tn_status run_program(const job *j, const tn_program *program, tn_tensors inputs,
                             tn_tensors outputs) {
    return tn_gpu_run(j->gpu, TN_PROGRAM_LAUNCH(j->launch->op, program, inputs, outputs));
}

/* The mask as values to add, with one copy of what is broadcast. */
static tn_tensor *mask_to_add(const job *j) {
    tn_tensor *mask = j->given[TN_ATTENTION_MASK];
    tn_dims shape;
    tn_dims_set(&shape, tn_shape_of(mask));
    int rows = mask->rank - 2, heads = mask->rank > 3;
    bool heads_differ = false;
    for (int axis = heads; axis < rows; axis++)
        heads_differ |= mask->shape[axis] > 1 && mask->strides[axis] != 0;
    for (int axis = 0; axis <= rows; axis++)
        if (axis >= heads && axis < rows ? !heads_differ : mask->strides[axis] == 0)
            shape.sizes[axis] = 1;
    tn_ints sizes = tn_dims_ints(&shape);
    tn_tensor *whole =
        matrices(j, sizes, shape.sizes[rows], padded(shape.sizes[rows + 1]), j->key.dtype);
    tn_tensor *added = whole ? unpadded(whole, sizes) : NULL;
    tn_tensor *seen = added ? unpadded(mask, sizes) : NULL;
    tn_program room, *program = &room;
    tn_program_begin(program, TN_F32);
    tn_register visible = tn_emit_load(program, 0, TN_BOOL), zero = K(0);
    tn_emit_store(program, WHERE(visible, zero, K(-INFINITY)));
    bool done = seen && !run_program(j, program, TN_TENSORS(seen), TN_TENSORS(added));
    tn_release(whole);
    tn_release(seen);
    if (!done)
        tn_release(added);
    return done ? added : NULL;
}

static tn_tensor *stand_in(const job *j, int operand) {
    tn_tensor *t = j->given[operand];
    if (operand == TN_ATTENTION_MASK)
        return mask_to_add(j);
    if (operand == TN_SUMMARY)
        return matrices(j, tn_shape_of(t), tn_size(t, -1), 1, TN_F32);
    if (is_usable(t))
        return tn_retain(t);
    return matrices(j, tn_shape_of(t), tn_size(t, -2), padded(tn_size(t, -1)), t->dtype);
}

static tn_status choose_operands(job *j) {
    for (int i = 0; i < OPERANDS; i++) {
        if (!j->given[i])
            continue;
        if (!(j->used[i] = stand_in(j, i)))
            return tn_raised();
        fold(j->used[i], &j->key.layouts[i]);
    }
    tn_cudnn_layout *mask = &j->key.layouts[TN_ATTENTION_MASK];
    if (j->key.masked && mask->shape[2] == 1) {
        mask->shape[2] = j->key.layouts[TN_QUERY].shape[2];
        mask->strides[2] = 0;
    }
    return TN_OK;
}

/* Between the primitive's summary and cuDNN's, in the direction that the launch needs. */
static tn_status convert_summary(const job *j) {
    tn_tensor *summary = j->given[TN_SUMMARY], *logs = j->used[TN_SUMMARY], *pair[2];
    int64_t strides[TN_MAX_RANK];
    int rows = summary->rank - 2;
    memcpy(strides, summary->strides, (size_t)summary->rank * sizeof *strides);
    strides[rows] = summary->strides[rows + 1];
    for (int i = 0; i < 2; i++)
        pair[i] = tn_tensor_view(summary, tn_shape_of(logs), strides,
                                 summary->offset + i * summary->strides[rows]);
    tn_program room, *program = &room;
    tn_program_begin(program, TN_F32);
    tn_register first = tn_emit_load(program, 0, TN_F32), zero = K(0);
    if (j->key.backward) {
        tn_register second = tn_emit_load(program, 1, TN_F32), blind = EQ(second, zero);
        tn_emit_store(program, WHERE(blind, zero, SUB(first, LOG(second))));
    } else {
        tn_emit_store(program, first);
        tn_emit_store(program, CAST(NE(first, K(-INFINITY)), TN_F32));
    }
    tn_tensors two = {pair, 2}, one = {&logs, 1};
    tn_status status = !pair[0] || !pair[1] ? tn_raised()
                       : j->key.backward    ? run_program(j, program, two, one)
                                            : run_program(j, program, one, two);
    tn_release(pair[0]);
    tn_release(pair[1]);
    return status;
}

/* Copies an operand into its stand-in, or out of it. */
static tn_status transfer(const job *j, int operand, bool inward) {
    tn_tensor *given = j->given[operand], *used = j->used[operand];
    if (operand == TN_SUMMARY)
        return convert_summary(j);
    if (used == given)
        return TN_OK;
    if (inward && used->count != given->count)
        TN_TRY(tn_gpu_zero(j->gpu, used));
    tn_tensor *part = unpadded(used, tn_shape_of(given));
    if (!part)
        return tn_raised();
    tn_status status = tn_gpu_copy(j->gpu, inward ? part : given, inward ? given : part);
    tn_release(part);
    return status;
}

static tn_status run_plan(job *j, const tn_cudnn_plan *plan) {
    int inputs = j->key.backward ? TN_QUERY_GRAD : TN_MIXED;
    for (int i = 0; i < inputs; i++)
        TN_TRY(transfer(j, i, true));
    if (j->key.backward) {
        tn_tensor **centers = &j->used[TN_SLOT_CENTERS], **sum = &j->used[TN_SLOT_QUERY_SUM];
        if (!(*centers = tn_gpu_tensor(j->gpu, tn_shape_of(j->used[TN_SUMMARY]), TN_F32, NULL)) ||
            !(*sum = tn_gpu_tensor(j->gpu, tn_shape_of(j->used[TN_QUERY]), TN_F32, NULL)))
            return tn_raised();
    }
    const tn_attention_params *params = j->launch->params;
    float scale = (float)params->scale, minus_infinity = -INFINITY, one = 1;
    void *addresses[TN_ATTENTION_SLOTS] = {
        [TN_SLOT_SCALE] = &scale, [TN_SLOT_MINUS_INFINITY] = &minus_infinity, [TN_SLOT_ONE] = &one};
    for (int i = 0; i < TN_ATTENTION_SLOTS; i++)
        if (j->used[i])
            addresses[i] = tn_address(j->used[i]);
    TN_TRY(tn_cudnn_run_plan(j->gpu, j->launch->op, plan, addresses));
    for (int i = 0; i < j->launch->outputs.count; i++)
        TN_TRY(transfer(j, inputs + i, false));
    return TN_OK;
}

tn_status tn_cudnn_attention(tn_gpu *gpu, const tn_launch *launch, bool *done) {
    const tn_attention_params *params = launch->params;
    job j = {.gpu = gpu, .launch = launch};
    tn_attention_operands(launch, j.given);
    if (!is_taken(&j))
        return TN_OK;
    j.key.dtype = j.given[TN_QUERY]->dtype;
    j.key.backward = params->backward;
    j.key.causal = params->causal;
    j.key.masked = params->masked;
    const tn_cudnn_plan *plan =
        choose_operands(&j) ? NULL : tn_gpu_plan(gpu, &tn_attention_planner, &j.key, sizeof j.key);
    *done = plan && tn_cudnn_can_run(plan);
    tn_status status = !plan ? tn_raised() : *done ? run_plan(&j, plan) : TN_OK;
    for (int i = 0; i < TN_ATTENTION_SLOTS; i++)
        tn_release(j.used[i]);
    return status;
}
