/* Cutting tensors into batches. */
#include "core/integer.h"
#include "core/tensor.h"
#include "graph/trace.h"

#include <inttypes.h>
#include <tenon/data.h>
#include <tenon/distributed.h>
#include <tenon/index.h>
#include <tenon/view.h>

typedef struct {
    tn_tensor *whole;
    tn_tensor *batch; /* the one that is lent */
} column;

struct tn_loader {
    tn_object object;
    tn_loader_options options;
    int64_t samples;
    int64_t epoch;
    int64_t position; /* the batches given in this epoch */
    tn_tensor *order; /* this epoch's permutation */
    int count;
    column columns[];
};

static void finalize(void *object) {
    tn_loader *loader = object;
    tn_release(loader->options.generator);
    tn_release(loader->order);
    for (int i = 0; i < loader->count; i++) {
        tn_release(loader->columns[i].whole);
        tn_release(loader->columns[i].batch);
    }
}

static tn_status check_arguments(tn_tensors tensors, const tn_loader_options *options) {
    const char *op = "loader_new";
    if (tensors.count < 1)
        return tn_fail(TN_ERROR_TOO_FEW_TENSORS, op, "needs at least one tensor");
    TN_TRY(tn_check_tensors(op, tensors));
    for (int i = 0; i < tensors.count; i++) {
        const tn_tensor *t = tensors.values[i];
        if (t->rank == 0)
            return tn_fail(TN_ERROR_WRONG_RANK, op, "tensor %d has no axis to batch along", i);
        if (t->shape[0] != tensors.values[0]->shape[0])
            return tn_fail(TN_ERROR_SHAPE_MISMATCH, op,
                           "tensor %d has shape %s and tensor 0 has %s: their first sizes differ",
                           i, TN_SHAPE_TEXT(t), TN_SHAPE_TEXT(tensors.values[0]));
    }
    if (options->batch_size < 1)
        return tn_fail(TN_ERROR_BAD_ARGUMENT, op, "batch_size is %" PRId64 ", not at least 1",
                       options->batch_size);
    return TN_OK;
}

tn_loader *tn_loader_new(tn_tensors tensors, const tn_loader_options *options) {
    const tn_loader_options settings = options ? *options : *TN_LOADER();
    if (check_arguments(tensors, &settings))
        return NULL;
    tn_loader *loader =
        tn_object_new(sizeof *loader + (size_t)tensors.count * sizeof(column), finalize);
    if (!loader)
        return NULL;
    loader->options = settings;
    loader->epoch = settings.first_epoch;
    tn_retain(settings.generator);
    loader->samples = tensors.values[0]->shape[0];
    loader->count = tensors.count;
    for (int i = 0; i < tensors.count; i++)
        loader->columns[i].whole = tn_retain(tensors.values[i]);
    return tn_give(loader);
}

/* The first rank's order is the one that counts, however the ranks were seeded. */
static void shuffle(tn_loader *loader) {
    tn_assign(&loader->order, tn_randperm(loader->samples, loader->options.generator));
    if (loader->options.sharded)
        tn_dist_broadcast(loader->order, 0);
}

static tn_status cut_batch(tn_loader *loader) {
    const tn_loader_options *options = &loader->options;
    int64_t start = loader->position * options->batch_size, left = loader->samples - start;
    int64_t size = left < options->batch_size ? left : options->batch_size;
    tn_scope_begin();
    if (options->shuffle && start == 0)
        shuffle(loader);
    if (options->sharded) {
        int64_t rank = tn_dist_rank(), ranks = tn_dist_world_size(), extra = size % ranks;
        start += size / ranks * rank + tn_least(rank, extra);
        size = size / ranks + (rank < extra);
    }
    tn_tensor *picks = options->shuffle ? tn_narrow(loader->order, 0, start, size) : NULL;
    for (column *c = loader->columns; c < loader->columns + loader->count; c++) {
        tn_assign(&c->batch, NULL); /* first, so that the new batch can reuse its memory */
        tn_assign(&c->batch,
                  picks ? tn_take(c->whole, picks, 0) : tn_narrow(c->whole, 0, start, size));
    }
    return tn_scope_end_status();
}

bool tn_loader_next(tn_loader *loader, tn_tensor **batch) {
    if (tn_check_pointer("loader_next", "loader", loader) ||
        tn_check_pointer("loader_next", "batch", batch))
        return false;
    tn_watch_bytes(loader, &loader->position, sizeof loader->position);
    if (loader->position == tn_loader_length(loader)) {
        loader->epoch += loader->epoch < INT64_MAX;
        loader->position = 0;
        return false;
    }
    if (cut_batch(loader))
        return false;
    for (int i = 0; i < loader->count; i++)
        batch[i] = loader->columns[i].batch;
    loader->position++;
    return true;
}

