/* Shares attention between the threads: forward by blocks of queries, backward by heads. */
#include "backend/cpu/attention.h"

#include "backend/cpu/cpu.h"
#include "backend/cpu/threads.h"
#include "core/memory.h"

static const double nanoseconds_per_product = 0.012, nanoseconds_per_score = 0.25;

typedef struct {
    const tn_attention_kernels *kernels;
    tn_tensor *operands[TN_ATTENTION_OPERANDS];
    tn_head first;
    bool backward;
    int64_t items_per_head;
    char *space;
    int64_t part_bytes;
} job;

static void read_place(tn_head *head) {
    const int64_t *place = (const int64_t *)head->operands[TN_ATTENTION_PLACE].data;
    head->place = place && *place > 0 ? tn_least(*place, head->keys) : 0;
}

static tn_head head_at(const job *j, int64_t index) {
    tn_head head = j->first;
    const tn_tensor *query = j->operands[TN_QUERY];
    for (int axis = query->rank - 3; index; axis--) {
        int64_t position = index % query->shape[axis];
        index /= query->shape[axis];
        for (int k = 0; k < TN_ATTENTION_OPERANDS; k++) {
            const tn_tensor *t = j->operands[k];
            if (t)
                head.operands[k].data += position * t->strides[axis] * tn_itemsize(t->dtype);
        }
    }
    read_place(&head);
    return head;
}

static void run_part(void *context, int64_t begin, int64_t end, int part) {
    const job *j = context;
    char *space = j->space + part * j->part_bytes;
    for (int64_t item = begin; item < end; item++) {
        tn_head head = head_at(j, item / j->items_per_head);
        /* Causal blocks cost more the later they are, so early and late ones take turns. */
        int64_t turn = item % j->items_per_head;
        if (j->backward)
            j->kernels->backward(&head, space);
        else
            j->kernels->forward(&head, turn % 2 ? j->items_per_head - 1 - turn / 2 : turn / 2,
                                space);
    }
}

static void describe_first_head(job *j, const tn_attention_params *params) {
    const tn_tensor *query = j->operands[TN_QUERY], *value = j->operands[TN_VALUE];
    int rows = query->rank - 2, columns = query->rank - 1;
    j->first =
        (tn_head){.queries = query->shape[rows],
                  .keys = value->shape[rows],
                  .key_size = query->shape[columns],
                  .value_size = value->shape[columns],
                  .scale = params->scale,
                  .dropout_p = params->dropout_p,
                  .causal = params->causal,
                  .bool_mask = params->masked && j->operands[TN_ATTENTION_MASK]->dtype == TN_BOOL};
    for (int k = 0; k < TN_ATTENTION_OPERANDS; k++) {
        const tn_tensor *t = j->operands[k];
        if (t)
            j->first.operands[k] =
                (tn_matrix){tn_address(t), t->strides[rows], t->strides[columns]};
    }
    read_place(&j->first);
}

static double head_nanoseconds(const tn_head *head, bool backward) {
    double products = (double)(head->key_size + head->value_size) * (backward ? 2.5 : 1);
    int64_t keys =
        head->operands[TN_ATTENTION_PLACE].data ? head->place + head->queries : head->keys;
    if (head->operands[TN_ATTENTION_PLACE].data && head->queries <= TN_FEW_QUERIES)
        products *= 3; /* each key is read for one product */
    return (double)head->queries * (double)keys *
           (nanoseconds_per_score + products * nanoseconds_per_product);
}

tn_status tn_cpu_attention(const tn_launch *launch) {
    const tn_attention_params *params = launch->params;
    const tn_tensor *query = launch->inputs.values[TN_QUERY];
    job j = {.kernels = query->dtype == TN_F32 ? TN_SIMD_PICK(tn_attention_f32)
                                               : TN_SIMD_PICK(tn_attention_f64),
             .backward = params->backward};
    tn_attention_operands(launch, j.operands);
    describe_first_head(&j, params);

    int64_t block = TN_QUERY_BLOCK_BYTES / tn_itemsize(query->dtype);
    int64_t heads = query->count / j.first.queries / j.first.key_size;
    j.items_per_head = j.backward ? 1 : (j.first.queries + block - 1) / block;
    j.part_bytes = j.kernels->space_bytes(&j.first, j.backward);
    int64_t items = heads * j.items_per_head;
    int parts = tn_parts(items, (double)heads * head_nanoseconds(&j.first, j.backward));
    if (!(j.space = tn_block_alloc((size_t)parts * (size_t)j.part_bytes)))
        return TN_ERROR_OUT_OF_MEMORY;
    tn_parallel(parts, items, run_part, &j);
    tn_block_free(j.space);
    return TN_OK;
}
