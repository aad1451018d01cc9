/* The process: version, threads, instruction set and memory. */
#ifndef TENON_RUNTIME_H
#define TENON_RUNTIME_H

#include <tenon/error.h>

#define TN_VERSION "0.1.0"

/** The version of the library that is linked. */
TN_API const char *tn_version(void);

/** The threads that an op may use. At the start that is TENON_NUM_THREADS, or else what the CPU
 * affinity and the container's quota allow. */
TN_API int tn_get_num_threads(void);
/** Sets that number, for all threads. */
TN_API tn_status tn_set_num_threads(int count);
/** The kernels in use: "sse2", "avx2", "avx512" or "neon". They are the best that the CPU has,
 * unless TENON_ISA names others that it has. */
TN_API const char *tn_isa(void);

typedef struct {
    size_t live_bytes;     /**< tensor data and kernels' work space now in use */
    size_t peak_bytes;     /**< the most in use since the start or tn_reset_peak_memory */
    size_t cached_bytes;   /**< freed, and kept for reuse */
    size_t cache_limit;    /**< the bound on `cached_bytes` */
    uint64_t cache_hits;   /**< large blocks that came from the cache */
    uint64_t cache_misses; /**< large blocks that came from the system */
} tn_memory_info;

/** The allocator's statistics. The peak may be off by 16 KiB of tiny tensors for each thread. */
TN_API tn_memory_info tn_memory_stats(void);
/** Sets the peak to what is in use now. */
TN_API void tn_reset_peak_memory(void);
/** Bounds the freed memory kept for reuse. At the start that is 1 GiB, or an eighth of the
 * machine's memory if that is less. */
TN_API void tn_set_cache_limit(size_t bytes);
/** Empties every cache: freed memory and prepared kernels. Each other thread keeps up to 4 MiB of
 * small pieces, until it calls this or exits. */
TN_API void tn_empty_cache(void);

#endif
