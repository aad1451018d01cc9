/* Packs the weights of the CPU's convolutions once, and not on every run.
 *
 * A packed copy holds until its source's version moves. All plans share it, since a function has a
 * plan for each shape of its input, and it goes with the last of them. */
#include "backend/cpu/packed.h"
#include "compile/passes.h"
#include "core/memory.h"
#include "core/storage.h"

#include <string.h>

enum { LISTS = 1024 };

typedef struct packed_weight {
    struct packed_weight *next;
    int users;
    tn_storage *source; /* its users hold it */
    tn_operand layout;
    int64_t shape[TN_MAX_SPATIAL + 2], strides[TN_MAX_SPATIAL + 2];
    tn_packing packing;
    char *data;
    atomic_long version; /* 1 + that of the source when it was packed; or 0 */
} packed_weight;

typedef struct tn_weight_use {
    struct tn_weight_use *next;
    packed_weight *weight;
    tn_correlation job;
    int buffer;
} weight_use;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* for the lists, and for packing */
static packed_weight *lists[LISTS];                      /* by the source's address */

static packed_weight **list_for(const tn_storage *source) {
    return &lists[((uintptr_t)source * 0x9e3779b97f4a7c15U >> 32) % LISTS];
}

static void take_lock(void) {
    pthread_mutex_lock(&lock);
}

static void drop_lock(void) {
    pthread_mutex_unlock(&lock);
}

static void prepare_for_forks(void) {
    pthread_atfork(take_lock, drop_lock, drop_lock);
}

static tn_tensor tensor_of(const tn_operand *operand, tn_storage *storage) {
    return (tn_tensor){.object.references = 1,
                       .storage = storage,
                       .shape = operand->shape,
                       .strides = operand->strides,
                       .offset = operand->offset,
                       .count = tn_elements(operand),
                       .dtype = operand->dtype,
                       .rank = operand->rank};
}

static packed_weight *new_weight(tn_storage *source, const tn_operand *layout, tn_packing packing,
                                 size_t bytes) {
    packed_weight *w = tn_calloc(1, sizeof *w);
    if (!w || !(w->data = tn_block_alloc(bytes))) {
        tn_free(w);
        return NULL;
    }
    w->next = *list_for(source), w->source = source, w->layout = *layout, w->packing = packing;
    w->layout.shape = memcpy(w->shape, layout->shape, (size_t)layout->rank * sizeof(int64_t));
    w->layout.strides = memcpy(w->strides, layout->strides, (size_t)layout->rank * sizeof(int64_t));
    return *list_for(source) = w;
}

/* NULL after raising. */
static packed_weight *share_weight(tn_storage *source, const tn_operand *layout, tn_packing packing,
                                   size_t bytes) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, prepare_for_forks);
    take_lock();
    packed_weight *w = *list_for(source);
    while (w &&
           !(w->source == source && w->packing == packing && tn_same_layout(&w->layout, layout)))
        w = w->next;
    if (w || (w = new_weight(source, layout, packing, bytes)))
        w->users++;
    drop_lock();
    return w;
}

void tn_release_weights(tn_schedule *schedule) {
    for (const weight_use *use = schedule->weights; use; use = use->next) {
        take_lock();
        if (--use->weight->users == 0) {
            packed_weight **link = list_for(use->weight->source);
            while (*link != use->weight)
                link = &(*link)->next;
            *link = use->weight->next;
            tn_block_free(use->weight->data);
            tn_free(use->weight);
        }
        drop_lock();
    }
}

/* A caller's buffer can change with no new version. */
static bool has_steady_weight(const tn_trace *trace, const tn_command *command) {
    if (command->primitive != TN_PRIMITIVE_CONV || command->away || command->group ||
        ((const tn_conv_params *)command->params)->result != TN_CONV_Y ||
        !tn_elements(&command->operands[0]) || !tn_elements(&command->operands[1]))
        return false;
    const tn_buffer *buffer = &trace->buffers[command->operands[1].buffer];
    return buffer->kind == TN_BUFFER_CAPTURED && !buffer->written && !buffer->storage->foreign;
}

/* Gives the command one more input. */
static tn_status read_packed(tn_trace *trace, tn_command *command, const weight_use *use) {
    tn_conv_params params = *(const tn_conv_params *)command->params;
    params.packing = use->weight->packing;
    tn_command old = *command;
    TN_TRY(tn_command_new(trace, command, TN_CPU, old.primitive, old.op, &params, sizeof params,
                          old.input_count + 1, 1));
    command->undoable = old.undoable, command->lock = old.lock;
    memcpy(command->operands, old.operands, (size_t)old.input_count * sizeof(tn_operand));
    *tn_outputs_of(command) = *tn_outputs_of(&old);
    return tn_bytes_of(trace, &command->operands[old.input_count], use->buffer,
                       trace->buffers[use->buffer].bytes);
}

static tn_status pack(tn_schedule *schedule, tn_command *command) {
    tn_trace *trace = &schedule->trace;
    tn_storage none = {.data = (char *)TN_ALIGNMENT}; /* only the layouts are read */
    tn_tensor x = tensor_of(command->operands, &none), y = tensor_of(tn_outputs_of(command), &none);
    tn_correlation job = tn_forward_correlation(command->params, &x, &y);
    tn_packing packing = tn_best_packing(&job);
    if (packing == TN_UNPACKED)
        return TN_OK;
    const tn_operand *weight = &command->operands[1];
    size_t bytes = tn_packed_bytes(&job, packing);
    int buffer = tn_trace_add_buffer(trace, TN_BUFFER_KEPT, TN_CPU, bytes);
    weight_use *use = buffer < 0 ? NULL : tn_arena_alloc(&trace->arena, sizeof *use, NULL);
    packed_weight *shared =
        use ? share_weight(trace->buffers[weight->buffer].storage, weight, packing, bytes) : NULL;
    if (!shared)
        return TN_ERROR_OUT_OF_MEMORY;
    *use = (weight_use){schedule->weights, shared, job, buffer};
    schedule->weights = use;
    /* The address comes with each run. */
    if (!(trace->buffers[buffer].storage = tn_storage_bare(bytes, 0)))
        return TN_ERROR_OUT_OF_MEMORY;
    return read_packed(trace, command, use);
}

tn_status tn_pack_weights(tn_schedule *schedule) {
    tn_trace *trace = &schedule->trace;
    for (int i = 0; i < trace->command_count; i++)
        if (has_steady_weight(trace, &trace->commands[i]))
            TN_TRY(pack(schedule, &trace->commands[i]));
    return TN_OK;
}

static tn_status refresh(const weight_use *use) {
    packed_weight *w = use->weight;
    long version = w->source->version + 1;
    if (w->version == version)
        return TN_OK;
    tn_tensor source = tensor_of(&w->layout, w->source);
    take_lock();
    tn_status status =
        w->version == version ? TN_OK : tn_pack_weight(&use->job, w->packing, &source, w->data);
    if (status == TN_OK)
        w->version = version;
    drop_lock();
    return status;
}

/* A weight that is lent for writing can change at any time, and so is read as it is. */
tn_status tn_refresh_weights(const tn_schedule *schedule, char **buffers) {
    for (const weight_use *use = schedule->weights; use; use = use->next) {
        bool lent = use->weight->source->borrowers > 0;
        TN_TRY(lent ? TN_OK : refresh(use));
        buffers[use->buffer] = lent ? NULL : use->weight->data;
    }
    return TN_OK;
}
