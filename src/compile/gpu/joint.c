/* Writing a joint kernel from its stages, and launching it. */
#include "compile/gpu/joint.h"

#include "backend/gpu/state.h"
#include "backend/gpu/timing.h"
#include "backend/gpu/words.h"
#include "core/text.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { THREADS = 256, WARP = 32, FIXED_BUFFERS = 2, MOST_SCRATCH_BYTES = 64 << 10 };

typedef struct {
    const char *text;
    int calls;
} function;

/* A stage's place in the kernel. Phases have barriers between them. */
typedef struct {
    tn_stage stage;
    int function, phase, first_thread, check;
    int64_t scratch;
} stage_call;

typedef struct {
    tn_schedule *schedule;
    const tn_trace *trace;
    tn_joint_kernel *kernel;
    stage_call *calls; /* for each command */
    function *functions;
    int function_count, phase_count;
    int *parameters; /* by buffer; 0, the work block, for a temporary */
    tn_gpu_words words;
} writer;

typedef struct {
    uint64_t guard, stamp;
    int32_t checks[TN_GPU_MAX_BUFFERS];
} kernel_values;

/* Operands */

/* In bytes, from the room, the work block or the buffer. */
static int64_t start_of(const tn_trace *trace, const tn_operand *operand) {
    const tn_buffer *buffer = &trace->buffers[operand->buffer];
    return (buffer->kind == TN_BUFFER_TEMPORARY ? buffer->place : 0) +
           operand->offset * tn_itemsize(operand->dtype);
}

/* The bytes from one block's part of a far operand to the next's. */
static int64_t advance_of(const tn_stage *stage, const tn_operand *operand) {
    int64_t elements = operand->split < 0 ? operand->block_stride
                                          : tn_extent_of(stage, operand, operand->split).most *
                                                operand->strides[operand->split];
    return stage->group->blocks > 1 ? elements * tn_itemsize(operand->dtype) : 0;
}

/* An input may lie anywhere from call to call. */
static void place_operand(writer *w, tn_stage *stage, int k) {
    const tn_operand *operand = &stage->command->operands[k];
    const tn_buffer *buffer = &w->trace->buffers[operand->buffer];
    bool near = stage->operands[k].near = buffer->group != 0;
    uint64_t bits = 16 | (uint64_t)start_of(w->trace, operand) |
                    (uint64_t)(near ? 0 : advance_of(stage, operand));
    bits |= buffer->kind == TN_BUFFER_INPUT ? 1
            : buffer->storage               ? (uintptr_t)buffer->storage->data
                                            : 0;
    stage->operands[k].alignment = (int)(bits & -bits);
    if (buffer->kind == TN_BUFFER_TEMPORARY || w->parameters[operand->buffer])
        return;
    w->parameters[operand->buffer] = FIXED_BUFFERS + w->kernel->buffer_count;
    w->kernel->buffers[w->kernel->buffer_count++] = operand->buffer;
}

/* Functions */

static void write_function(FILE *source, const void *context) {
    tn_stage *stage = (tn_stage *)context;
    const tn_command *command = stage->command;
    int count = tn_operand_count(command);
    fputs("#undef PARAMETERS\n#define PARAMETERS ROOM_PARAMETER int thread, int rows, bool allowed",
          source);
    for (int k = 0; k <= count; k++)
        fprintf(source, ", %sa%d", k == count || stage->operands[k].near ? "int " : "GLOBAL char *",
                k);
    for (int k = 0; k <= count; k++)
        fprintf(source,
                "\n#undef PLACE_%d\n#define PLACE_%d %s\n#undef TYPE_%d\n#define TYPE_%d %s", k, k,
                k == count || stage->operands[k].near ? "NEAR" : "FAR", k, k,
                tn_dtype_name(command->operands[k - (k == count)].dtype));
    fputc('\n', source);
    if (command->primitive == TN_PRIMITIVE_PROGRAM)
        tn_write_program_stage(source, stage);
    else if (tn_is_lookup(command))
        tn_write_lookup_stage(source, stage);
    else
        tn_write_product_stage(source, stage);
}

static tn_status find_function(writer *w, stage_call *call) {
    char *text = tn_print_to_string(write_function, &call->stage);
    if (!text)
        return TN_ERROR_OUT_OF_MEMORY;
    function *f = w->functions;
    while (f->text && strcmp(f->text, text) != 0)
        f++;
    char *kept = f->text ? NULL : tn_scope_alloc(strlen(text) + 1, 1);
    if (kept) {
        f->text = memcpy(kept, text, strlen(text) + 1);
        w->function_count++;
    }
    free(text);
    f->calls++;
    call->function = (int)(f - w->functions);
    return f->text ? TN_OK : TN_ERROR_OUT_OF_MEMORY;
}

