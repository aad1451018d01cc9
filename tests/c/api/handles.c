/* Handles other than tensors: making one as an argument, and using one that is a result. */
#include "api.h"

#include "core/object.h"

#include <string.h>

static bool in_hand(const char *functions) {
    return name_matches(functions, theme.function);
}

static int64_t size_of(char letter) {
    return theme.sizes[letter - 'a'];
}

static void *make_module(void) {
    if (in_hand("nn_rnn*"))
        return tn_nn_rnn(theme.variant % 4, size_of('i'), size_of('h'), NULL);
    if (in_hand("nn_attend"))
        return tn_nn_multihead_attention(2 * size_of('h') * size_of('e'), size_of('h'), NULL);
    if (in_hand("nn_cache_of"))
        return tn_nn_kv_cache(1, 2, 3, 4);
    tn_module *linear = tn_nn_linear(size_of('z'), size_of('z'), NULL);
    tn_module *norm = tn_nn_batch_norm(size_of('z'), NULL);
    tn_module *net = tn_nn_sequential(TN_MODULES(linear, norm, tn_nn_dropout(0.5), linear));
    return in_hand("dist_replicas_of") ? tn_dist_data_parallel(net, NULL)
           : one_in(4)                 ? linear
                                       : net;
}

static void give_gradients(tn_tensors parameters) {
    for (int i = 0; i < parameters.count; i++)
        tn_set_grad(parameters.values[i], tn_sin(tn_detach(parameters.values[i])));
}

static void *make_optimizer(void) {
    tn_tensor *weight = variable(noise(TN_F32, TN_SHAPE(3, 2), 1));
    tn_tensors all = TN_TENSORS(weight, variable(noise(TN_F32, TN_SHAPE(2, 2), 2)));
    int kind = theme.variant % 6;
    tn_optimizer *optimizer = kind == 0   ? tn_sgd(all, TN_SGD(.momentum = 0.9))
                              : kind == 1 ? tn_adamw(all, TN_ADAMW(.amsgrad = true))
                              : kind == 2 ? tn_rmsprop(all, NULL)
                              : kind == 3 ? tn_adagrad(all, NULL)
                              : kind == 4 ? tn_muon(all, NULL)
                                          : tn_lbfgs(all, NULL);
    give_gradients(all);
    if (kind != 5 && one_in(2))
        tn_optimizer_step(optimizer);
    return optimizer;
}

static void *make_scheduler(void) {
    tn_optimizer *optimizer = in_hand("sequential_lr") ? recall("tn_optimizer") : NULL;
    optimizer = optimizer ? optimizer : make_optimizer();
    remember(optimizer, "tn_optimizer");
    return theme.variant % 2 ? tn_step_lr(optimizer, 2, 0.5)
                             : tn_cosine_restarts_lr(optimizer, 2, 2, 0);
}

static void *make_generator(void) {
    return tn_generator_new(1);
}

static void *make_loader(void) {
    tn_loader *loader =
        tn_loader_new(TN_TENSORS(noise(TN_F32, TN_SHAPE(5, 2), 1)),
                      TN_LOADER(.batch_size = 2, .shuffle = theme.variant % 2,
                                .generator = theme.variant % 3 ? make_generator() : NULL));
    for (int batches = below(4); batches--;)
        tn_loader_next(loader, &(tn_tensor *){NULL});
    return loader;
}

/* A state with one entry replaced, as a damaged checkpoint might have it. */
static tn_dict *perhaps_damaged(tn_dict *state) {
    if (tn_dict_count(state) && is_wild()) {
        tn_tensor **entry = room(sizeof(tn_tensor *));
        const char *name = tn_dict_name(state, below(tn_dict_count(state)));
        tn_tensor *old = tn_dict_find(state, name);
        if (one_in(2))
            any_tensor_in(entry, name);
        else
            *entry = tn_full_like(old, any_number(name), tn_dtype_of(old));
        tn_dict_set(state, name, *entry);
    }
    return state;
}

