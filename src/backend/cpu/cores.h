/* The cores that this process may use. */
#ifndef TN_BACKEND_CPU_CORES_H
#define TN_BACKEND_CPU_CORES_H

#include <stdint.h>

/* What the CPU affinity and the container's quota allow; at least 1. */
int tn_usable_cores(void);

/* The tightest CPU quota, rounded up to whole cores, of the control groups that the file
 * `membership` lists (as /proc/self/cgroup does) and their ancestors, under the folder `mount`.
 * INT_MAX if there is none. */
int tn_quota_cores(const char *membership, const char *mount);

/* The size of the largest cache that a core has to itself, or a guess on the low side. */
int64_t tn_core_cache_bytes(void);

#endif