void tn_loader_restart(tn_loader *loader) {
    if (loader)
        loader->position = 0;
}

int64_t tn_loader_length(const tn_loader *loader) {
    if (!loader)
        return 0;
    int64_t size = loader->options.batch_size;
    return loader->samples / size + (loader->samples % size && !loader->options.drop_last);
}

int64_t tn_loader_epoch(const tn_loader *loader) {
    return loader ? loader->epoch : 0;
}

/* What must be the same in a loader that takes another's state. */
typedef struct {
    const char *name;
    int64_t value;
} setting;
enum { SETTINGS = 5 };

static setting setting_at(const tn_loader *loader, int index) {
    const tn_loader_options *options = &loader->options;
    return (setting[SETTINGS]){{"samples", loader->samples},
                               {"batch_size", options->batch_size},
                               {"shuffle", options->shuffle},
                               {"drop_last", options->drop_last},
                               {"own_generator", options->generator != NULL}}[index];
}

tn_dict *tn_loader_state_dict(const tn_loader *loader) {
    if (tn_check_pointer("loader_state_dict", "loader", loader))
        return NULL;
    tn_scope_begin();
    tn_dict *state = tn_dict_new();
    for (int i = 0; i < SETTINGS; i++)
        tn_dict_set(state, setting_at(loader, i).name,
                    tn_scalar(setting_at(loader, i).value, TN_I64));
    tn_dict_set(state, "epoch", tn_scalar(loader->epoch, TN_I64));
    tn_dict_set(state, "position", tn_scalar(loader->position, TN_I64));
    if (loader->options.shuffle && loader->position)
        tn_dict_set(state, "order", tn_copy(loader->order));
    if (loader->options.generator)
        tn_dict_set(state, "generator", tn_get_rng_state(loader->options.generator));
    return tn_scope_end_with_object(state);
}

#define LOAD "loader_load_state_dict"

/* An i64 tensor of the state, with that shape; an error for any other. */
static tn_tensor *part_of(const tn_dict *state, const char *name, tn_ints shape) {
    tn_tensor *t = tn_dict_get(state, name);
    if (t->error || (t->dtype == TN_I64 && tn_ints_equal(tn_shape_of(t), shape)))
        return t;
    return tn_error_tensor(TN_ERROR_SHAPE_MISMATCH, LOAD, "\"%s\" is %s %s, not i64 %s", name,
                           tn_dtype_name(t->dtype), TN_SHAPE_TEXT(t), tn_ints_text(shape).text);
}

static tn_status load_state(tn_loader *loader, const tn_dict *state) {
    tn_number saved, epoch, position;
    for (int i = 0; i < SETTINGS; i++) {
        setting own = setting_at(loader, i);
        TN_TRY(tn_item_number(part_of(state, own.name, TN_NO_AXES), &saved));
        if (saved.i != own.value)
            return tn_fail(TN_ERROR_BAD_ARGUMENT, LOAD,
                           "%s is %" PRId64 " in the state, and %" PRId64 " in the loader",
                           own.name, saved.i, own.value);
    }
    TN_TRY(tn_item_number(part_of(state, "epoch", TN_NO_AXES), &epoch));
    TN_TRY(tn_item_number(part_of(state, "position", TN_NO_AXES), &position));
    if (epoch.i < 0 || epoch.i == INT64_MAX || position.i < 0 ||
        position.i > tn_loader_length(loader))
        return tn_fail(TN_ERROR_BAD_ARGUMENT, LOAD,
                       "there is no batch %" PRId64 " of epoch %" PRId64 ", which has %" PRId64,
                       position.i, epoch.i, tn_loader_length(loader));
    tn_tensor *order = NULL;
    if (loader->options.shuffle && position.i)
        TN_TRY(tn_status_of(order = tn_copy(part_of(state, "order", TN_SHAPE(loader->samples)))));
    if (loader->options.generator)
        TN_TRY(tn_set_rng_state(loader->options.generator, tn_dict_get(state, "generator")));
    tn_assign(&loader->order, order);
    loader->epoch = epoch.i;
    loader->position = position.i;
    return TN_OK;
}

tn_status tn_loader_load_state_dict(tn_loader *loader, const tn_dict *state) {
    TN_TRY(tn_check_pointer(LOAD, "loader", loader));
    TN_TRY(tn_check_pointer(LOAD, "state", state));
    tn_scope_begin();
    load_state(loader, state);
    return tn_scope_end_status();
}
