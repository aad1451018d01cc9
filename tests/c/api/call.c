/* Making one call, perhaps under transforms, and checking what it leaves. */
#include "api.h"

#include "core/tensor.h"
#include "core/thread.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_BLOCKS = 256, MAX_INPUTS = 40, MAX_READ = 100000, MAX_TRANSFORMS = 3 };

/* What a caller's variable may hold before it receives a result. */
#define UNSET ((tn_tensor *)64)

typedef enum { PULL_BACK, PUSH_FORWARD, MAP, COMPILE, CHECKPOINT, TRANSFORMS } transform;
typedef enum { NO_MODE, NO_GRAD, AUTOCAST, ON_META, ANOMALY, ERROR_PENDING, MODES } mode;

static struct {
    const api_function *function;
    void *arguments;
    struct {
        void *now, *as_drawn;
        size_t bytes;
    } blocks[MAX_BLOCKS];
    tn_tensor **inputs[MAX_INPUTS];
    tn_tensors outputs[8];
    int block_count, input_count, output_count;
    tn_tensors suitable; /* for a module or a function that is the result */
    transform transforms[MAX_TRANSFORMS];
    int transform_count;
    mode mode;
    bool is_running;
    uint64_t mapped; /* a bit for each input */
    int passes;      /* backward, one through the other */
} call;

static struct {
    outcome outcome;
    tn_tensor *tensors[MAX_RESULTS];
    int count;
    void *handle;
    const char *type;
    bool reported; /* the function's result says whether it failed, as `failed` does */
    bool failed;
} results;

void *room(size_t bytes) {
    assert_true(call.block_count < MAX_BLOCKS);
    call.blocks[call.block_count].bytes = bytes;
    return call.blocks[call.block_count++].now = calloc(1, bytes);
}

void add_input(tn_tensor **place) {
    if (call.input_count < MAX_INPUTS)
        call.inputs[call.input_count++] = place;
}

void add_outputs(tn_tensor **places, int count) {
    for (int i = 0; i < count; i++)
        places[i] = UNSET;
    call.outputs[call.output_count++] = (tn_tensors){places, count};
}

void draw_call(const api_function *f, bool with_wild_arguments, bool with_transforms) {
    draw_theme(f->name, with_wild_arguments);
    tell("\n  tn_%s:", f->name);
    assert_ok(tn_manual_seed(1));
    call.function = f;
    call.arguments = f->draw();
    if (name_matches("nn_*|func*|compile|formula_new|module_*|dist_data*", f->name))
        call.suitable = any_tensors("input");
    for (int i = 0; i < call.block_count; i++) {
        size_t bytes = call.blocks[i].bytes;
        call.blocks[i].as_drawn = memcpy(malloc(bytes), call.blocks[i].now, bytes);
    }
    call.mapped = next_random(&theme.random);
    call.passes = 1 + one_in(3);
    call.mode = is_wild() && one_in(2) ? below(MODES) : NO_MODE;
    call.transform_count = with_transforms ? ONE_OF(int, 1, 1, 2, 2, MAX_TRANSFORMS) : 0;
    for (int i = 0; i < call.transform_count; i++)
        tell(" transform=%d", call.transforms[i] = below(TRANSFORMS));
    tell(" mode=%d", call.mode);
    tn_clear_error();
}

void drop_call(void) {
    for (int i = 0; i < call.block_count; i++) {
        free(call.blocks[i].now);
        free(call.blocks[i].as_drawn);
    }
    memset(&call, 0, sizeof call);
}

void got_double(double value) {
    results.outcome.checksum += isfinite(value) ? atan(value) : 2;
}

void got_status(tn_status status) {
    results.failed |= !results.reported && status;
    results.reported = true;
}

void got_tensor_p(tn_tensor *t) {
    if (t || !name_matches("grad|tangent|dict_find|module_tensor", call.function->name))
        got_status(tn_status_of(t));
    if (!tn_status_of(t) && results.count < MAX_RESULTS)
        results.tensors[results.count++] = t;
}

void got_tensors(tn_tensors tensors) {
    for (int i = 0; i < tensors.count && results.count < MAX_RESULTS; i++)
        if (tensors.values[i] && tensors.values[i] != UNSET)
            results.tensors[results.count++] = tensors.values[i];
}

void got_handle(void *handle, const char *type) {
    if (handle || !name_matches("value_at|value_key_at|value_find", call.function->name))
        got_status(handle ? TN_OK : TN_ERROR_USER);
    results.handle = handle;
    results.type = type;
}

void got_number(tn_number value) {
    got_double(value.kind == TN_NUMBER_FLOAT ? value.real : (double)value.i);
}

void got_ints(tn_ints values) {
    for (int i = 0; i < values.count; i++)
        got_double((double)values.values[i]);
}

