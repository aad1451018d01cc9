/* ATTENTION for every dtype and size, by the generic kernel. */
#include "kernel/attention.h"

#include "backend/gpu/generic.h"

_Static_assert((int)ATTENTION_OPERANDS == TN_ATTENTION_OPERANDS, "the device lists them alike");

enum { STRIP_BYTES = 16 };
/* The thin kernel takes so few queries at a place in a cache. */
enum { FEW_QUERIES = 4, THIN_SPAN = 8 };

#define HASH_ROUND(shift, factor) {shift, factor},

typedef struct {
    tn_gpu *gpu;
    const tn_launch *launch;
    tn_tensor *operands[ATTENTION_OPERANDS];
    tn_dtype number;
    tn_gpu_nest heads;
    attention_job job;
    bool wide; /* an offset within a head may need more than 31 bits */
    char *centers;
} attending;

static uint64_t bits_of(double value, tn_dtype number) {
    union {
        uint64_t bits;
        double wide;
        float narrow;
    } x = {0};
    if (number == TN_F64)
        x.wide = value;
    else
        x.narrow = (float)value;
    return x.bits;
}

static void describe(attending *a) {
    const tn_attention_params *params = a->launch->params;
    tn_attention_operands(a->launch, a->operands);
    const tn_tensor *query = a->operands[TN_QUERY], *value = a->operands[TN_VALUE];
    int rows = query->rank - 2, columns = query->rank - 1;
    a->number = tn_compute_dtype(query->dtype);
    tn_gpu_nest_of(&a->heads, (tn_tensors){a->operands, ATTENTION_OPERANDS}, (uint64_t)3 << rows);
    a->job = (attention_job){.heads = a->heads.count,
                             .queries = query->shape[rows],
                             .keys = value->shape[rows],
                             .key_size = query->shape[columns],
                             .value_size = value->shape[columns],
                             .scale = bits_of(params->scale, a->number),
                             .gain = bits_of(tn_dropout_gain(params->dropout_p), a->number),
                             .threshold = tn_dropout_threshold(params->dropout_p),
                             .key_step = TN_KEY_STEP,
                             .rounds = {TN_HASH_ROUNDS(HASH_ROUND)}};
    for (int k = 0; k < ATTENTION_OPERANDS; k++) {
        a->wide |= a->operands[k] && a->operands[k]->storage->bytes > INT32_MAX;
        a->job.row_steps[k] = tn_gpu_step(a->operands[k], rows);
        a->job.column_steps[k] = tn_gpu_step(a->operands[k], columns);
    }
}

static tn_status run_pass(const attending *a, int pass) {
    const tn_attention_params *params = a->launch->params;
    const attention_job *job = &a->job;
    const tn_tensor *mask = a->operands[TN_ATTENTION_MASK];
    bool thin = params->positioned && job->queries <= FEW_QUERIES;
    int64_t span = thin ? THIN_SPAN : STRIP_BYTES / tn_itemsize(a->number), side = SQUARE * span;
    int64_t rows = pass == MAKES_KEY_GRADS ? job->keys : job->queries;
    int64_t columns = pass == MAKES_MIXED ? job->value_size : job->key_size;
    if (pass == MAKES_KEY_GRADS && job->value_size > columns)
        columns = job->value_size;
    int64_t pieces = columns > side && !thin && !a->gpu->is_cpu ? 2 : 1;
    tn_gpu_generic kernel = {.name = thin ? "attention_thin" : "attention",
                             .op = a->launch->op,
                             .number = a->number,
                             .constants = {{"PASS", pass}, {"SPAN", span}, {"PIECES", pieces}},
                             .settings = {{"DTYPE", a->operands[TN_QUERY]->dtype},
                                          {"CAUSAL", params->causal},
                                          {"POSITIONED", params->positioned},
                                          {"HAS_MASK", params->masked},
                                          {"MASK_DTYPE", mask ? mask->dtype : TN_BOOL},
                                          {"DROPS", params->dropout_p > 0}},
                             .nests = {&a->heads},
                             .operands = ATTENTION_OPERANDS,
                             .wide = a->wide,
                             .groups = {job->heads * tn_gpu_groups_for(rows, thin ? 1 : side),
                                        tn_gpu_groups_for(columns, side * pieces)},
                             .buffers = {[ATTENTION_OPERANDS] = a->centers},
                             .buffer_count = ATTENTION_OPERANDS + 1,
                             TN_GPU_JOB(*job)};
    for (int k = 0; k < ATTENTION_OPERANDS; k++)
        kernel.buffers[k] = tn_gpu_address(a->operands[k]);
    return tn_gpu_run_generic(a->gpu, &kernel);
}

tn_status tn_gpu_attention(tn_gpu *gpu, const tn_launch *launch) {
    attending a = {gpu, launch, .centers = NULL};
    describe(&a);
    if (!((const tn_attention_params *)launch->params)->backward)
        return run_pass(&a, MAKES_MIXED);
    a.centers = tn_gpu_alloc(gpu, (size_t)(a.job.heads * a.job.queries * tn_itemsize(a.number)));
    if (!a.centers)
        return tn_raised();
    tn_status status = run_pass(&a, MAKES_QUERY_GRAD);
    if (!status)
        status = run_pass(&a, MAKES_KEY_GRADS);
    tn_gpu_free(gpu, a.centers);
    return status;
}
