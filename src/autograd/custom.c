/* Users' own derivatives. One op takes a function's inputs, its other saved tensors and its
 * detached outputs, in that order, and gives aliases of the last. Its rules call the user's. */
#include "autograd/transform.h"
#include "autograd/walk.h"
#include "core/memory.h"
#include "ops/rules.h"

typedef struct {
    tn_object object;
    char *name;
    tn_function *backward, *jvp;
    int input_count, saved_count;
    int saved[]; /* each saved tensor's place among the op's inputs and then its outputs */
} custom;

static void finalize_custom(void *object) {
    custom *c = object;
    tn_free(c->name);
    tn_release(c->backward);
    tn_release(c->jvp);
}

/* Owned by the scope. NULL after raising. */
static custom *custom_new(const char *name, int input_count, int saved_count) {
    custom *c =
        tn_give(tn_object_new(sizeof *c + (size_t)saved_count * sizeof(int), finalize_custom));
    if (!c || !(c->name = tn_strdup(name)))
        return NULL;
    c->input_count = input_count;
    c->saved_count = saved_count;
    return c;
}

static const custom *custom_of(const tn_call *call) {
    return *(const custom *const *)call->attrs;
}

static tn_status infer(const tn_call *call, tn_tensor **outputs) {
    for (int i = 0; i < call->output_count; i++)
        outputs[i] =
            tn_tensor_alias(call->inputs.values[call->inputs.count - call->output_count + i]);
    return TN_OK;
}

static unsigned saves(const tn_call *call, const bool *wanted) {
    (void)wanted;
    const custom *c = custom_of(call);
    unsigned mask = 0;
    for (int i = 0; i < c->saved_count; i++)
        mask |= c->saved[i] < call->inputs.count ? TN_SAVE_INPUT(c->saved[i]) : TN_SAVE_OUTPUTS;
    return mask;
}

/* Calls a user's rule on the saved tensors and a seed for each of `from`. It must give `expected`.
 */
static tn_list *call_rule(const tn_rule *rule, tn_function *f, const char *mode, tn_tensors from,
                          int expected) {
    const custom *c = custom_of(rule->call);
    if (!f && tn_fail(TN_ERROR_NO_DERIVATIVE, c->name, "it was given no %s", mode))
        return NULL;
    tn_list *arguments = tn_list_new(c->saved_count + from.count, 0);
    if (!arguments)
        return NULL;
    for (int i = 0, inputs = rule->call->inputs.count; i < c->saved_count; i++)
        tn_list_set(arguments, i,
                    c->saved[i] < inputs ? rule->inputs[c->saved[i]]
                                         : rule->outputs[c->saved[i] - inputs]);
    for (int i = 0; i < from.count; i++)
        if (tn_list_set(arguments, c->saved_count + i,
                        rule->seeds[i]
                            ? rule->seeds[i]
                            : tn_broadcast_zeros(tn_shape(from.values[i]), from.values[i]->dtype)))
            return NULL;
    tn_list *results = tn_invoke_all(f, tn_list_all(arguments));
    if (results && results->count != expected &&
        tn_fail(TN_ERROR_BAD_ARGUMENT, c->name, "its %s gave %d tensors, not %d", mode,
                results->count, expected))
        return NULL;
    return results;
}

static tn_tensor *checked(const tn_rule *rule, const char *role, int index, tn_tensor *result,
                          tn_ints small, tn_ints large) {
    if (tn_broadcasts_to(small, large))
        return result;
    return tn_error_tensor(TN_ERROR_SHAPE_MISMATCH, rule->call->name,
                           "its %s %d has the wrong shape: %s does not broadcast to %s", role,
                           index, tn_ints_text(small).text, tn_ints_text(large).text);
}

static void vjp(const tn_rule *rule, tn_tensor **grads) {
    const custom *c = custom_of(rule->call);
    tn_list *results =
        call_rule(rule, c->backward, "backward",
                  (tn_tensors){rule->outputs, rule->call->output_count}, c->input_count);
    for (int i = 0; results && i < c->input_count; i++)
        if (rule->wanted[i])
            grads[i] = checked(rule, "gradient", i, results->values[i], tn_shape(rule->inputs[i]),
                               tn_shape(results->values[i]));
}

static void jvp(const tn_rule *rule, tn_tensor **tangents) {
    const custom *c = custom_of(rule->call);
    tn_list *results = call_rule(rule, c->jvp, "jvp", (tn_tensors){rule->inputs, c->input_count},
                                 rule->call->output_count);
    for (int i = 0; results && i < results->count; i++)
        tangents[i] = checked(rule, "tangent", i, results->values[i], tn_shape(results->values[i]),
                              tn_shape(rule->outputs[i]));
}

/* A user's rule mapped over a batch. */
typedef struct {
    tn_object object;
    tn_function *rule;
    int64_t size;
    bool batched[];
} mapped_rule;

static void finalize_mapped_rule(void *object) {
    tn_release(((mapped_rule *)object)->rule);
}