/* A group that holds weights has a unit to itself, and so may take what shared memory is left. */
static int scratch_room(const writer *w, const tn_row_group *group) {
    int64_t left = tn_room_bytes(w->schedule->joint_gpu) + TN_SCRATCH_BYTES - group->part_bytes;
    bool is_alone = group->part_bytes > left;
    return (int)((is_alone ? tn_least(left, MOST_SCRATCH_BYTES) : TN_SCRATCH_BYTES) / 2 /
                 TN_ROOM_ALIGNMENT * TN_ROOM_ALIGNMENT);
}

static tn_status add_stage(writer *w, stage_call *call, const tn_command *command) {
    call->stage = (tn_stage){.trace = w->trace,
                             .command = command,
                             .group = &w->schedule->groups[command->group - 1],
                             .threads = w->kernel->threads};
    call->stage.scratch_room = scratch_room(w, call->stage.group);
    for (int k = 0; k < tn_operand_count(command); k++)
        place_operand(w, &call->stage, k);
    if (command->primitive == TN_PRIMITIVE_PROGRAM)
        tn_gpu_words_add(&w->words, command->params);
    if (tn_is_lookup(command))
        w->kernel->checks[call->check = w->kernel->check_count++] = command->op;
    return find_function(w, call);
}

/* Phases */

static bool overlap(const writer *w, const tn_operand *a, const tn_operand *b) {
    const tn_buffer *x = &w->trace->buffers[a->buffer], *y = &w->trace->buffers[b->buffer];
    if (x == y || !x->group || !y->group)
        return !tn_disjoint(a, b);
    return x->place < y->place + tn_room_for(w->schedule, y) &&
           y->place < x->place + tn_room_for(w->schedule, x);
}

/* The first phase in which `later` can run, for all that `earlier` does. */
static int phase_after(const writer *w, const stage_call *earlier, const tn_command *later) {
    const tn_command *command = earlier->stage.command;
    int phase = earlier->phase;
    for (int i = 0; i < tn_operand_count(command); i++) {
        bool writes = i >= command->input_count;
        for (int k = writes ? 0 : later->input_count; k < tn_operand_count(later); k++)
            if (overlap(w, &command->operands[i], &later->operands[k]))
                phase = earlier->phase + 1 + (writes && earlier->stage.scratch_bytes);
    }
    return phase;
}

/* Stages stay in their order. Those of one phase start on different warps. */
static void assign_phases(writer *w, stage_call *calls, const tn_row_group *group) {
    int phase = 0, busy = 0, scratch = 0, bytes = (int)group->part_bytes;
    for (stage_call *call = calls; call < calls + group->count; call++) {
        int room = call->stage.scratch_room,
            needed =
                (int)tn_ceiling(call->stage.scratch_bytes, TN_ROOM_ALIGNMENT) * TN_ROOM_ALIGNMENT;
        call->phase = phase + (scratch + needed > room);
        for (const stage_call *other = call; other-- > calls && other->phase + 1 >= phase;) {
            int after = phase_after(w, other, call->stage.command);
            call->phase = after > call->phase ? after : call->phase;
        }
        if (call->phase > phase)
            busy = scratch = 0;
        phase = call->phase;
        call->first_thread = busy % w->kernel->threads;
        call->scratch = group->part_bytes + (int64_t)(phase % 2) * room + scratch;
        busy += (call->stage.busy_threads + WARP - 1) / WARP * WARP;
        scratch += needed;
        bytes = needed ? (int)group->part_bytes + 2 * room : bytes;
        int end = phase + 1 + (needed > 0);
        w->phase_count = end > w->phase_count ? end : w->phase_count;
    }
    w->kernel->shared_bytes = bytes > w->kernel->shared_bytes ? bytes : w->kernel->shared_bytes;
    w->kernel->blocks += group->blocks;
}

/* The kernel */

