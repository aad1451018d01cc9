/* Writes a generic kernel's source, and lays out its values. */
#include "backend/gpu/generic.h"

#include "backend/gpu/source.h"

#include <string.h>

/* The words of walks that a kernel's values hold. Most launches need only the smaller room. */
enum { SMALL_ROOM = 80, LARGE_ROOM = 256 };

void tn_gpu_nest_add(tn_gpu_nest *nest, const tn_axis *axis) {
    nest->count *= axis->size;
    if (axis->size <= 1)
        return;
    tn_axis *last = &nest->axes[nest->rank ? nest->rank - 1 : 0];
    bool continues = nest->rank > 0;
    for (int k = 0; continues && k < TN_MAX_OPERANDS; k++)
        continues = axis->strides[k] == last->strides[k] * last->size;
    if (continues)
        last->size *= axis->size;
    else
        nest->axes[nest->rank++] = *axis;
}

void tn_gpu_nest_of(tn_gpu_nest *nest, tn_tensors operands, uint64_t skipped) {
    const tn_tensor *guide = operands.values[0];
    int64_t order[TN_MAX_RANK];
    tn_stride_order(tn_shape_of(guide), guide->strides, order);
    tn_gpu_nest_begin(nest);
    for (int i = guide->rank - 1; i >= 0; i--) {
        if (skipped >> order[i] & 1)
            continue;
        tn_axis axis = {.size = guide->shape[order[i]]};
        for (int k = 0; k < operands.count; k++)
            axis.strides[k] = tn_gpu_step(operands.values[k], (int)order[i]);
        tn_gpu_nest_add(nest, &axis);
    }
}

/* What SETTING(i) reads: where each nest's axes end, and then the named settings. */
typedef int64_t setting_values[JOB_NESTS + JOB_SETTINGS];

typedef struct {
    const char *name, *names[JOB_SETTINGS];
    tn_gpu_setting constants[TN_GPU_CONSTANTS];
    setting_values values; /* zeros unless they are `fixed` */
    uint16_t room, operands;
    uint16_t number;
    bool wide, fixed;
} variant;

static void write_settings(FILE *source, const variant *key) {
    fputs("#define SETTING(i) (", source);
    for (int i = 0; key->fixed && i < JOB_NESTS + JOB_SETTINGS; i++)
        if (key->values[i])
            fprintf(source, "(i) == %d ? %lld : ", i, (long long)key->values[i]);
    fputs(key->fixed ? "0)\n" : "job->settings[i])\n", source);
    for (int i = 0; i < JOB_SETTINGS && key->names[i]; i++)
        tn_gpu_define(source, key->names[i], "SETTING(%d)", JOB_NESTS + i);
    for (int i = 0; i < TN_GPU_CONSTANTS && key->constants[i].name; i++)
        tn_gpu_define(source, key->constants[i].name, "%lld", (long long)key->constants[i].value);
}

static void write_variant(FILE *source, const void *bytes) {
    const variant *key = bytes;
    tn_gpu_prelude(source);
    write_settings(source, key);
    for (tn_dtype dtype = 0; dtype < TN_DTYPE_COUNT; dtype++)
        fprintf(source, "#define DTYPE_%s %d\n", tn_dtype_name(dtype), dtype);
    tn_gpu_define(source, "NUMBER", "%s", tn_dtype_name(key->number));
    tn_gpu_define(source, "FIXED", "%d", key->fixed);
    tn_gpu_define(source, "WIDE", "%d", key->wide);
    tn_gpu_define(source, "OPERANDS", "%d", key->operands);
    tn_gpu_define(source, "WALK_ROOM", "%d", key->room);
    char file[32];
    snprintf(file, sizeof file, "%s.cl", key->name);
    tn_gpu_include(source, file);
}

tn_status tn_gpu_run_generic(tn_gpu *gpu, const tn_gpu_generic *kernel) {
    variant key = {.name = kernel->name,
                   .operands = (uint16_t)kernel->operands,
                   .number = (uint16_t)kernel->number,
                   .wide = kernel->wide,
                   .fixed = !gpu->is_cpu};
    int64_t words[TN_GPU_MAX_VALUE_BYTES / sizeof(int64_t)];
    int64_t *settings = words + kernel->job_size / sizeof *words;
    int64_t *walks = settings + JOB_NESTS + JOB_SETTINGS, *end = walks;
    for (int i = 0, axes = 0; i < JOB_NESTS; i++) {
        const tn_gpu_nest *nest = kernel->nests[i];
        settings[i] = axes += nest ? nest->rank : 0;
        if (TN_GPU_WALK_WORDS(axes, kernel->operands) > LARGE_ROOM)
            return tn_fail(TN_ERROR_WRONG_RANK, kernel->op,
                           "%s takes at most %d axes that do not merge: make the operands "
                           "contiguous",
                           tn_device_name(gpu->device),
                           LARGE_ROOM / TN_GPU_WALK_WORDS(1, kernel->operands));
        if (nest) {
            end = tn_gpu_walk(end, nest->axes, nest->rank, kernel->operands);
            key.wide |= tn_gpu_is_wide(nest->axes, nest->rank, kernel->operands);
        }
    }
    key.room = end == walks && key.fixed ? 1 : end - walks <= SMALL_ROOM ? SMALL_ROOM : LARGE_ROOM;
    memset(end, 0, (size_t)(walks + key.room - end) * sizeof *end);
    for (int i = 0; i < JOB_SETTINGS; i++) {
        key.names[i] = kernel->settings[i].name;
        settings[JOB_NESTS + i] = kernel->settings[i].value;
    }
    memcpy(words, kernel->job, kernel->job_size);
    memcpy(key.constants, kernel->constants, sizeof key.constants);
    if (key.fixed)
        memcpy(key.values, settings, sizeof key.values);
    return tn_gpu_launch(
        gpu, &(tn_gpu_call){.name = kernel->name,
                            .write = write_variant,
                            .key = &key,
                            .key_size = sizeof key,
                            .groups = {kernel->groups[0], kernel->groups[1]},
                            .threads = GROUP_SIZE,
                            .starts_early = true,
                            .buffers = kernel->buffers,
                            .buffer_count = kernel->buffer_count,
                            .values = words,
                            .values_size = (size_t)(walks + key.room - words) * sizeof *words});
}
