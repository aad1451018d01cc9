/* The caller's own functions that the library calls, well behaved or not. */
#include "api.h"

int live_contexts;

static void release_context(void *context) {
    assert_ptr_equal(context, &live_contexts);
    assert_true(live_contexts-- > 0);
}

void *new_context(release_fn *release) {
    live_contexts += release != NULL;
    return &live_contexts;
}

release_fn *any_release_callback(const char *name) {
    return any_enum(name, 4) ? release_context : NULL;
}

/* What a callback does with the tensor that it is given. */
typedef enum { KEEP, SQUARE, ADD_UP, GIVE_NULL, GIVE_ERROR, CHANGE_DTYPE, OVERWRITE, DEEDS } deed;

static deed any_deed(const char *name) {
    deed chosen = below(is_wild() ? DEEDS : GIVE_NULL);
    tell(" %s=deed%d", name, chosen);
    return chosen;
}

static tn_tensor *perform(deed what, tn_tensor *x) {
    switch (what) {
    case SQUARE:
        return tn_square(x);
    case ADD_UP:
        return tn_sum(tn_sin(x), TN_ALL_AXES, false);
    case GIVE_NULL:
        return NULL;
    case GIVE_ERROR:
        return tn_error_tensor(TN_ERROR_USER, "test", "a callback");
    case CHANGE_DTYPE:
        return tn_astype(x, TN_I8);
    case OVERWRITE:
        return tn_add_(x, x) ? tn_failure() : x;
    default:
        return x;
    }
}

#define EACH_DEED(F) \
    F(KEEP) F(SQUARE) F(ADD_UP) F(GIVE_NULL) F(GIVE_ERROR) F(CHANGE_DTYPE) F(OVERWRITE)
#define CALLBACKS(what)                                                           \
    static tn_tensor *hook_##what(tn_tensor *grad, void *context) {               \
        return (void)context, perform((what) == OVERWRITE ? KEEP : (what), grad); \
    }                                                                             \
    static tn_tensor *forward_##what(tn_module *self, tn_tensor *x) {             \
        return (void)self, perform(what, x);                                      \
    }
#define HOOK(what) hook_##what,
#define FORWARD(what) forward_##what,
EACH_DEED(CALLBACKS)

tn_hook_fn *any_hook_fn_p(const char *name) {
    static tn_hook_fn *const hooks[] = {EACH_DEED(HOOK)};
    return is_wild() && one_in(3) ? NULL : hooks[any_deed(name)];
}

tn_forward_fn *any_forward_fn_p(const char *name) {
    static tn_forward_fn *const forwards[] = {EACH_DEED(FORWARD)};
    return is_wild() && one_in(3) ? NULL : forwards[any_deed(name)];
}

tn_tensor *(*any_pool_callback(const char *name))(tn_tensor *, tn_ints) {
    int choice = any_enum(name, 2);
    return choice == 0 ? tn_adaptive_avg_pool2d : choice == 1 ? tn_adaptive_max_pool2d : NULL;
}

static double halve(int64_t step, int group, void *context) {
    (void)group, (void)context;
    return pow(0.5, (double)step);
}

static double give_nan(int64_t step, int group, void *context) {
    (void)step, (void)group, (void)context;
    return NAN;
}

double (*any_factor_callback(const char *name))(int64_t, int, void *) {
    int choice = any_enum(name, 1);
    return choice == 0 ? halve : choice == 1 ? give_nan : NULL;
}

/* The deed is done to the product of the inputs. */
static tn_list *body(tn_tensors inputs, void *context) {
    deed what = *(const deed *)context;
    tn_tensor *x = inputs.count ? inputs.values[0] : tn_scalar(1, TN_F32);
    for (int i = 1; i < inputs.count; i++)
        x = tn_multiply(x, inputs.values[i]);
    if (what == GIVE_NULL)
        return NULL;
    tn_tensor *y = perform(what, x);
    return what == SQUARE ? tn_list_with_aux(TN_TENSORS(y, x), inputs) : tn_list_of(TN_TENSORS(y));
}

tn_function *new_function(void) {
#define DEED(what) what,
    static deed deeds[] = {EACH_DEED(DEED)};
    return tn_function_new(body, &deeds[one_in(3) ? ADD_UP : any_deed("body")], NULL);
}
