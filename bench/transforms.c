/* The transforms of workloads.py on the C API. Each is a function of the mlp model's parameters,
 * in the order of their names, and then of the workload's inputs. */
#include "workloads.h"

#include <string.h>

enum { PARAMETERS = 6, PIXELS = PARAMETERS, LABELS, VECTOR };
#define BY_PARAMETERS TN_GRAD(.argnums = TN_INTS(0, 1, 2, 3, 4, 5))
#define SHARED_PARAMETERS TN_NONE, TN_NONE, TN_NONE, TN_NONE, TN_NONE, TN_NONE

static tn_tensor *logits(tn_tensor *const *in, void *context) {
    (void)context;
    tn_tensor *x = tn_relu(tn_linear(in[PIXELS], in[1], in[0]));
    x = tn_relu(tn_linear(x, in[3], in[2]));
    return tn_linear(x, in[5], in[4]);
}

static tn_tensor *loss(tn_tensor *const *in, void *context) {
    return tn_cross_entropy(logits(in, context), in[LABELS], NULL);
}

/* The vector has each weight's part before its bias's, which is the reverse of their names. */
static tn_list *hessian_times_vector(tn_tensors in, void *context) {
    tn_tensor *tangents[VECTOR] = {NULL};
    for (int i = 0; i < PARAMETERS; i++)
        tangents[i] = in.values[VECTOR + (i ^ 1)];
    return tn_func_hvp(tn_function_of(loss, context), (tn_tensors){in.values, VECTOR},
                       (tn_tensors){tangents, VECTOR});
}

tn_function *find_transform(const char *name) {
    if (strcmp(name, "per_sample_gradients") == 0)
        return tn_func_vmap(tn_func_grad(tn_function_of(loss, NULL), BY_PARAMETERS),
                            TN_VMAP(.in_axes = TN_AXES(SHARED_PARAMETERS, 0, 0)));
    if (strcmp(name, "hessian_vector_product") == 0)
        return tn_function_new(hessian_times_vector, NULL, NULL);
    if (strcmp(name, "jacobian") != 0)
        return NULL;
    tn_function *model_of_one = tn_function_of(logits, NULL);
    return tn_func_vmap(tn_func_jacrev(model_of_one, TN_GRAD(.argnums = TN_INTS(PIXELS))),
                        TN_VMAP(.in_axes = TN_AXES(SHARED_PARAMETERS, 0)));
}

int transform_parameters(const model *m, tn_tensor **inputs) {
    const char *names[PARAMETERS] = {"0.bias",   "0.weight", "1.bias",
                                     "1.weight", "2.bias",   "2.weight"};
    for (int i = 0; i < PARAMETERS; i++)
        inputs[i] = tn_dict_find(m->parameters, names[i]);
    return PARAMETERS;
}
