/* PROGRAM: finds a launch's axes, and passes its sizes and numbers to the kernel chosen for it. */
#include "backend/gpu/program.h"

#include "backend/cpu/cast.h"
#include "core/integer.h"

#include <math.h>
#include <string.h>

enum { LONG_ROW = 1 << 17, VERY_LONG_ROW = 1 << 22 };

/* The start of program_values in device/program/packs.cl. */
typedef struct {
    int64_t count, length, height;
    tn_gpu_divisor across, down;
} sizes;

/* A launch as a job, with the room that this points to. */
typedef struct {
    tn_gpu_job job;
    tn_axis axes[TN_MAX_RANK];
    tn_program copy;
} described;

/* A copy moves bits, so one kernel serves for each size, and a NaN keeps its payload. */
static void copy_as_bits(described *d) {
    tn_gpu_job *job = &d->job;
    tn_dtype dtype = job->operands[0].dtype;
    if (job->operand_count != 2 || job->program->count != 1 || job->program->output_count != 1 ||
        job->program->instructions[0].code != TN_LOAD || job->operands[1].dtype != dtype ||
        tn_isdtype(dtype, TN_KIND_COMPLEX))
        return;
    dtype = TN_U8 + __builtin_ctzll((uint64_t)tn_itemsize(dtype));
    job->operands[0].dtype = job->operands[1].dtype = dtype;
    tn_program_copy(&d->copy, dtype, dtype);
    job->program = &d->copy;
}

static void describe(const tn_gpu *gpu, const tn_launch *launch, described *d) {
    tn_gpu_job *job = &d->job;
    const tn_program *program = job->program = launch->params;
    int outputs = launch->outputs.count;
    tn_tensor *operands[TN_MAX_OPERANDS];
    int64_t shortest = INT64_MAX, length = 1;
    job->operand_count = outputs + launch->inputs.count;
    for (int k = 0; k < job->operand_count; k++) {
        const tn_tensor *t = operands[k] =
            k < outputs ? launch->outputs.values[k] : launch->inputs.values[k - outputs];
        job->operands[k].address = t->count ? tn_address(t) : NULL;
        job->operands[k].dtype = t->dtype;
        job->operands[k].conj = t->conj && tn_isdtype(t->dtype, TN_KIND_COMPLEX);
        job->operands[k].on_host = t->storage->device == TN_CPU && t->count > 0;
        int64_t last = t->rank ? t->shape[t->rank - 1] : 1;
        length = last == 1 ? length : last;
        if (k < outputs) {
            job->guards[k] = tn_gpu_guard(gpu, t);
            shortest = tn_least(shortest, last ? last : INT64_MAX);
        }
    }
    job->by_rows = shortest == 1 && length != 1;
    for (int i = 0; i < program->count; i++)
        job->by_rows |= tn_is_row_reduction(program->instructions[i].code);
    job->keeps_rows = job->by_rows || tn_program_uses_rows(program);
    job->axes = d->axes;
    job->rank = tn_merge_axes((tn_tensors){operands, job->operand_count}, job->keeps_rows, d->axes);
    copy_as_bits(d);
}

static int64_t element_count(const tn_gpu_job *job) {
    int64_t count = 1;
    for (int i = 0; i < job->rank; i++)
        count *= job->axes[i].size ? job->axes[i].size : 1;
    return count;
}

/* At least the words of a job's values. */
static int most_words(const tn_gpu_job *job) {
    int words = (int)sizeof(sizes) / 8 + job->program->output_count + job->operand_count + 1;
    for (int k = 0; k < job->operand_count; k++)
        words += job->operands[k].on_host ? tn_gpu_number_words(job->operands[k].dtype) : 0;
    for (int i = 0; i < job->program->count; i++)
        if (job->program->instructions[i].code == TN_CONSTANT)
            words += tn_gpu_number_words(job->program->instructions[i].dtype);
    return words + TN_GPU_WALK_WORDS(job->rank - 1, job->operand_count);
}

int64_t *tn_gpu_put_number(int64_t *words, tn_dtype as, const void *number, tn_dtype dtype) {
    words[0] = 0;
    tn_convert(words, as, number, dtype, 1);
    return words + tn_gpu_number_words(as);
}

