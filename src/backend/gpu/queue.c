/* Copies, waiting, and the index error that a wait reports. */
#include "backend/gpu/state.h"
#include "backend/gpu/timing.h"
#include "core/memory.h"
#include "kernel/index.h"

#include <string.h>

#define RELAY_BYTES ((size_t)16 << 20)

static tn_status check_not_capturing(const tn_gpu *gpu) {
    if (!gpu->state->capture)
        return TN_OK;
    return tn_fail(TN_ERROR_BAD_ARGUMENT, tn_device_name(gpu->device),
                   "work that is being captured cannot be waited for");
}

/* A graph copies from a block of its own, which is filled now. */
static tn_status capture_upload(tn_gpu *gpu, char *to, const char *from, size_t bytes) {
    char *kept = tn_gpu_alloc(gpu, bytes);
    if (!kept)
        return tn_raised();
    const tn_gpu_driver *driver = gpu->state->driver;
    tn_status status = driver->copy(gpu, TN_TO_GPU, kept, from, bytes);
    status = status ? status : driver->copy(gpu, TN_WITHIN_GPU, to, kept, bytes);
    tn_gpu_free(gpu, kept);
    return status;
}

tn_status tn_gpu_move(tn_gpu *gpu, tn_gpu_direction direction, char *to, const char *from,
                      size_t bytes) {
    static const char *const names[] = {"to_device", "to_host", "on_device"};
    if (direction == TN_FROM_GPU)
        TN_TRY(check_not_capturing(gpu));
    if (bytes == 0 || tn_gpu_is_rehearsing(gpu))
        return TN_OK;
    if (direction == TN_TO_GPU && gpu->state->capture)
        return capture_upload(gpu, to, from, bytes);
    bool timed = tn_gpu_begin_span(gpu, names[direction], "transfer", TN_SHAPE((int64_t)bytes));
    tn_status status = gpu->state->driver->copy(gpu, direction, to, from, bytes);
    if (timed)
        tn_gpu_end_span(gpu);
    return status;
}

void tn_gpu_begin_check(tn_gpu *gpu, const char *op, uint64_t *stamp, int32_t *check) {
    tn_gpu_state *state = gpu->state;
    *stamp = *check = 0;
    if (!tn_gpu_try_enter(gpu))
        return;
    const char **ops = state->checked_ops;
    while (*check < TN_MAX_CHECKED_OPS - 1 && ops[*check] && strcmp(ops[*check], op) != 0)
        ++*check;
    ops[*check] = *check < TN_MAX_CHECKED_OPS - 1 ? op : "index";
    /* A graph runs at times that are not known yet, so its fault stops every guarded write. */
    if (state->capture) {
        state->capture->checks_indices = true;
        *stamp = UINT64_MAX - 1;
    } else {
        *stamp = state->latest_check = tn_new_id();
    }
    tn_gpu_leave(gpu, TN_OK);
}

uint64_t tn_gpu_guard(const tn_gpu *gpu, const tn_tensor *output) {
    const tn_gpu_state *state = gpu->state;
    uint64_t id = output->storage->id;
    return id < (state->capture ? state->capture->first_id : state->latest_check) ? id : UINT64_MAX;
}

/* Whether this thread's work was in a round with a bad index. Of old rounds it assumes so. */
static bool is_spoiled(const tn_gpu_state *state) {
    uintptr_t round = (uintptr_t)pthread_getspecific(state->exposed);
    return round && (round == state->faulty_rounds[0] || round <= state->faulty_rounds[1]);
}

tn_status tn_gpu_expose(tn_gpu *gpu) {
    const tn_gpu_state *state = gpu->state;
    if (!state->latest_check || is_spoiled(state))
        return TN_OK;
    return pthread_setspecific(state->exposed, (void *)state->round) ? tn_fail_no_memory() : TN_OK;
}

/* Waits, takes the fault from the GPU, and sets `*found` if there is one. */
static tn_status end_round(tn_gpu *gpu, bool *found) {
    tn_gpu_state *state = gpu->state;
    tn_gpu_fault fault;
    TN_TRY(state->driver->copy(gpu, TN_FROM_GPU, (char *)&fault, gpu->fault, sizeof fault));
    if (fault.stamp) {
        TN_TRY(state->driver->copy(gpu, TN_TO_GPU, gpu->fault, (const char *)&(tn_gpu_fault){0},
                                   sizeof fault));
        *found = true;
        state->last_fault = fault;
        state->faulty_rounds[1] = state->faulty_rounds[0];
        state->faulty_rounds[0] = state->round;
    }
    state->latest_check = 0;
    state->round++;
    return TN_OK;
}