static void write_call(FILE *source, const writer *w, const stage_call *call, const char *suffix) {
    const tn_stage *stage = &call->stage;
    fprintf(source, "        stage%d%s(ROOM_ARGUMENT THREAD - %d, rows, allowed", call->function,
            suffix, call->first_thread);
    for (int k = 0; k < tn_operand_count(stage->command); k++) {
        const tn_operand *operand = &stage->command->operands[k];
        fputs(", ", source);
        if (!stage->operands[k].near)
            fprintf(source, "ADDRESS(b%d) + block * %" PRId64 " + ", w->parameters[operand->buffer],
                    advance_of(stage, operand));
        fprintf(source, "%" PRId64, start_of(w->trace, operand));
    }
    fprintf(source, ", %" PRId64, stage->scratch_bytes ? call->scratch : 0);
    if (tn_is_lookup(stage->command))
        fprintf(source, ", ADDRESS(b1), values.stamp, values.checks[%d]", call->check);
    fputs(");\n", source);
}

static void write_phase(FILE *source, const writer *w, int phase) {
    int first_block = 0;
    for (const stage_call *call = w->calls; call < w->calls + w->kernel->count;) {
        const tn_row_group *group = call->stage.group;
        bool begun = false;
        for (const stage_call *end = call + group->count; call < end; call++) {
            bool finishes = call->phase == phase - 1 && call->stage.scratch_bytes;
            if (!finishes && call->phase != phase)
                continue;
            if (!begun)
                fprintf(source,
                        "    if (GROUP_X - %d < %du) {\n"
                        "        const i64 block = GROUP_X - %d;\n"
                        "        const int rows = block < %d ? %" PRId64 " : %" PRId64 ";\n",
                        first_block, group->blocks, first_block, group->blocks - 1,
                        group->block_rows, group->rows - (group->blocks - 1) * group->block_rows);
            begun = true;
            write_call(source, w, call, finishes ? "_finish" : "");
        }
        fputs(begun ? "    }\n" : "", source);
        first_block += group->blocks;
    }
}

static void write_kernel(FILE *source, const void *context) {
    const writer *w = context;
    const tn_joint_kernel *kernel = w->kernel;
    bool on_cpu = w->schedule->joint_gpu->is_cpu; /* where building takes far longer than running */
    tn_gpu_prelude(source);
    tn_gpu_words_write(source, &w->words);
    tn_gpu_define(source, "BLOCK_THREADS", "%d", kernel->threads);
    tn_gpu_define(source, "ON_CPU", "%d", on_cpu);
    tn_gpu_include(source, "joint/stage.cl");
    for (int i = 0; i < w->function_count; i++) {
        tn_gpu_define(source, "NAME", "stage%d", i);
        tn_gpu_define(source, "LINKAGE",
                      w->functions[i].calls > 1 || on_cpu ? "OUTLINE" : "INLINE");
        fputs(w->functions[i].text, source);
    }
    fprintf(source,
            "typedef struct { u64 guard, stamp; i32 checks[%d]; } joint_values;\n"
            "BOUNDED_KERNEL(BLOCK_THREADS, 1) joint(",
            kernel->check_count / 2 * 2 + 2);
    for (int i = 0; i < FIXED_BUFFERS + kernel->buffer_count; i++)
        fprintf(source, "BUFFER(b%d), ", i);
    fprintf(source,
            "VALUES(joint_values, values)) {\n"
            "    DECLARE_ROOM(%d);\n"
            "    const bool allowed = may_write(ADDRESS(b1), values.guard);\n",
            kernel->shared_bytes + !kernel->shared_bytes);
    for (int phase = 0; phase < w->phase_count; phase++) {
        fputs(phase ? "    BARRIER();\n" : "", source);
        write_phase(source, w, phase);
    }
    fputs("}\n", source);
}

static tn_status keep_source(writer *w) {
    tn_joint_kernel *kernel = w->kernel;
    char *text = tn_print_to_string(write_kernel, w);
    if (!text)
        return TN_ERROR_OUT_OF_MEMORY;
    for (const char *c = text; *c; c++) {
        kernel->hash[0] =
            (kernel->hash[0] ^ (uint8_t)*c) * 0x100000001b3U + (kernel->hash[0] >> 29);
        kernel->hash[1] =
            (kernel->hash[1] + kernel->hash[0]) * 0x9e3779b97f4a7c15U + (kernel->hash[1] >> 31);
    }
    kernel->source = tn_arena_alloc(&w->schedule->trace.arena, strlen(text) + 1, text);
    free(text);
    return kernel->source ? TN_OK : TN_ERROR_OUT_OF_MEMORY;
}