/* Returns the groups that the job needs. */
static int64_t measure(const tn_gpu_job *job, const tn_gpu_variant *variant, sizes *s) {
    int64_t length = job->axes[0].size, rows = element_count(job) / (length ? length : 1);
    *s = (sizes){.count = rows, .length = length};
    if (variant->order == TN_BY_TILES) {
        s->height = job->axes[1].size;
        s->across = tn_gpu_divisor_of(tn_gpu_groups_for(length, variant->width));
        s->down = tn_gpu_divisor_of(tn_gpu_groups_for(s->height, variant->width));
        return rows / s->height * (int64_t)(s->across.size * s->down.size);
    }
    if (variant->order != TN_BY_ELEMENTS)
        return tn_gpu_groups_for(rows, variant->threads / variant->width);
    int64_t packs = tn_gpu_groups_for(length, variant->lanes);
    s->count = rows * packs;
    if (variant->rank)
        s->across = tn_gpu_divisor_of(packs);
    return tn_gpu_groups_for(s->count, (int64_t)variant->threads * variant->packs);
}

/* Writes what follows the sizes among a kernel's values. Returns the word after it. */
static int64_t *put_values(int64_t *words, const tn_gpu_job *job, const tn_gpu_variant *variant) {
    words = mempcpy(words, job->guards, (size_t)job->program->output_count * sizeof *words);
    words = mempcpy(words, job->axes[0].strides, (size_t)job->operand_count * sizeof *words);
    words = tn_gpu_walk(words, job->axes + 1, job->rank - 1, job->operand_count);
    *words++ = 0;
    for (int k = 0; k < job->operand_count; k++) {
        tn_dtype dtype = job->operands[k].dtype;
        if (job->operands[k].on_host)
            words =
                tn_gpu_put_number(words, tn_compute_dtype(dtype), job->operands[k].address, dtype);
    }
    for (int i = 0; i < job->program->count; i++) {
        const tn_instruction *instruction = &job->program->instructions[i];
        if (isnan(variant->program.instructions[i].constant))
            words = tn_gpu_put_number(words, tn_compute_dtype(instruction->dtype),
                                      &instruction->constant, TN_F64);
    }
    return words;
}

static tn_status run_job(tn_gpu *gpu, tn_gpu_job *job) {
    char *buffers[1 + TN_MAX_OPERANDS] = {gpu->fault};
    for (int k = 0; k < job->operand_count; k++)
        buffers[1 + k] = job->operands[k].on_host ? NULL : job->operands[k].address;
    tn_status status;
    if (tn_gpu_prefers_general(gpu, element_count(job)) &&
        tn_gpu_interpret(gpu, job, buffers, &status))
        return status;
    tn_gpu_variant variant;
    tn_gpu_choose_variant(gpu, job, &variant);
    sizes s;
    int64_t groups = measure(job, &variant, &s), words[TN_GPU_VALUE_WORDS];
    const int64_t *end = put_values(mempcpy(words, &s, sizeof s), job, &variant);
    size_t key_size = offsetof(tn_gpu_variant, program) + tn_program_size(job->program);
    return tn_gpu_launch(gpu, &(tn_gpu_call){.name = "program",
                                             .write = tn_gpu_write_variant,
                                             .key = &variant,
                                             .key_size = key_size,
                                             .groups = {groups},
                                             .threads = variant.threads,
                                             .starts_early = true,
                                             .buffers = buffers,
                                             .buffer_count = 1 + job->operand_count,
                                             .values = words,
                                             .values_size = (size_t)(end - words) * sizeof *words});
}

/* The slowest axes of a walk that is too long for a kernel's values are walked here. */
static tn_status run_in_slices(tn_gpu *gpu, const tn_gpu_job *whole) {
    tn_gpu_job job = *whole;
    int64_t slices = 1;
    while (most_words(&job) > TN_GPU_VALUE_WORDS)
        slices *= job.axes[--job.rank].size;
    for (int64_t slice = 0; slice < slices; slice++) {
        memcpy(job.operands, whole->operands, sizeof job.operands);
        int64_t rest = slice;
        for (int i = job.rank; i < whole->rank; rest /= job.axes[i++].size)
            for (int k = 0; k < job.operand_count; k++)
                job.operands[k].address += rest % job.axes[i].size * job.axes[i].strides[k];
        TN_TRY(run_job(gpu, &job));
    }
    return TN_OK;
}

/* A team is no larger than a group, and each of its threads adds its part of a row in order. */
static bool is_too_long_for_a_team(const tn_gpu *gpu, const tn_gpu_job *job) {
    int64_t length = job->axes[0].size;
    return job->by_rows && length >= LONG_ROW &&
           (length >= VERY_LONG_ROW || element_count(job) / length * 8 <= gpu->units);
}

tn_status tn_gpu_program(tn_gpu *gpu, const tn_launch *launch) {
    described d;
    describe(gpu, launch, &d);
    tn_status status;
    if (is_too_long_for_a_team(gpu, &d.job) && tn_gpu_run_in_stages(gpu, launch, &status))
        return status;
    return most_words(&d.job) > TN_GPU_VALUE_WORDS ? run_in_slices(gpu, &d.job)
                                                   : run_job(gpu, &d.job);
}
