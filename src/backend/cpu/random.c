/* RANDOM: shares the tiles of every draw between the threads. */
#include "backend/cpu/random.h"

#include "backend/cpu/cpu.h"
#include "backend/cpu/threads.h"

typedef struct {
    const uint64_t *states;
    const tn_random_params *params;
    const tn_tensor *output;
    int64_t length, tiles; /* of one draw */
} job;

static void fill_part(void *context, int64_t begin, int64_t end, int part) {
    (void)part;
    const job *j = context;
    tn_dtype dtype = j->output->dtype;
    for (int64_t tile = begin; tile < end; tile++) {
        int64_t state = tile / j->tiles, first = tile % j->tiles * TN_RANDOM_TILE;
        int64_t count = j->length - first < TN_RANDOM_TILE ? j->length - first : TN_RANDOM_TILE;
        tn_draw draw = {j->states[2 * state], j->states[2 * state + 1], *j->params, dtype};
        char *elements = tn_address(j->output) + (state * j->length + first) * tn_itemsize(dtype);
        TN_SIMD_PICK(tn_random_kernels)->fill(&draw, first, count, elements);
    }
}

tn_status tn_cpu_random(const tn_launch *launch) {
    tn_tensor *output = launch->outputs.values[0];
    tn_tensor *states = tn_cpu_dense(launch->inputs.values[0], TN_U64, NULL);
    if (!states)
        return tn_raised();
    int64_t draws = states->count / 2, length = output->count / draws;
    job j = {(const uint64_t *)tn_address(states), launch->params, output, length,
             (length - 1) / TN_RANDOM_TILE + 1};
    int64_t tiles = draws * j.tiles;
    tn_parallel(tn_parts(tiles, 0.4 * (double)output->count), tiles, fill_part, &j);
    tn_release(states);
    return TN_OK;
}
