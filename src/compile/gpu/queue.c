/* Running a schedule that uses a GPU. On CUDA its longest run of steps there becomes a graph.
 *
 * A graph holds addresses. So each run first asks the allocator for the very blocks that the last
 * one had. An input or result that keeps moving all the same, such as a batch or a loss, gets a
 * stand-in, which is filled before the graph or copied out after it. Any other move updates the
 * graph. */
#include "backend/gpu/graph.h"
#include "backend/gpu/primitives.h"
#include "compile/execute.h"
#include "compile/gpu/branches.h"
#include "core/integer.h"
#include "core/storage.h"
#include "graph/profile.h"

#include <string.h>

enum {
    FEWEST_STEPS = 2,
    STAND_IN_BYTES = 256 << 20,
    STAND_IN_ALIGNMENT = 16,
    /* A move counts for this many calls: a buffer that moves again within them gets a stand-in. */
    UNREST = 16,
    MOST_UNREST = 4 * UNREST
};

/* An input or a result that the graph uses. */
typedef struct {
    int buffer;
    int64_t begin, end; /* the bytes that it uses */
    bool copies_in, copies_out;
    int unrest;
    char *actual, *bound; /* its latest address, and the one in the graph */
    tn_storage *stand_in;
} binding;

typedef struct tn_queueing {
    pthread_mutex_t lock; /* held for a whole run, which has the kept buffers to itself */
    bool has_run, has_sent;
    int sends;      /* the command that sends the host's values, or -1 */
    int first, end; /* the commands of the graph; none if there is to be no graph */
    tn_branch_step *steps;
    binding *bindings;
    int step_count, binding_count;
    tn_gpu_graph *graph;
    char *work; /* the address of its temporaries */
} queueing;

void tn_queueing_free(queueing *q) {
    if (!q)
        return;
    tn_gpu_graph_free(q->graph);
    for (int i = 0; i < q->binding_count; i++)
        tn_storage_release(q->bindings[i].stand_in);
    pthread_mutex_destroy(&q->lock);
}

tn_storage *tn_storage_in(tn_device space, size_t bytes) {
    if (space == TN_CPU)
        return tn_storage_new(bytes, 0);
    tn_storage *storage = tn_storage_bare(bytes, 0);
    if (!storage || tn_gpu_allocate(storage, space) == TN_OK)
        return storage;
    tn_storage_release(storage);
    return NULL;
}

tn_status tn_clear_storage(tn_storage *storage) {
    tn_gpu *gpu = tn_gpu_open(storage->device);
    int64_t count = (int64_t)storage->bytes, stride = 1;
    tn_tensor bytes = {.object.references = 1,
                       .storage = storage,
                       .shape = &count,
                       .strides = &stride,
                       .count = count,
                       .dtype = TN_U8,
                       .rank = 1};
    return gpu ? tn_gpu_zero(gpu, &bytes) : tn_raised();
}

/* Preparing */

bool tn_stays_on_gpu(const tn_schedule *schedule, const tn_command *command) {
    bool can = command->device == schedule->gpu &&
               (command->kernel || command->sliced || tn_gpu_has(command->primitive)) &&
               !command->lock && !command->undoable;
    for (int k = 0; can && k < tn_operand_count(command); k++)
        can = tn_space_of(&schedule->trace, &command->operands[k]) == schedule->gpu;
    return can;
}

static void find_longest_run(const tn_schedule *schedule, queueing *q) {
    for (int i = 0, first = 0; i < schedule->trace.command_count; i++) {
        if (!tn_stays_on_gpu(schedule, &schedule->trace.commands[i])) {
            first = i + 1;
        } else if (i + 1 - first > q->end - q->first) {
            q->first = first;
            q->end = i + 1;
        }
    }
}

static void note_use(const tn_trace *trace, const tn_operand *operand, bool writes, binding *b) {
    int64_t begin, end;
    tn_byte_range(operand, 0, &begin, &end);
    b->begin = b->begin == b->end || begin < b->begin ? begin : b->begin;
    b->end = end > b->end ? end : b->end;
    b->copies_out |= writes;
    b->copies_in |= trace->buffers[operand->buffer].kind == TN_BUFFER_INPUT;
}

static tn_status find_bindings(tn_trace *trace, queueing *q) {
    const tn_uses *uses = tn_count_uses(trace);
    binding *all = tn_scope_alloc((size_t)trace->buffer_count, sizeof *all);
    if (!uses || !all)
        return TN_ERROR_OUT_OF_MEMORY;
    for (const tn_command *c = trace->commands + q->first; c < trace->commands + q->end; c++)
        for (int k = 0; k < tn_operand_count(c); k++)
            if (tn_elements(&c->operands[k]))
                note_use(trace, &c->operands[k], k >= c->input_count, &all[c->operands[k].buffer]);
    int count = 0;
    for (int i = 0; i < trace->buffer_count; i++) {
        tn_buffer_kind kind = trace->buffers[i].kind;
        all[i].buffer = i;
        all[i].copies_in |= uses[i].first < q->first;
        if (all[i].begin < all[i].end && (kind == TN_BUFFER_INPUT || kind == TN_BUFFER_OUTPUT))
            all[count++] = all[i];
    }
    q->bindings = tn_arena_alloc(&trace->arena, (size_t)count * sizeof *all, all);
    q->binding_count = q->bindings ? count : 0;
    return q->bindings ? TN_OK : TN_ERROR_OUT_OF_MEMORY;
}

