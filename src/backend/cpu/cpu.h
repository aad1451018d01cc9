/* The CPU back end's primitives. Each is in the file of its name. */
#ifndef TN_BACKEND_CPU_CPU_H
#define TN_BACKEND_CPU_CPU_H

#include "kernel/backend.h"

#define TN_CPU_PRIMITIVE(ID, name) tn_primitive_fn tn_cpu_##name;
TN_PRIMITIVES(TN_CPU_PRIMITIVE)
#undef TN_CPU_PRIMITIVE

tn_status tn_cpu_prepare(const tn_launch *launch, void **prepared);
tn_status tn_cpu_run_prepared(const void *prepared, char *const *addresses);

extern const tn_backend tn_cpu_backend;

/* Copies `source` into `target`, broadcasting, conjugating and casting. They must not overlap. */
tn_status tn_cpu_copy(tn_tensor *target, tn_tensor *source);

/* `source` as `dtype`, dense with its axes in `order` (NULL for row-major) and not conjugated: a
 * new reference to itself if it is so already, else a copy. NULL after raising. */
tn_tensor *tn_cpu_dense(tn_tensor *source, tn_dtype dtype, const int64_t *order);

/* The same without copying the values, for a result: if it is not `target`, copy it there last. */
tn_tensor *tn_cpu_dense_target(tn_tensor *target, tn_dtype dtype, const int64_t *order);

/* Whether those two give the tensor itself. */
bool tn_cpu_is_dense_as(const tn_tensor *target, tn_dtype dtype, const int64_t *order);

/* Sets every element of `target` to 0. */
tn_status tn_cpu_zero(tn_tensor *target);

#endif