static void *make_dict(void) {
    int kind = is_wild() ? below(5) : -1;
    if (kind == 0 || in_hand("optimizer_*"))
        return perhaps_damaged(tn_optimizer_state_dict(make_optimizer()));
    if (kind == 1 || in_hand("scheduler_*"))
        return perhaps_damaged(tn_scheduler_state_dict(make_scheduler()));
    if (kind == 2 || in_hand("loader_*"))
        return perhaps_damaged(tn_loader_state_dict(make_loader()));
    if (kind == 3 || in_hand("*_state_*"))
        return perhaps_damaged(tn_state_dict(make_module()));
    tn_dict *dict = tn_dict_new();
    tn_dict_set(dict, "weight", tensor_like("*"));
    tn_dict_set(dict, "bias", tensor_like("~"));
    tn_dict_set_metadata(dict, "weight", "heavy");
    return perhaps_damaged(dict);
}

static tn_value *make_nested(int depth) {
    tn_value_kind kind = below(depth ? TN_VALUE_DICT + 1 : TN_VALUE_LIST);
    switch (kind) {
    case TN_VALUE_BOOL:
        return tn_value_from_bool(true);
    case TN_VALUE_NUMBER:
        return tn_value_from_number(any_number("number"));
    case TN_VALUE_TEXT:
    case TN_VALUE_BYTES:
    case TN_VALUE_LONG:
        return tn_value_from_bytes(kind, "twelve bytes", 12);
    case TN_VALUE_TENSOR:
        return tn_value_from_tensor(tensor_like("*"));
    default:
        break;
    }
    tn_value *value = tn_value_new(kind);
    for (int i = 0; kind != TN_VALUE_NONE && i < 2; i++)
        if (kind == TN_VALUE_DICT)
            tn_value_set(value, i ? "bias" : "weight", make_nested(depth - 1));
        else
            tn_value_append(value, make_nested(depth - 1));
    return value;
}

static void *make_value(void) {
    return make_nested(2);
}

static void *make_function(void) {
    tn_function *f = new_function();
    if (in_hand("compile_*") || one_in(6)) {
        f = tn_compile(f);
        tn_invoke(f, TN_TENSORS(noise(TN_F32, TN_SHAPE(2), 1)));
    }
    return f;
}

static void *make_list(void) {
    tn_tensor *output = tensor_like("*");
    return tn_list_with_aux(TN_TENSORS(output), TN_TENSORS(tensor_like("~")));
}

static void *make_reader(void) {
    return tn_reader_open(any_const_char_p("path"));
}

static void *make_formula(void) {
    return tn_formula_new(one_in(2) ? "x: x * x + 1" : "x: floor(x); d/dx = x");
}

static void *make_hook(void) {
    tn_tensor *leaf = variable(noise(TN_F32, TN_SHAPE(2), 1));
    return tn_register_hook(leaf, any_hook_fn_p("hook"), NULL, NULL);
}

static void *make_profile(void) {
    tn_profile *profile = tn_profile_begin();
    tn_exp(noise(TN_F32, TN_SHAPE(2), 1));
    if (!one_in(3))
        tn_profile_end(profile);
    return profile;
}

static void *make_replicas(void) {
    tn_tensor *weight = variable(noise(TN_F32, TN_SHAPE(2), 1));
    return tn_dist_replicate(TN_TENSORS(weight), (tn_tensors){0}, NULL);
}

static void use_dict(void *dict, tn_tensors inputs) {
    (void)inputs;
    got_tensors(tn_dict_values(dict));
}

static void use_value(void *value, tn_tensors inputs) {
    got_char_p(tn_value_to_string(value));
    use_dict(tn_dict_from_value(value), inputs);
}

static void use_module(void *module, tn_tensors inputs) {
    got_tensors(tn_parameters(module));
    got_tensor_p(tn_forward(module, inputs.count > 0 && inputs.values ? inputs.values[0] : NULL));
}

static tn_tensor *find_loss(tn_tensor *const *inputs, void *optimizer) {
    (void)inputs;
    tn_tensors parameters = tn_optimizer_parameters(optimizer, 0);
    tn_optimizer_zero_grad(optimizer);
    tn_tensor *loss = tn_scalar(0, TN_F64);
    for (int i = 0; i < parameters.count; i++) {
        tn_tensor *waves = tn_real(tn_cos(parameters.values[i]));
        loss = tn_add(loss, tn_astype(tn_sum(waves, TN_ALL_AXES, false), TN_F64));
    }
    return tn_backward(loss) ? tn_failure() : tn_detach(loss);
}

static void use_optimizer(void *optimizer, tn_tensors inputs) {
    (void)inputs;
    for (int step = 0; step < 2; step++)
        got_tensor_p(tn_optimizer_step_with(optimizer, tn_function_of(find_loss, optimizer)));
}

