/* Has the CPU do ahead of time what depends only on a launch's parameters and layouts. */
#include "backend/cpu/cpu.h"
#include "backend/cpu/threads.h"
#include "compile/frame.h"
#include "compile/passes.h"
#include "core/memory.h"

#include <string.h>

/* All that preparing a command's block depends on, and what came of it. */
typedef struct tn_preparation {
    void *prepared;
    tn_ints key; /* in the scope */
} preparation;

typedef struct {
    tn_schedule *schedule;
    tn_table by_hash;
    int64_t *key;
    size_t key_count, key_capacity;
} preparer;

static tn_status add_to_key(preparer *p, const void *bytes, size_t size) {
    size_t count = (size + sizeof *p->key - 1) / sizeof *p->key;
    TN_TRY(tn_reserve(&p->key, &p->key_capacity, p->key_count + count + 1, sizeof *p->key));
    p->key[p->key_count + size / sizeof *p->key] = 0;
    if (size)
        memcpy(p->key + p->key_count, bytes, size);
    p->key_count += count;
    return TN_OK;
}

static tn_status make_key(preparer *p, const tn_launch *launch, bool in_group) {
    tn_tensor *const *operands = launch->inputs.values;
    int count = launch->inputs.count + launch->outputs.count;
    int64_t head[] = {launch->primitive, in_group, launch->inputs.count, count,
                      (int64_t)launch->params_size};
    p->key_count = 0;
    TN_TRY(add_to_key(p, head, sizeof head));
    TN_TRY(add_to_key(p, launch->params, launch->params_size));
    for (int k = 0; k < count; k++) {
        const tn_tensor *t = operands[k];
        int first = 0; /* with the same address */
        while (operands[first]->storage->data != t->storage->data)
            first++;
        int64_t facts[] = {t->dtype, t->conj, t->rank, first};
        TN_TRY(add_to_key(p, facts, sizeof facts));
        TN_TRY(add_to_key(p, t->shape, (size_t)t->rank * sizeof *t->shape));
        TN_TRY(add_to_key(p, t->strides, (size_t)t->rank * sizeof *t->strides));
    }
    return TN_OK;
}

/* The turns of an unrolled loop share what is prepared, which keeps it small and in the cache. */
static tn_status prepare_once(preparer *p, const tn_launch *launch, bool in_group,
                              void **prepared) {
    tn_schedule *schedule = p->schedule;
    TN_TRY(make_key(p, launch, in_group));
    size_t bytes = p->key_count * sizeof *p->key;
    uint64_t hash = tn_mix_bytes(0, p->key, bytes) | 1;
    int known = tn_table_find(&p->by_hash, hash);
    tn_ints key = {p->key, (int)p->key_count};
    if (known >= 0 && tn_ints_equal(schedule->preparations[known].key, key)) {
        *prepared = schedule->preparations[known].prepared;
        return TN_OK;
    }
    int64_t *kept = tn_scope_alloc(p->key_count, sizeof *kept);
    if (!kept)
        return TN_ERROR_OUT_OF_MEMORY;
    key.values = memcpy(kept, p->key, bytes);
    TN_TRY(tn_reserve(&schedule->preparations, &schedule->preparation_capacity,
                      (size_t)schedule->preparation_count + 1, sizeof(preparation)));
    tn_keep_to_one_thread(in_group);
    tn_status status = tn_cpu_backend.prepare(launch, prepared);
    tn_keep_to_one_thread(false);
    schedule->preparations[schedule->preparation_count++] = (preparation){*prepared, key};
    return status ? status : tn_table_set(&p->by_hash, hash, schedule->preparation_count - 1);
}

static tn_status prepare_command(preparer *p, tn_command *command, tn_site s) {
    const tn_row_group *group = command->group ? &p->schedule->groups[command->group - 1] : NULL;
    for (int longer = 0; longer <= (group && group->rows % group->blocks); longer++) {
        if (group) {
            s.kinds = p->schedule->trace.buffers;
            s.rows = group->rows;
            s.length = group->rows / group->blocks + longer;
        }
        tn_frame f;
        TN_TRY(prepare_once(p, tn_make_launch(&f, command, &s), group, &command->prepared[longer]));
    }
    return TN_OK;
}

/* The back end looks at addresses only to see which are equal, so any distinct ones will do. */
tn_status tn_prepare_commands(tn_schedule *schedule) {
    const tn_trace *trace = &schedule->trace;
    char **buffers = tn_scope_alloc((size_t)trace->buffer_count, sizeof(char *));
    if (!buffers)
        return TN_ERROR_OUT_OF_MEMORY;
    uintptr_t next = TN_ALIGNMENT;
    for (int i = 0; i < trace->buffer_count;
         next += (trace->buffers[i++].bytes / TN_ALIGNMENT + 1) * TN_ALIGNMENT)
        buffers[i] = (char *)next;
    preparer p = {.schedule = schedule};
    tn_status status = TN_OK;
    for (int i = 0; !status && i < trace->command_count; i++)
        if (!trace->commands[i].away)
            status = prepare_command(&p, &trace->commands[i],
                                     (tn_site){.buffers = buffers, .own = (char *)next});
    tn_table_free(&p.by_hash);
    tn_free(p.key);
    return status;
}

void tn_free_preparations(tn_schedule *schedule) {
    for (int i = 0; i < schedule->preparation_count; i++)
        tn_free(schedule->preparations[i].prepared);
    tn_free(schedule->preparations);
}
