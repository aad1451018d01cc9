/* Each thread fills bins of its own, which are added up in order. */
#include "backend/cpu/histogram.h"

#include "backend/cpu/cast.h"
#include "backend/cpu/lines.h"
#include "backend/cpu/threads.h"
#include "core/memory.h"

#include <string.h>

enum { TILE = 1024, FEW = 64, LOCAL_BINS = 256, VALUES_PER_BIN = 1, GAP = 64 };

typedef union {
    uint64_t whole;
    double real;
} bin;

typedef struct {
    const tn_tensor *x, *weights;
    tn_dtype dtype; /* of the bins: u64 or f64 */
    bin *totals;
    int64_t bins, pitch; /* from one part's bins to the next's */
} histogram;

/* `count` elements of a vector from `first` on, as `dtype`: in place, or in `tile`. */
static const bin *read_run(const tn_tensor *t, int64_t first, int64_t count, tn_dtype dtype,
                           bin *tile) {
    char *data = tn_address(t) + first * t->strides[0] * tn_itemsize(t->dtype);
    if (t->strides[0] == 1 && tn_have_same_bits(t->dtype, dtype))
        return (const bin *)data;
    tn_load_tile(tile, dtype, &(tn_strided_block){data, t->dtype, 1, 0, count, t->strides[0]});
    return tile;
}

bool tn_cpu_bounds_of_few(const tn_tensor *x, tn_number *lowest, tn_number *highest) {
    if (x->count > FEW || x->dtype == TN_U64)
        return false;
    bin tile[FEW];
    const bin *values = read_run(x, 0, x->count, TN_U64, tile);
    int64_t low = INT64_MAX, high = INT64_MIN;
    for (int64_t i = 0; i < x->count; i++) {
        int64_t value = (int64_t)values[i].whole;
        low = tn_least(low, value);
        high = value > high ? value : high;
    }
    *lowest = tn_int(low);
    *highest = tn_int(high);
    return true;
}

/* A value that another thread has changed since the bins were counted goes to the last. */
static bin *bin_of(bin *totals, uint64_t value, int64_t bins) {
    return totals + (value < (uint64_t)bins ? value : (uint64_t)bins - 1);
}

static void fill_bins(void *context, int64_t begin, int64_t end, int part) {
    const histogram h = *(const histogram *)context;
    bin *totals = h.totals + part * h.pitch, tiles[2][TILE];
    memset(totals, 0, (size_t)h.bins * sizeof *totals);
    for (int64_t first = begin; first < end; first += TILE) {
        int64_t count = tn_least(end - first, TILE);
        const bin *x = read_run(h.x, first, count, TN_U64, tiles[0]);
        const bin *weights =
            h.weights ? read_run(h.weights, first, count, h.dtype, tiles[1]) : NULL;
        if (!weights)
            for (int64_t i = 0; i < count; i++)
                bin_of(totals, x[i].whole, h.bins)->whole++;
        else if (h.dtype == TN_F64)
            for (int64_t i = 0; i < count; i++)
                bin_of(totals, x[i].whole, h.bins)->real += weights[i].real;
        else
            for (int64_t i = 0; i < count; i++)
                bin_of(totals, x[i].whole, h.bins)->whole += weights[i].whole;
    }
}

static void add_parts(const histogram *h, int parts) {
    for (const bin *more = h->totals + h->pitch; --parts > 0; more += h->pitch)
        for (int64_t i = 0; i < h->bins; i++)
            if (h->dtype == TN_F64)
                h->totals[i].real += more[i].real;
            else
                h->totals[i].whole += more[i].whole;
}

tn_tensor *tn_cpu_histogram(const tn_tensor *x, const tn_tensor *weights, int64_t bins,
                            tn_dtype dtype) {
    tn_tensor *result = tn_tensor_alloc("bincount", TN_SHAPE(bins), dtype, NULL);
    if (!result || bins == 0)
        return result;
    bin local[LOCAL_BINS], *own = (bin *)tn_address(result);
    histogram h = {x,     weights, tn_isdtype(dtype, TN_KIND_FLOAT) ? TN_F64 : TN_U64,
                   local, bins,    bins + GAP};
    int parts = tn_parts(x->count / VALUES_PER_BIN / bins, 0.4 * (double)x->count);
    tn_dtype summed = tn_have_same_bits(dtype, h.dtype) ? dtype : h.dtype;
    if (parts == 1 && summed == dtype)
        h.totals = own;
    else if (parts > 1 || bins > LOCAL_BINS)
        h.totals = tn_block_alloc((size_t)(parts * h.pitch) * sizeof(bin));
    if (!h.totals) {
        tn_release(result);
        return NULL;
    }
    tn_parallel(parts, x->count, fill_bins, &h);
    add_parts(&h, parts);
    if (h.totals != own)
        tn_convert(own, dtype, h.totals, summed, bins);
    if (h.totals != local && h.totals != own)
        tn_block_free(h.totals);
    return result;
}
