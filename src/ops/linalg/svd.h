/* The singular value decomposition, for the ops that are written with it. */
#ifndef TN_OPS_LINALG_SVD_H
#define TN_OPS_LINALG_SVD_H

#include "ops/linalg/vectors.h"

typedef struct {
    tn_tensor *s, *u, *vh;
} tn_svd;

/* Both take matrices that have been checked. */
tn_svd tn_svd_of(const char *name, tn_tensor *x);
tn_tensor *tn_singular_values(const char *name, tn_tensor *x);

/* What is left of `x` outside the span of the orthonormal `basis`, given basis^H x. */
static inline tn_tensor *outside(tn_tensor *basis, tn_tensor *x, tn_tensor *overlap) {
    return tn_subtract(x, tn_matmul(basis, overlap));
}

static inline bool is_tall(const tn_tensor *x) {
    return tn_size(x, -2) > tn_size(x, -1);
}

#endif