void got_const_char_p(const char *text) {
    for (; text && *text; text++)
        got_double(*text / 128.0);
}

void got_char_p(char *text) {
    got_status(text ? TN_OK : TN_ERROR_USER);
    got_const_char_p(text);
    free(text);
}

void got_const_error_p(const tn_error *error) {
    got_const_char_p(error ? error->message : NULL);
}

void got_const_tensor_info_p(const tn_tensor_info *info) {
    got_const_char_p(info ? info->name : NULL);
    got_ints(info ? info->shape : TN_NO_AXES);
}

void got_iterator(tn_iterator it) {
    for (int i = 0; i < 100 && tn_next(&it); i++)
        got_double((double)it.storage_index);
}

/* A result may be a broadcast view of any size. */
static bool is_small(tn_tensor *t) {
    return tn_is_meta(t) || tn_count(t) <= MAX_READ;
}

static bool is_differentiable(tn_tensor *t) {
    return tn_isdtype(tn_dtype_of(t), TN_KIND_INEXACT) && is_small(t);
}

static void restore_arguments(void) {
    for (int i = 0; i < call.block_count; i++)
        memcpy(call.blocks[i].now, call.blocks[i].as_drawn, call.blocks[i].bytes);
}

/* An error that is returned is pending too, and one that is pending has been returned. */
static void call_and_check(void) {
    results.count = 0, results.handle = NULL, results.reported = results.failed = false;
    size_t depth = tn_this_thread.depth + tn_this_thread.lost_scopes;
    bool was_clear = !tn_pending_error();
    call.function->call(call.arguments);
    assert_int_equal(tn_this_thread.depth + tn_this_thread.lost_scopes, depth);
    bool is_clear = !tn_pending_error();
    bool trace_is_lost = tn_this_thread.trace && tn_pending_error() == TN_ERROR_OUT_OF_MEMORY;
    if (was_clear && results.reported && results.failed == is_clear && !trace_is_lost)
        fail_msg("it %s, and leaves %s pending", results.failed ? "fails" : "succeeds",
                 is_clear ? "nothing" : tn_last_error()->message);
    results.outcome.called |= is_clear;
}

/* The call as a function of its tensors. One that only changes them has them as its results. */
static tn_list *call_and_use(tn_tensors inputs) {
    restore_arguments();
    for (int i = 0; i < call.input_count; i++)
        *call.inputs[i] = inputs.values[i];
    call_and_check();
    for (int i = 0; !tn_pending_error() && i < call.output_count; i++)
        got_tensors(call.outputs[i]);
    if (results.handle) {
        remember(results.handle, results.type);
        use_handle(results.handle, results.type, call.suitable);
    }
    if (!results.count)
        got_tensors(inputs);
    int count = 0;
    for (int i = 0; i < results.count; i++)
        if (is_small(results.tensors[i])) {
            if (theme.wildness)
                remember(results.tensors[i], "tn_tensor");
            results.tensors[count++] = results.tensors[i];
        }
    return tn_pending_error() ? NULL : tn_list_of((tn_tensors){results.tensors, count});
}

/* A checkpoint runs its function again when that calls backward, and one call has the arguments. */
static tn_list *call_on(tn_tensors inputs, void *context) {
    (void)context;
    if (call.is_running) {
        tn_fail(TN_ERROR_USER, "test", "called from itself");
        return NULL;
    }
    call.is_running = true;
    tn_list *outputs = call_and_use(inputs);
    call.is_running = false;
    return outputs;
}

static tn_list *pull_back(tn_tensors inputs, void *f) {
    int64_t chosen[MAX_INPUTS];
    int count = 0;
    for (int i = 0; i < inputs.count; i++)
        if (is_differentiable(inputs.values[i]))
            chosen[count++] = i;
    tn_function *pullback = NULL;
    tn_list *outputs = tn_func_vjp(f, inputs, &pullback, TN_GRAD(.argnums = {chosen, count}));
    return outputs ? tn_invoke_all(pullback, tn_list_outputs(outputs)) : NULL;
}

static tn_list *push_forward(tn_tensors inputs, void *f) {
    tn_tensor *tangents[MAX_INPUTS];
    for (int i = 0; i < inputs.count; i++)
        tangents[i] = is_differentiable(inputs.values[i]) ? tn_ones_like(inputs.values[i]) : NULL;
    return tn_func_jvp(f, inputs, (tn_tensors){tangents, inputs.count});
}