static tn_list *call_mapped_rule(tn_tensors arguments, void *context) {
    const mapped_rule *self = context;
    bool *mapped;
    tn_list *results = tn_map_batch(self->rule, arguments, self->batched, self->size,
                                    TN_RANDOMNESS_ERROR, &mapped);
    for (int i = 0; results && i < results->count; i++)
        tn_list_set(results, i, tn_with_batch(results->values[i], mapped[i], self->size));
    return results;
}

/* A new reference. `seeds_batched` is NULL if all are. */
static tn_function *map_rule(const tn_call *call, tn_function *rule, const bool *batched,
                             int64_t size, int seed_count, const bool *seeds_batched) {
    const custom *c = custom_of(call);
    mapped_rule *self = rule ? tn_object_new(sizeof *self + (size_t)(c->saved_count + seed_count),
                                             finalize_mapped_rule)
                             : NULL;
    if (!self)
        return NULL;
    self->rule = tn_retain(rule);
    self->size = size;
    for (int i = 0; i < c->saved_count; i++)
        self->batched[i] = c->saved[i] >= call->inputs.count || batched[c->saved[i]];
    for (int i = 0; i < seed_count; i++)
        self->batched[c->saved_count + i] = !seeds_batched || seeds_batched[i];
    return tn_retain(tn_function_new(call_mapped_rule, self, tn_release));
}

static void batch(const tn_call *call, const bool *batched, int64_t size, tn_tensor **outputs) {
    const custom *each = custom_of(call);
    custom *whole = custom_new(each->name, each->input_count, each->saved_count);
    tn_list *inputs = whole ? tn_list_of(call->inputs) : NULL;
    if (!inputs)
        return;
    for (int i = 0; i < each->saved_count; i++)
        whole->saved[i] = each->saved[i];
    whole->backward = map_rule(call, each->backward, batched, size, call->output_count, NULL);
    whole->jvp = map_rule(call, each->jvp, batched, size, each->input_count, batched);
    for (int i = inputs->count - call->output_count; i < inputs->count; i++)
        tn_list_set(inputs, i, tn_with_batch(inputs->values[i], batched[i], size));
    tn_apply_all(&(tn_call){call->op, whole->name, tn_list_all(inputs), &whole, sizeof(custom *),
                            call->output_count},
                 outputs);
}

static const tn_op custom_op = {
    .infer = infer, .holds_handle = true, .saves = saves, .vjp = vjp, .jvp = jvp, .batch = batch};

static int place_in(tn_tensors list, const tn_tensor *t) {
    for (int i = 0; i < list.count; i++)
        if (list.values[i] == t)
            return i;
    return -1;
}

/* An output in an input's memory is copied, or a write to it would change that input unseen. */
static tn_tensor *value_apart(tn_tensor *output, tn_tensors inputs) {
    tn_tensor *value = tn_detach(output);
    for (int i = 0; i < inputs.count; i++)
        if (tn_shares_storage(output, inputs.values[i]))
            return tn_copy(value);
    return value;
}

static tn_list *with_derivative(tn_tensors inputs, tn_tensors outputs,
                                const tn_derivative *derivative) {
    const char *name = derivative->name ? derivative->name : "custom";
    tn_tensors saved = derivative->saved;
    if (tn_check_tensors(name, inputs) || tn_check_tensors(name, outputs) ||
        tn_check_tensors(name, saved))
        return NULL;
    if (outputs.count == 0)
        return tn_list_new(0, 0);
    custom *c = custom_new(name, inputs.count, saved.count);
    tn_list *operands = c ? tn_list_new(inputs.count + saved.count + outputs.count, 0) : NULL;
    tn_tensor **results =
        operands ? tn_scope_alloc((size_t)outputs.count, sizeof(tn_tensor *)) : NULL;
    if (!results)
        return NULL;
    c->backward = tn_retain(derivative->backward);
    c->jvp = tn_retain(derivative->jvp);
    tn_list_set_all(operands, 0, inputs);
    for (int i = 0; i < saved.count; i++) {
        /* A saved output stands for the op's own, so that it has this derivative too. */
        int output =
            place_in(inputs, saved.values[i]) < 0 ? place_in(outputs, saved.values[i]) : -1;
        c->saved[i] = output < 0 ? inputs.count + i : operands->count + output;
        tn_list_set(operands, inputs.count + i,
                    output < 0 ? saved.values[i] : tn_detach(saved.values[i]));
    }
    for (int i = 0; i < outputs.count; i++)
        tn_list_set(operands, inputs.count + saved.count + i,
                    value_apart(outputs.values[i], inputs));
    tn_apply_all(
        &(tn_call){&custom_op, c->name, tn_list_all(operands), &c, sizeof(custom *), outputs.count},
        results);
    return tn_list_of((tn_tensors){results, outputs.count});
}

tn_list *tn_with_derivative(tn_tensors inputs, tn_tensors outputs,
                            const tn_derivative *derivative) {
    if (tn_check_pointer("with_derivative", "derivative", derivative))
        return NULL;
    tn_scope_begin();
    return tn_scope_end_with_object(with_derivative(inputs, outputs, derivative));
}