static tn_status prepare_graph(tn_schedule *schedule, queueing *q) {
    const tn_gpu *gpu = tn_gpu_open(schedule->gpu);
    if (!gpu)
        return tn_raised();
    if (!tn_gpu_has_graphs(gpu) || schedule->trace.unrepeatable)
        return TN_OK;
    find_longest_run(schedule, q);
    if (!(q->steps = tn_find_branches(schedule, q->first, q->end, &q->step_count)))
        return TN_ERROR_OUT_OF_MEMORY;
    return q->step_count < FEWEST_STEPS ? TN_OK : find_bindings(&schedule->trace, q);
}

tn_status tn_prepare_queueing(tn_schedule *schedule) {
    tn_trace *trace = &schedule->trace;
    if (schedule->work_count == 0)
        return TN_OK;
    queueing *q = tn_arena_alloc(&trace->arena, sizeof *q, NULL);
    if (!q)
        return TN_ERROR_OUT_OF_MEMORY;
    pthread_mutex_init(&q->lock, NULL);
    schedule->queueing = q;
    q->sends = -1;
    for (int i = 0; schedule->staging.bytes && q->sends < 0; i++)
        if (tn_outputs_of(&trace->commands[i])->buffer == schedule->staging.there)
            q->sends = i;
    return schedule->gpu == TN_CPU ? TN_OK : prepare_graph(schedule, q);
}

/* Running */

/* The host's values travel only when they have changed. */
static tn_status send_values(tn_schedule_run *run, queueing *q) {
    const tn_staging *staging = &run->schedule->staging;
    char *values = run->buffers[staging->here], *sent = values + staging->bytes;
    if (q->has_sent && memcmp(values, sent, staging->bytes) == 0)
        return TN_OK;
    memcpy(sent, values, staging->bytes);
    tn_status status = tn_run_steps(run, q->sends, q->sends + 1);
    q->has_sent = status == TN_OK;
    return status;
}

static tn_status queue_graph_steps(void *context) {
    tn_schedule_run *run = context;
    const queueing *q = run->schedule->queueing;
    tn_gpu *gpu = tn_gpu_open(run->schedule->gpu);
    for (const tn_branch_step *step = q->steps; step < q->steps + q->step_count; step++) {
        TN_TRY(tn_gpu_begin_step(gpu, step->after, step->after_count));
        TN_TRY(tn_run_steps(run, step->first, step->end));
    }
    return TN_OK;
}

static bool may_stand_in(const tn_trace *trace, const binding *b) {
    return b->end - b->begin <= STAND_IN_BYTES &&
           !(b->copies_out && trace->buffers[b->buffer].kind == TN_BUFFER_INPUT);
}

/* An input's address allows for its recorded offset, and may lie outside its storage. */
static char *moved(const char *address, int64_t bytes) {
    return (char *)((uintptr_t)address + (uintptr_t)bytes);
}

/* Chooses the address that the graph is to have for a buffer. */
static tn_status bind(const tn_schedule *schedule, binding *b, char *actual) {
    bool has_moved = b->actual && actual != b->actual;
    b->unrest =
        has_moved ? (int)tn_least(b->unrest + UNREST, MOST_UNREST) : b->unrest - (b->unrest > 0);
    b->actual = actual;
    if (b->stand_in && b->unrest == 0) {
        tn_storage_release(b->stand_in);
        b->stand_in = NULL;
    } else if (!b->stand_in && b->unrest > UNREST && may_stand_in(&schedule->trace, b)) {
        if (!(b->stand_in =
                  tn_storage_in(schedule->gpu, (size_t)(b->end - b->begin + STAND_IN_ALIGNMENT))))
            return tn_raised();
        b->bound =
            moved(b->stand_in->data,
                  (int64_t)((uintptr_t)moved(actual, b->begin) % STAND_IN_ALIGNMENT) - b->begin);
    }
    b->bound = b->stand_in ? b->bound : actual;
    return TN_OK;
}

static tn_status copy_stand_ins(const queueing *q, tn_device gpu, bool in) {
    for (int i = 0; i < q->binding_count; i++) {
        const binding *b = &q->bindings[i];
        if (b->stand_in && (in ? b->copies_in : b->copies_out))
            TN_TRY(tn_gpu_transfer(gpu, moved(in ? b->bound : b->actual, b->begin), gpu,
                                   moved(in ? b->actual : b->bound, b->begin),
                                   (size_t)(b->end - b->begin)));
    }
    return TN_OK;
}

