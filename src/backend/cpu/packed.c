/* Packed weights: Winograd's, or for the direct method, one dense panel [depth, TN_COLUMN_UNIT]
 * after another. A product reads either as one stream. */
#include "backend/cpu/packed.h"

#include "backend/cpu/cpu.h"
#include "core/integer.h"

#include <math.h>
#include <string.h>

enum {
    FETCH_COST = 14
}; /* the multiply-adds in the time that a weight takes to come from memory */

static int tile_of(tn_packing packing) {
    return packing == TN_PACKED_TILES_2 ? 2 : 4;
}

tn_packing tn_best_packing(const tn_correlation *job) {
    if (job->windows.dtype != TN_F32 || job->groups > 1 || job->out < 16)
        return TN_UNPACKED;
    tn_packing best = TN_PACKED_PANELS;
    double least = fmax(tn_direct_cost(job), 9 * FETCH_COST);
    for (tn_packing packing = TN_PACKED_TILES_2; packing <= TN_PACKED_TILES_4; packing++) {
        int tile = tile_of(packing);
        double cost = fmax(tn_winograd_cost(job, tile), (tile + 2) * (tile + 2) * FETCH_COST);
        if (cost < least)
            best = packing, least = cost;
    }
    return best;
}

static int64_t panel_width(const tn_correlation *job) {
    return tn_least((job->out + 15) & -16, TN_COLUMN_UNIT);
}

static float *panel_at(const tn_correlation *job, char *packed, int64_t column) {
    return (float *)packed + column / TN_COLUMN_UNIT * panel_width(job) * tn_depth_of(job);
}

size_t tn_packed_bytes(const tn_correlation *job, tn_packing packing) {
    if (packing != TN_PACKED_PANELS)
        return tn_winograd_bytes(job, tile_of(packing));
    int64_t panels = (job->out - 1) / TN_COLUMN_UNIT + 1;
    return (size_t)(panels * panel_width(job) * tn_depth_of(job)) * sizeof(float);
}

static void pack_panels(const tn_correlation *job, char *packed) {
    int64_t depth = tn_depth_of(job), width = panel_width(job);
    for (int64_t j = 0; j < job->out; j += TN_COLUMN_UNIT) {
        float *to = panel_at(job, packed, j);
        size_t bytes = (size_t)tn_least(job->out - j, width) * sizeof(float);
        for (int64_t k = 0; k < depth; k++)
            memcpy(to + k * width, (const float *)job->weights + k * job->out + j, bytes);
    }
}

tn_status tn_pack_weight(const tn_correlation *job, tn_packing packing, tn_tensor *weight,
                         char *packed) {
    int64_t order[TN_MAX_SPATIAL + 2]; /* [taps..., in, out] */
    for (int i = 0; i < weight->rank; i++)
        order[i] = i + 2 < weight->rank ? i + 2 : weight->rank - 1 - i;
    tn_tensor *dense = tn_cpu_dense(weight, TN_F32, order);
    if (!dense)
        return tn_raised();
    tn_correlation weighted = *job;
    weighted.weights = tn_address(dense);
    if (packing == TN_PACKED_PANELS)
        pack_panels(&weighted, packed);
    else
        tn_pack_for_winograd(&weighted, tile_of(packing), packed);
    tn_release(dense);
    return TN_OK;
}

static void multiply_panels(void *context, const tn_box_task *task) {
    const tn_correlation *job = context;
    for (int64_t j = 0; j < task->columns; j += TN_COLUMN_UNIT) {
        tn_gemm g = tn_box_product(job, task);
        float *panel = panel_at(job, task->weights, task->column + j);
        g.n = tn_least(task->columns - j, TN_COLUMN_UNIT);
        g.b = (tn_matrix){(char *)panel, panel_width(job), 1};
        g.next_b = (char *)(panel + g.k * g.b.row_stride);
        g.c.data += j * sizeof(float);
        g.bias = g.bias ? g.bias + j * sizeof(float) : NULL;
        tn_find_gemm(TN_F32)->multiply(&g, task->space);
    }
}

tn_status tn_correlate_packed(const tn_correlation *job, tn_packing packing, char *packed,
                              bool *done) {
    if (packing != TN_PACKED_PANELS)
        return tn_correlate_tiles(job, tile_of(packing), packed, done);
    tn_correlation context = *job;
    context.weights = packed;
    *done = true;
    return tn_run_boxes(&context, &(tn_box_method){multiply_panels, &context, TN_BOX_WINDOWS,
                                                   .weight_count = tn_depth_of(job) * job->out});
}