static tn_list *map(tn_tensors inputs, void *f) {
    tn_tensor *batches[MAX_INPUTS];
    int64_t axes[MAX_INPUTS];
    for (int i = 0; i < inputs.count; i++) {
        tn_tensor *x = inputs.values[i];
        bool mapped = call.mapped >> i & 1 || (int)((call.mapped >> 48) % inputs.count) == i;
        axes[i] = !mapped ? TN_NONE : call.mapped >> 47 & 1 ? -1 : 0;
        batches[i] = mapped ? tn_stack(TN_TENSORS(x, x), (int)axes[i]) : x;
    }
    tn_function *each = tn_func_vmap(
        f, TN_VMAP(.in_axes = {axes, inputs.count}, .randomness = TN_RANDOMNESS_DIFFERENT));
    return tn_invoke_all(each, (tn_tensors){batches, inputs.count});
}

/* A result with a history would keep a function from being compiled. */
static tn_list *detached(tn_tensors inputs, void *f) {
    tn_tensors outputs = tn_list_outputs(tn_invoke_all(f, inputs));
    tn_tensor *plain[2 * MAX_RESULTS];
    int count = 0;
    for (; count < outputs.count && count < 2 * MAX_RESULTS; count++)
        plain[count] = tn_detach(outputs.values[count]);
    return tn_list_of((tn_tensors){plain, count});
}

static tn_list *record_and_replay(tn_tensors inputs, void *f) {
    tn_function *compiled = tn_compile(tn_function_new(detached, f, NULL));
    return tn_invoke_all(compiled, inputs) ? tn_invoke_all(compiled, inputs) : NULL;
}

static tn_function *transformed(tn_function *f, transform how) {
    static tn_list *(*const bodies[])(tn_tensors, void *) = {pull_back, push_forward, map,
                                                             record_and_replay};
    return how == CHECKPOINT ? tn_func_checkpoint(f) : tn_function_new(bodies[how], f, NULL);
}

/* Under AddressSanitizer this also finds a view that leaves its storage. */
static void read_values(tn_tensors tensors) {
    bool values_are_set = !name_matches("empty*", call.function->name);
    for (int i = 0; i < tensors.count; i++) {
        tn_tensor *t = tensors.values[i];
        if (!t || !t->storage || !t->storage->data || !is_small(t))
            continue;
        got_ints(tn_shape(t));
        for (int64_t index = 0; index < t->count; index++) {
            tn_number value = element_of(t, index);
            if (values_are_set)
                got_double(tn_number_to_double(value) + value.imag + (double)(index % 3));
        }
    }
}

/* Each tracked output is its own seed. */
static void differentiate(tn_tensors outputs, tn_tensors inputs, int passes) {
    tn_tensor *ends[MAX_INPUTS], *starts[MAX_INPUTS], *grads[MAX_INPUTS] = {0};
    int end_count = 0, start_count = 0;
    for (int i = 0; i < outputs.count && end_count < MAX_INPUTS; i++)
        if (outputs.values[i] && tn_requires_grad(outputs.values[i]))
            ends[end_count++] = outputs.values[i];
    for (int i = 0; i < inputs.count; i++)
        if (tn_requires_grad(inputs.values[i]))
            starts[start_count++] = inputs.values[i];
    if (!end_count || tn_pending_error())
        return;
    const tn_backward_options *options =
        TN_BACKWARD(.seeds = {ends, end_count}, .create_graph = passes > 1, .allow_unused = true,
                    .retain_graph = true);
    if (start_count)
        tn_autograd_grad(options->seeds, (tn_tensors){starts, start_count}, grads, options);
    else
        tn_autograd_backward(options->seeds, TN_BACKWARD(.seeds = options->seeds));
    read_values((tn_tensors){grads, start_count});
    if (passes > 1)
        differentiate((tn_tensors){grads, start_count}, inputs, passes - 1);
}

static void enter_mode(void) {
    if (call.mode == NO_GRAD)
        tn_no_grad();
    else if (call.mode == AUTOCAST)
        tn_set_autocast(TN_BF16);
    else if (call.mode == ON_META)
        tn_use_device(TN_META);
    else if (call.mode == ANOMALY)
        tn_set_detect_anomaly(true);
    else if (call.mode == ERROR_PENDING)
        tn_fail(TN_ERROR_USER, "test", "before the call");
}

outcome make_call(void) {
    results.outcome = (outcome){0};
    restore_arguments();
    tn_tensor *tensors[MAX_INPUTS];
    for (int i = 0; i < call.input_count; i++)
        tensors[i] = *call.inputs[i];
    tn_tensors inputs = {tensors, call.input_count};
    tn_scope_begin();
    tn_manual_seed(2);
    enter_mode();
    tn_function *f = tn_function_new(call_on, NULL, NULL);
    for (int i = 0; i < call.transform_count; i++)
        f = transformed(f, call.transforms[i]);
    tn_tensors outputs =
        tn_list_outputs(call.transform_count ? tn_invoke_all(f, inputs) : call_on(inputs, NULL));
    read_values(outputs);
    differentiate(outputs, inputs, call.passes);
    results.outcome.status = tn_scope_end();
    return results.outcome;
}
