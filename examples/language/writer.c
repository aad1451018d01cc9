/* The cache's position is a tensor, so one compiled step serves the whole text. */
#include "writer.h"

#include <stdlib.h>

enum { PROMPT_PART = 512 }; /* tokens that are read at once */

static tn_tensor *choose(tn_tensor *logits, sampling how) {
    if (how.temperature == 0)
        return tn_argmax(logits, TN_AXES(-1), true);
    tn_tensor *best = NULL, *tokens = NULL;
    int64_t count = tn_size(logits, -1);
    tn_topk(logits, how.top_k < count ? how.top_k : count, -1, true, &best, &tokens);
    tn_tensor *behind = tn_astype(tn_subtract(best, tn_narrow(best, -1, 0, 1)), TN_F64);
    tn_tensor *weights = tn_exp(tn_divide(behind, tn_scalar(how.temperature, TN_F64)));
    return tn_take_along_axis(tokens, tn_multinomial(weights, 1, true, NULL), -1);
}

static tn_tensor *following(tn_tensor *const *tokens, void *context) {
    const writer *self = context;
    tn_tensor *features = self->model->features(self->model, tokens[0], self->caches);
    return choose(model_logits(self->model, tn_select(features, 1, -1)), self->sampling);
}

writer *writer_new(const language_model *model, int64_t capacity, sampling chosen) {
    writer *self = malloc(sizeof *self + (size_t)model->layers * sizeof(tn_kv_cache));
    if (!self) {
        tn_fail(TN_ERROR_OUT_OF_MEMORY, "writer", "out of memory");
        return NULL;
    }
    *self = (writer){model, chosen, (tn_kv_cache *)(self + 1),
                     tn_compile(tn_function_of(following, self))};
    tn_ints shape = TN_SHAPE(1, model->kv_heads, capacity, model->head_size);
    tn_tensor *position = tn_zeros(TN_NO_AXES, TN_I64);
    for (int i = 0; i < model->layers; i++)
        self->caches[i] = (tn_kv_cache){tn_empty(shape, TN_F32), tn_empty(shape, TN_F32), position};
    return self;
}

void writer_free(writer *self) {
    free(self);
}

static int64_t end_with_token(tn_tensor *token) {
    double value = tn_item(token);
    return tn_scope_end_with_all(NULL, 0) == TN_OK ? (int64_t)value : -1;
}

int64_t writer_start(writer *self, tn_tensor *prompt) {
    tn_scope_begin();
    tn_no_grad();
    tn_fill_(self->caches->position, 0);
    tn_tensor *rest = tn_unsqueeze(tn_to(prompt, tn_current_device()), 0);
    for (; tn_size(rest, 1) > PROMPT_PART; rest = tn_slice(rest, 1, PROMPT_PART, TN_NONE, 1))
        tn_release(tn_claim(
            self->model->features(self->model, tn_narrow(rest, 1, 0, PROMPT_PART), self->caches)));
    return end_with_token(following(&rest, self));
}

int64_t writer_next(writer *self, int64_t token) {
    tn_scope_begin();
    tn_no_grad();
    return end_with_token(
        tn_invoke(self->step, TN_TENSORS(tn_full(TN_SHAPE(1, 1), token, TN_I64))));
}