static tn_status capture(tn_schedule_run *run, queueing *q) {
    for (int i = 0; i < q->binding_count; i++)
        run->buffers[q->bindings[i].buffer] = q->bindings[i].bound;
    tn_status status =
        tn_gpu_capture(tn_gpu_open(run->schedule->gpu), queue_graph_steps, run, &q->graph);
    for (int i = 0; i < q->binding_count; i++)
        run->buffers[q->bindings[i].buffer] = q->bindings[i].actual;
    return status;
}

static tn_status launch_graph(tn_schedule_run *run, queueing *q) {
    bool is_current = q->graph && run->gpu_work == q->work;
    q->work = NULL;
    for (int i = 0; i < q->binding_count; i++) {
        binding *b = &q->bindings[i];
        const char *before = b->bound;
        TN_TRY(bind(run->schedule, b, run->buffers[b->buffer]));
        is_current &= b->bound == before;
    }
    TN_TRY(is_current ? TN_OK : capture(run, q));
    q->work = run->gpu_work;
    TN_TRY(copy_stand_ins(q, run->schedule->gpu, true));
    TN_TRY(tn_gpu_graph_launch(q->graph));
    return copy_stand_ins(q, run->schedule->gpu, false);
}

static tn_status queue_gpu_steps(void *context) {
    tn_schedule_run *run = context;
    const tn_schedule *schedule = run->schedule;
    for (int i = 0; i < schedule->trace.command_count; i = tn_step_end(schedule, i))
        if (tn_stays_on_gpu(schedule, &schedule->trace.commands[i]))
            TN_TRY(tn_run_steps(run, i, tn_step_end(schedule, i)));
    return TN_OK;
}

/* The first run has no graph, as it may be the only one; nor has one that a profile looks into. */
static tn_status run_with_lock(tn_schedule_run *run, queueing *q) {
    const tn_schedule *schedule = run->schedule;
    bool has_graph = q->step_count >= FEWEST_STEPS && q->has_run && !tn_event_start();
    if (!q->has_run && schedule->gpu != TN_CPU)
        TN_TRY(tn_gpu_build_ahead(tn_gpu_open(schedule->gpu), queue_gpu_steps, run));
    q->has_run = true;
    for (int i = 0, end; i < schedule->trace.command_count; i = end) {
        bool is_graph = has_graph && i == q->first;
        end = is_graph ? q->end : tn_step_end(schedule, i);
        TN_TRY(is_graph        ? launch_graph(run, q)
               : i == q->sends ? send_values(run, q)
                               : tn_run_steps(run, i, end));
    }
    return TN_OK;
}

static tn_storage *take_work_block(const tn_work *work, const char *wanted) {
    tn_storage *block = tn_storage_bare((size_t)work->bytes, 0);
    if (!block || tn_gpu_reclaim(block, work->space, wanted) ||
        tn_gpu_allocate(block, work->space) == TN_OK)
        return block;
    tn_storage_release(block);
    return NULL;
}

/* Those that the graph has addresses for go first, so that no other takes their blocks. */
static tn_status allocate_results(tn_schedule_run *run, const queueing *q) {
    const tn_trace *trace = &run->schedule->trace;
    for (int i = 0; i < q->binding_count; i++) {
        const binding *b = &q->bindings[i];
        if (run->results[b->buffer] && !b->stand_in)
            tn_gpu_reclaim(run->results[b->buffer], run->schedule->gpu, b->bound);
    }
    for (int i = 0; i < trace->buffer_count; i++) {
        tn_storage *result = run->results[i];
        if (!result)
            continue;
        TN_TRY(result->data ? TN_OK : tn_gpu_allocate(result, trace->buffers[i].space));
        run->buffers[i] = result->data;
    }
    return TN_OK;
}

tn_status tn_queue_steps(tn_schedule_run *run) {
    const tn_schedule *schedule = run->schedule;
    queueing *q = schedule->queueing;
    tn_storage *blocks[TN_DEVICE_LIMIT];
    int taken = 0;
    pthread_mutex_lock(&q->lock);
    for (; taken < schedule->work_count &&
           (blocks[taken] = take_work_block(&schedule->works[taken], q->work));
         taken++) {
        tn_device space = schedule->works[taken].space;
        tn_place_temporaries(&schedule->trace, run->buffers, space, blocks[taken]->data);
        run->gpu_work = space == schedule->gpu ? blocks[taken]->data : run->gpu_work;
    }
    tn_status status = taken < schedule->work_count ? tn_raised() : allocate_results(run, q);
    status = status ? status : run_with_lock(run, q);
    while (taken)
        tn_storage_release(blocks[--taken]);
    pthread_mutex_unlock(&q->lock);
    return status;
}
