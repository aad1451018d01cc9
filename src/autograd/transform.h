/* What the function transforms share. All but tn_transform needs a scope, and what returns a
 * pointer gives NULL after raising. */
#ifndef TN_AUTOGRAD_TRANSFORM_H
#define TN_AUTOGRAD_TRANSFORM_H

#include "graph/function.h"
#include "graph/level.h"

/* The context of a function that a transform made. It owns what it points to. */
typedef struct {
    tn_object object;
    const char *op;
    tn_function *f;
    tn_ints lists[2]; /* copies of the options' lists */
    int64_t numbers[2];
    int64_t storage[];
} tn_transformed;

/* The function that runs `body` on a counted copy of `settings`. */
tn_function *tn_transform(tn_body *body, const tn_transformed *settings);

/* The places of the inputs that `argnums` chooses, checked; by default the first. */
int *tn_choose_inputs(const char *op, tn_ints argnums, tn_tensors inputs, int *count);

/* tn_func_vjp by the chosen inputs. A pullback that will be called `once` frees as it goes. */
tn_list *tn_vjp(const char *op, tn_function *f, tn_tensors primals, tn_ints argnums, bool once,
                tn_function **pullback);

/* Runs `f` under a new vmap of `size`. Inputs marked in `batched` have the batch as their first
 * axis. The results are as the levels below see them, and `*mapped` marks those with that axis. */
tn_list *tn_map_batch(tn_function *f, tn_tensors inputs, const bool *batched, int64_t size,
                      tn_randomness randomness, bool **mapped);

#endif
