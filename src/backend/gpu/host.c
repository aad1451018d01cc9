/* The visit to the host, for a primitive that has no kernel. The part of each storage that the
 * operands reach is copied whole, so that the CPU sees the same layouts and the same overlaps. */
#include "backend/cpu/cpu.h"
#include "backend/gpu/state.h"
#include "core/memory.h"
#include "core/storage.h"

static tn_tensor *operand(const tn_launch *launch, int i) {
    int inputs = launch->inputs.count;
    return i < inputs ? launch->inputs.values[i] : launch->outputs.values[i - inputs];
}

static int operand_count(const tn_launch *launch) {
    return launch->inputs.count + launch->outputs.count;
}

/* Bytes of a storage. */
typedef struct {
    int64_t begin, end;
} span;

static span widen(span bytes, const tn_tensor *t) {
    if (t->count == 0)
        return bytes;
    int64_t lowest, highest, size = tn_itemsize(t->dtype);
    tn_reach(t, &lowest, &highest);
    int64_t begin = (t->offset + lowest) * size, end = (t->offset + highest + 1) * size;
    return (span){tn_least(bytes.begin, begin), end > bytes.end ? end : bytes.end};
}

/* What the operands reach of a storage. */
static span reach_of(const tn_launch *launch, const tn_storage *storage) {
    span bytes = {INT64_MAX, 0};
    for (int i = 0; i < operand_count(launch); i++)
        if (operand(launch, i)->storage == storage)
            bytes = widen(bytes, operand(launch, i));
    bytes.begin = tn_least(bytes.begin, bytes.end);
    return bytes;
}

/* A place that suits every dtype. */
static int64_t copy_start(const tn_launch *launch, const tn_storage *storage) {
    return reach_of(launch, storage).begin / TN_ALIGNMENT * TN_ALIGNMENT;
}

/* Makes the host's tensor for operand `first`, and for each later one on the same storage. */
static tn_status fetch(tn_gpu *gpu, const tn_launch *launch, int first, tn_tensor **copies) {
    const tn_storage *source = operand(launch, first)->storage;
    int64_t start = copy_start(launch, source);
    tn_storage *copy = tn_storage_new((size_t)(reach_of(launch, source).end - start), source->id);
    if (!copy)
        return TN_ERROR_OUT_OF_MEMORY;
    tn_status status = tn_gpu_move(gpu, TN_FROM_GPU, copy->data, source->data + start, copy->bytes);
    for (int i = first; !status && i < operand_count(launch); i++) {
        const tn_tensor *t = operand(launch, i);
        if (t->storage != source)
            continue;
        if ((copies[i] = tn_tensor_meta(t))) {
            copies[i]->storage = tn_storage_retain(copy);
            copies[i]->offset -= start / tn_itemsize(t->dtype);
        } else {
            status = TN_ERROR_OUT_OF_MEMORY;
        }
    }
    tn_storage_release(copy);
    return status;
}

static tn_status visit(tn_gpu *gpu, const tn_launch *launch, tn_tensor **copies) {
    int inputs = launch->inputs.count;
    for (int i = 0; i < operand_count(launch); i++)
        if (!tn_is_gpu(operand(launch, i)->storage->device))
            copies[i] = tn_retain(operand(launch, i));
        else if (!copies[i])
            TN_TRY(fetch(gpu, launch, i, copies));
    tn_launch on_host = *launch;
    on_host.inputs.values = copies;
    on_host.outputs.values = copies + inputs;
    TN_TRY(tn_cpu_backend.primitives[launch->primitive](&on_host));
    for (int i = inputs; i < operand_count(launch); i++) {
        const tn_tensor *output = operand(launch, i);
        if (copies[i] == output || output->count == 0)
            continue;
        span bytes = widen((span){INT64_MAX, 0}, output);
        const char *from =
            copies[i]->storage->data + (bytes.begin - copy_start(launch, output->storage));
        TN_TRY(tn_gpu_move(gpu, TN_TO_GPU, output->storage->data + bytes.begin, from,
                           (size_t)(bytes.end - bytes.begin)));
    }
    return TN_OK;
}

tn_status tn_gpu_visit_host(tn_gpu *gpu, const tn_launch *launch) {
    if (tn_gpu_is_rehearsing(gpu))
        return TN_OK;
    TN_TRY(tn_gpu_wait(gpu));
    tn_tensor **copies = tn_calloc((size_t)operand_count(launch), sizeof *copies);
    if (!copies)
        return TN_ERROR_OUT_OF_MEMORY;
    tn_status status = visit(gpu, launch, copies);
    for (int i = 0; i < operand_count(launch); i++)
        tn_release(copies[i]);
    tn_free(copies);
    return status;
}
