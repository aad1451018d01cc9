/* RANDOM: the same draws as on the CPU. */
#include "kernel/random.h"

#include "backend/cpu/cpu.h"
#include "backend/gpu/primitives.h"
#include "backend/gpu/source.h"
#include "backend/gpu/walk.h"

#include <string.h>

enum { GROUP_SIZE = 256 };

typedef struct {
    uint8_t dtype, wide;
} variant;

/* random_values in device/random.cl. */
typedef struct {
    int64_t length, blocks;
    tn_gpu_divisor per_draw;
    uint64_t bound, excess, low, retry_step;
    uint64_t has_state, state[2];
} values;

static void write_random(FILE *source, const void *bytes) {
    const variant *key = bytes;
    tn_gpu_prelude(source);
    tn_gpu_define(source, "T", "%s", tn_dtype_name(key->dtype));
    tn_gpu_define(source, "WIDE", "%d", key->wide);
    tn_gpu_include(source, "random.cl");
}

/* Makes `draws` draws of `length` elements each, whose states are dense at `states`. */
static tn_status draw(tn_gpu *gpu, const tn_launch *launch, char *to, int64_t length, char *states,
                      int64_t draws, bool on_host) {
    const tn_random_params *params = launch->params;
    tn_dtype dtype = launch->outputs.values[0]->dtype;
    int64_t blocks = tn_gpu_groups_for(length, tn_itemsize(dtype) == 8 ? 2 : 4);
    values v = {.length = length,
                .blocks = blocks * draws,
                .per_draw = tn_gpu_divisor_of(blocks),
                .bound = params->bound,
                .excess = params->bound ? -params->bound % params->bound : 0,
                .low = (uint64_t)params->low,
                .retry_step = TN_RETRY_STEP,
                .has_state = on_host};
    if (on_host)
        memcpy(v.state, states, sizeof v.state);
    variant key = {(uint8_t)dtype, v.blocks > INT32_MAX};
    int threads = gpu->max_threads < GROUP_SIZE ? gpu->max_threads : GROUP_SIZE;
    return tn_gpu_launch(gpu, &(tn_gpu_call){.name = "draw",
                                             .write = write_random,
                                             .key = &key,
                                             .key_size = sizeof key,
                                             .groups = {tn_gpu_groups_for(v.blocks, threads)},
                                             .threads = threads,
                                             .starts_early = true,
                                             .buffers = (char *[]){to, on_host ? NULL : states},
                                             .buffer_count = 2,
                                             .values = &v,
                                             .values_size = sizeof v});
}

tn_status tn_gpu_random(tn_gpu *gpu, const tn_launch *launch) {
    tn_tensor *input = launch->inputs.values[0], *output = launch->outputs.values[0];
    bool on_host = input->storage->device == TN_CPU;
    tn_tensor *states =
        on_host ? tn_cpu_dense(input, TN_U64, NULL) : tn_gpu_dense(gpu, input, TN_U64, NULL);
    if (!states)
        return tn_raised();
    int64_t draws = states->count / 2, length = output->count / draws;
    int64_t together = on_host ? 1 : draws;
    tn_status status = TN_OK;
    for (int64_t i = 0; !status && i < draws; i += together)
        status = draw(gpu, launch, tn_address(output) + i * length * tn_itemsize(output->dtype),
                      length, tn_address(states) + i * 2 * tn_itemsize(TN_U64), together, on_host);
    tn_release(states);
    return status;
}