static void use_scheduler(void *scheduler, tn_tensors inputs) {
    for (int step = 0; step < 4; step++)
        tn_scheduler_step(scheduler);
    use_dict(tn_scheduler_state_dict(scheduler), inputs);
}

static void use_generator(void *generator, tn_tensors inputs) {
    (void)inputs;
    got_tensor_p(tn_randn(TN_SHAPE(3), TN_F32, generator));
}

static void use_loader(void *loader, tn_tensors inputs) {
    (void)inputs;
    tn_tensor *batch[MAX_RESULTS];
    for (int i = 0; i < 4; i++)
        if (tn_loader_next(loader, batch))
            got_tensor_p(tn_copy(batch[0]));
}

static void use_list(void *list, tn_tensors inputs) {
    (void)inputs;
    got_tensors(tn_list_outputs(list));
    got_tensors(tn_list_aux(list));
}

static void use_function(void *f, tn_tensors inputs) {
    use_list(tn_invoke_all(f, inputs), inputs);
}

static void use_reader(void *reader, tn_tensors inputs) {
    use_dict(tn_read_dict(reader, NULL), inputs);
}

static void use_formula(void *formula, tn_tensors inputs) {
    got_tensor_p(tn_formula_apply(formula, inputs));
}

enum { KEPT = 8 };

static struct handle_type {
    const char *name;
    void *(*make)(void);
    void (*use)(void *handle, tn_tensors inputs);
    void *kept[KEPT];
    int count; /* of all that have been kept */
} types[] = {
#define USED(type) \
    { .name = "tn_" #type, .make = make_##type, .use = use_##type }
#define UNUSED(type) \
    { .name = "tn_" #type, .make = make_##type }
    {.name = "tn_tensor"}, USED(module),  USED(optimizer), USED(scheduler), USED(generator),
    USED(loader),          USED(dict),    USED(value),     USED(function),  USED(list),
    USED(reader),          USED(formula), UNUSED(hook),    UNUSED(profile), UNUSED(replicas),
};

enum { TYPES = sizeof types / sizeof *types };

static struct handle_type *type_named(const char *name) {
    for (int i = 0; i < TYPES; i++)
        if (strcmp(types[i].name, name) == 0)
            return &types[i];
    fail_msg("handles.c cannot make a %s", name);
    return types;
}

void *any_handle(const char *name, const char *type) {
    bool is_null = is_wild() && one_in(3);
    /* A Hessian of an earlier Hessian has too many entries. */
    bool is_new = is_null || !theme.wildness || one_in(3) || in_hand("func_jac*|func_hessian");
    void *handle = is_new ? NULL : recall(type);
    tell(" %s=%s", name, is_null ? "NULL" : handle ? "earlier" : "new");
    if (!handle && !is_null) {
        handle = type_named(type)->make();
        remember(handle, type);
    }
    tn_clear_error();
    return handle;
}

tn_modules any_modules(const char *name) {
    int count = any_int("count_of_modules");
    tn_module **values = count > 0 ? any_place(name, sizeof(tn_module *) * count) : NULL;
    for (int i = 0; values && i < count; i++)
        values[i] = any_handle(name, "tn_module");
    return (tn_modules){values, count};
}

void use_handle(void *handle, const char *type, tn_tensors inputs) {
    if (type_named(type)->use)
        type_named(type)->use(handle, inputs);
}

void remember(void *handle, const char *type) {
    struct handle_type *t = type_named(type);
    for (int i = 0; t == types && i < tn_rank(handle); i++)
        if (tn_size(handle, i) > MAX_RESULTS / 8 || tn_count(handle) > MAX_RESULTS)
            return;
    if (handle) {
        void *old = t->kept[t->count % KEPT];
        t->kept[t->count++ % KEPT] = tn_retain(handle);
        tn_release(old);
    }
}

/* The scope gets a reference too, since the handle may be pushed out. */
void *recall(const char *type) {
    struct handle_type *t = type_named(type);
    return t->count ? tn_give(tn_retain(t->kept[below(t->count < KEPT ? t->count : KEPT)])) : NULL;
}

void forget_all(void) {
    for (int i = 0; i < TYPES; i++) {
        for (int j = 0; j < KEPT; j++) {
            tn_release(types[i].kept[j]);
            types[i].kept[j] = NULL;
        }
        types[i].count = 0;
    }
}