/* It waits only if an index check is unreported. */
static tn_status report_fault(tn_gpu *gpu) {
    const tn_gpu_state *state = gpu->state;
    bool found = is_spoiled(state);
    TN_TRY(state->latest_check ? end_round(gpu, &found) : TN_OK);
    pthread_setspecific(state->exposed, NULL);
    if (!found)
        return TN_OK;
    const tn_gpu_fault *fault = &state->last_fault;
    return tn_fail_index(state->checked_ops[fault->check], fault->index, !fault->index_is_unsigned,
                         fault->axis, fault->size,
                         "; the GPU met it in earlier work, and has left out the writes to "
                         "existing tensors that were queued since");
}

static tn_status wait_for_queue(tn_gpu *gpu) {
    TN_TRY(check_not_capturing(gpu));
    int code = gpu->state->latest_check ? 0 : gpu->state->driver->finish(gpu);
    return code ? gpu->state->driver->fail(gpu, "synchronize", code) : report_fault(gpu);
}

tn_status tn_gpu_wait(tn_gpu *gpu) {
    TN_TRY(tn_gpu_enter(gpu));
    return tn_gpu_leave(gpu, wait_for_queue(gpu));
}

tn_status tn_gpu_upload(tn_gpu *gpu, char *to, const void *from, size_t bytes) {
    TN_TRY(tn_gpu_enter(gpu));
    return tn_gpu_leave(gpu, tn_gpu_move(gpu, TN_TO_GPU, to, from, bytes));
}

tn_status tn_gpu_download(tn_gpu *gpu, void *to, const char *from, size_t bytes) {
    TN_TRY(tn_gpu_enter(gpu));
    tn_status status = tn_gpu_move(gpu, TN_FROM_GPU, to, from, bytes);
    if (!status)
        status = bytes ? report_fault(gpu) : wait_for_queue(gpu);
    return tn_gpu_leave(gpu, status);
}

static tn_status copy_within(tn_gpu *gpu, char *to, const char *from, size_t bytes) {
    TN_TRY(tn_gpu_enter(gpu));
    return tn_gpu_leave(gpu, tn_gpu_move(gpu, TN_WITHIN_GPU, to, from, bytes));
}

static tn_status relay(tn_gpu *target, char *to, tn_gpu *source, const char *from, size_t bytes) {
    char *piece = tn_block_alloc(bytes < RELAY_BYTES ? bytes : RELAY_BYTES);
    tn_status status = piece ? TN_OK : TN_ERROR_OUT_OF_MEMORY;
    for (size_t done = 0; !status && done < bytes; done += RELAY_BYTES) {
        size_t size = bytes - done < RELAY_BYTES ? bytes - done : RELAY_BYTES;
        status = tn_gpu_download(source, piece, from + done, size);
        status = status ? status : tn_gpu_upload(target, to + done, piece, size);
    }
    tn_block_free(piece);
    return status;
}

/* Another GPU must not be given what a bad index has spoiled, since its waits would not tell. */
static tn_status settle_checks(tn_gpu *gpu) {
    TN_TRY(tn_gpu_enter(gpu));
    return tn_gpu_leave(gpu, report_fault(gpu));
}

tn_status tn_gpu_transfer(tn_device to_space, char *to, tn_device from_space, const char *from,
                          size_t bytes) {
    tn_gpu *target, *source;
    TN_TRY(tn_gpu_of("to", to_space, &target));
    TN_TRY(tn_gpu_of("to", from_space, &source));
    if (bytes == 0)
        return TN_OK;
    if (!target && !source) {
        memcpy(to, from, bytes);
        return TN_OK;
    }
    if (!source || !target)
        return target ? tn_gpu_upload(target, to, from, bytes)
                      : tn_gpu_download(source, to, from, bytes);
    if (target == source)
        return copy_within(target, to, from, bytes);
    if (!tn_is_cuda(target->device) || !tn_is_cuda(source->device))
        return relay(target, to, source, from, bytes);
    TN_TRY(settle_checks(source));
    TN_TRY(tn_cuda_follow(target, source));
    TN_TRY(copy_within(target, to, from, bytes));
    return tn_cuda_follow(source, target);
}