static tn_status write_joint_kernel(tn_schedule *schedule, tn_joint_kernel *kernel,
                                    int *parameters) {
    tn_trace *trace = &schedule->trace;
    writer w = {.schedule = schedule, .trace = trace, .kernel = kernel, .parameters = parameters};
    w.calls = tn_scope_alloc((size_t)kernel->count, sizeof *w.calls);
    w.functions = tn_scope_alloc((size_t)kernel->count, sizeof *w.functions);
    kernel->buffers = tn_arena_alloc(&trace->arena, TN_GPU_MAX_BUFFERS * sizeof(int), NULL);
    kernel->checks = tn_arena_alloc(&trace->arena, TN_GPU_MAX_BUFFERS * sizeof(char *), NULL);
    if (!w.calls || !w.functions || !kernel->buffers || !kernel->checks)
        return TN_ERROR_OUT_OF_MEMORY;
    kernel->threads = (int)tn_least(THREADS, schedule->joint_gpu->max_threads);
    for (int i = 0; i < kernel->count; i++)
        TN_TRY(add_stage(&w, &w.calls[i], &trace->commands[kernel->first + i]));
    for (int i = 0; i < kernel->count; i += w.calls[i].stage.group->count)
        assign_phases(&w, &w.calls[i], w.calls[i].stage.group);
    TN_TRY(keep_source(&w));
    for (int i = 0; i < kernel->buffer_count; i++)
        parameters[kernel->buffers[i]] = 0;
    return TN_OK;
}

tn_status tn_write_joint_kernels(tn_schedule *schedule) {
    tn_trace *trace = &schedule->trace;
    if (schedule->kernel_count == 0)
        return TN_OK;
    int *parameters = tn_scope_alloc((size_t)trace->buffer_count, sizeof(int));
    schedule->kernels = tn_arena_alloc(
        &trace->arena, (size_t)schedule->kernel_count * sizeof(tn_joint_kernel), NULL);
    if (!parameters || !schedule->kernels)
        return TN_ERROR_OUT_OF_MEMORY;
    for (int i = trace->command_count - 1; i >= 0; i--)
        if (trace->commands[i].kernel) {
            schedule->kernels[trace->commands[i].kernel - 1].first = i;
            schedule->kernels[trace->commands[i].kernel - 1].count++;
        }
    for (int i = 0; i < schedule->kernel_count; i++)
        TN_TRY(write_joint_kernel(schedule, &schedule->kernels[i], parameters));
    return TN_OK;
}

tn_status tn_launch_timed(tn_gpu *gpu, const tn_gpu_call *call, const char *op, tn_ints shape) {
    TN_TRY(tn_gpu_enter(gpu));
    bool timed = tn_gpu_begin_span(gpu, op, call->name, shape);
    tn_status status = tn_gpu_launch(gpu, call);
    if (timed)
        tn_gpu_end_span(gpu);
    return tn_gpu_leave(gpu, status);
}

static void write_source(FILE *source, const void *key) {
    fputs(((const tn_joint_kernel *)key)->source, source);
}

tn_status tn_launch_joint_kernel(const tn_schedule *schedule, const tn_joint_kernel *kernel,
                                 char *const *buffers, char *work) {
    tn_gpu *gpu = schedule->joint_gpu;
    char *addresses[TN_GPU_MAX_BUFFERS] = {work, gpu->fault};
    for (int i = 0; i < kernel->buffer_count; i++)
        addresses[FIXED_BUFFERS + i] = buffers[kernel->buffers[i]];
    TN_TRY(tn_gpu_enter(gpu));
    kernel_values values = {0};
    for (int i = 0; i < kernel->check_count; i++)
        tn_gpu_begin_check(gpu, kernel->checks[i], &values.stamp, &values.checks[i]);
    values.guard = tn_gpu_guard(gpu, &(tn_tensor){.storage = &(tn_storage){.id = 0}});
    tn_gpu_call call = {.name = "joint",
                        .write = write_source,
                        .key = kernel,
                        .key_size = sizeof kernel->hash,
                        .groups = {kernel->blocks},
                        .threads = kernel->threads,
                        .dynamic_shared = tn_is_cuda(gpu->device) ? kernel->shared_bytes : 0,
                        .buffers = addresses,
                        .buffer_count = FIXED_BUFFERS + kernel->buffer_count,
                        .values = &values,
                        .values_size = offsetof(kernel_values, checks) +
                                       (size_t)(kernel->check_count / 2 * 2 + 2) * sizeof(int32_t)};
    return tn_gpu_leave(
        gpu, tn_launch_timed(gpu, &call, "joint", TN_SHAPE(kernel->count, kernel->blocks)));
}
