/* vmap's arguments: which axes are mapped, where they go, and chunks. */
#include "autograd/transform.h"
#include "graph/checkpoint.h"
#include "ops/rules.h"

#include <inttypes.h>

enum { IN_AXES, OUT_AXES };
enum { RANDOMNESS, CHUNK_SIZE };

static tn_status check_axis_count(const char *what, tn_ints axes, int count) {
    if (axes.count == 0 || axes.count == 1 || axes.count == count)
        return TN_OK;
    return tn_fail(TN_ERROR_BAD_ARGUMENT, "vmap", "there are %d %s and %d axes for them", count,
                   what, axes.count);
}

static int64_t axis_of(tn_ints axes, int i) {
    return axes.count == 0 ? 0 : axes.values[axes.count == 1 ? 0 : i];
}

static tn_tensor *move(tn_tensor *x, int64_t from, int64_t to) {
    TN_REQUIRE("vmap", x);
    uint64_t mask;
    if (tn_check_axes("vmap", TN_AXES(from), x->rank, &mask) ||
        tn_check_axes("vmap", TN_AXES(to), x->rank, &mask))
        return tn_failure();
    return from == to ? x : tn_moveaxis(x, TN_AXES(from), TN_AXES(to));
}

/* Puts each input's mapped axis first, and finds their one size. */
static tn_status line_up(tn_ints axes, tn_tensors inputs, tn_tensor **lined, bool *batched,
                         int64_t *size) {
    TN_TRY(check_axis_count("inputs", axes, inputs.count));
    *size = -1;
    for (int i = 0; i < inputs.count; i++) {
        batched[i] = axis_of(axes, i) != TN_NONE;
        lined[i] = batched[i] ? move(inputs.values[i], axis_of(axes, i), 0) : inputs.values[i];
        if (lined[i]->error)
            return tn_add_context("input %d", i);
        if (batched[i] && *size >= 0 && lined[i]->shape[0] != *size)
            return tn_fail(TN_ERROR_SHAPE_MISMATCH, "vmap",
                           "the mapped axis of input %d has size %" PRId64
                           ", but an earlier one has %" PRId64,
                           i, lined[i]->shape[0], *size);
        *size = batched[i] ? lined[i]->shape[0] : *size;
    }
    return *size < 0 ? tn_fail(TN_ERROR_BAD_ARGUMENT, "vmap", "no input is mapped") : TN_OK;
}

/* Maps `length` entries from `start`. Every result that is to have a mapped axis has it first. */
static tn_list *map_chunk(const tn_transformed *self, tn_function *f, tn_tensors inputs,
                          const bool *batched, int64_t start, int64_t length) {
    tn_tensor **chunks = tn_scope_alloc((size_t)inputs.count, sizeof(tn_tensor *));
    if (!chunks)
        return NULL;
    for (int i = 0; i < inputs.count; i++) {
        tn_tensor *x = inputs.values[i];
        chunks[i] = batched[i] && length < x->shape[0] ? tn_narrow(x, 0, start, length) : x;
    }
    bool *mapped;
    tn_list *results = tn_map_batch(f, (tn_tensors){chunks, inputs.count}, batched, length,
                                    (tn_randomness)self->numbers[RANDOMNESS], &mapped);
    if (!results || check_axis_count("results", self->lists[OUT_AXES], results->count))
        return NULL;
    for (int i = 0; i < results->count; i++) {
        bool wanted = axis_of(self->lists[OUT_AXES], i) != TN_NONE;
        if (mapped[i] && !wanted &&
            tn_fail(TN_ERROR_BAD_ARGUMENT, "vmap",
                    "result %d depends on a mapped input, so it needs an axis", i))
            return NULL;
        if (wanted && tn_list_set(results, i, tn_with_batch(results->values[i], mapped[i], length)))
            return NULL;
    }
    return results;
}

/* Runs the chunks one after another, and joins their results. */
static tn_list *map_chunks(const tn_transformed *self, tn_tensors inputs, const bool *batched,
                           int64_t size) {
    int64_t length = self->numbers[CHUNK_SIZE], count = (size - 1) / length + 1;
    if (count > INT32_MAX &&
        tn_fail(TN_ERROR_OVERFLOW, "vmap", "%" PRId64 " chunks are too many", count))
        return NULL;
    tn_list **chunks = tn_scope_alloc((size_t)count, sizeof(tn_list *));
    tn_tensor **parts = tn_scope_alloc((size_t)count, sizeof(tn_tensor *));
    tn_function *f =
        self->numbers[RANDOMNESS] == TN_RANDOMNESS_SAME ? tn_with_same_draws(self->f) : self->f;
    if (!chunks || !parts || !f)
        return NULL;
    for (int64_t k = 0; k < count; k++) {
        tn_scope_begin();
        chunks[k] = tn_scope_end_with_object(map_chunk(self, f, inputs, batched, k * length,
                                                       k + 1 < count ? length : size - k * length));
        if (!chunks[k] || (chunks[k]->count != chunks[0]->count &&
                           tn_fail(TN_ERROR_BAD_ARGUMENT, "vmap",
                                   "the number of results differs between chunks")))
            return NULL;
    }
    for (int i = 0; i < chunks[0]->count; i++) {
        for (int64_t k = 0; k < count; k++)
            parts[k] = chunks[k]->values[i];
        if (axis_of(self->lists[OUT_AXES], i) != TN_NONE &&
            tn_list_set(chunks[0], i, tn_concat((tn_tensors){parts, (int)count}, 0)))
            return NULL;
    }
    return chunks[0];
}

static tn_list *call_vmap(tn_tensors inputs, void *context) {
    const tn_transformed *self = context;
    tn_tensor **lined = tn_scope_alloc((size_t)inputs.count, sizeof(tn_tensor *));
    bool *batched = tn_scope_alloc((size_t)inputs.count, sizeof(bool));
    int64_t size = 0, chunk = self->numbers[CHUNK_SIZE];
    if (!lined || !batched || line_up(self->lists[IN_AXES], inputs, lined, batched, &size))
        return NULL;
    inputs.values = lined;
    tn_list *results = chunk && chunk < size ? map_chunks(self, inputs, batched, size)
                                             : map_chunk(self, self->f, inputs, batched, 0, size);
    for (int i = 0; results && i < results->count; i++) {
        int64_t axis = axis_of(self->lists[OUT_AXES], i);
        if (axis != TN_NONE && tn_list_set(results, i, move(results->values[i], 0, axis)))
            return NULL;
    }
    return results;
}

tn_function *tn_func_vmap(tn_function *f, const tn_vmap_options *options) {
    static const tn_vmap_options defaults;
    options = options ? options : &defaults;
    if (options->chunk_size < 0 || (unsigned)options->randomness > TN_RANDOMNESS_DIFFERENT) {
        tn_fail(TN_ERROR_BAD_ARGUMENT, "vmap",
                "chunk size %" PRId64 " or randomness %d is not valid", options->chunk_size,
                (int)options->randomness);
        return NULL;
    }
    return tn_transform(call_vmap,
                        &(tn_transformed){.op = "vmap",
                                          .f = f,
                                          .lists = {options->in_axes, options->out_axes},
                                          .numbers = {options->randomness, options->chunk_size}});
}
