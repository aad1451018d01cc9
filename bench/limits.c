/* Measures the machine's limits with all of Tenon's threads, and prints them as JSON: the peak rate
 * of f32 multiply-adds, and the bandwidth of main memory. */
#include "clock.h"

#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <tenon/runtime.h>

/* Enough independent sums to fill two FMA pipes, and few enough for 16 registers. */
enum { CHAINS = 12, ROUNDS = 1 << 23, TRIALS = 5 };
enum { MEMORY_BYTES = 1 << 29, HUGE_PAGE_BYTES = 1 << 21 };
#define UNROLLED _Pragma("GCC unroll 12")

/* One thread's part of the memory. */
typedef struct {
    void *data;
    size_t bytes;
    float result; /* keeps the compiler from dropping the work */
    pthread_t thread;
} part;

typedef struct {
    int lanes;
    void *(*multiply_add)(void *), *(*read)(void *), *(*update)(void *);
} kernels;

#define KERNELS(isa, width, attributes)                                               \
    typedef float isa##_vector __attribute__((vector_size(4 * (width))));             \
    attributes static void *isa##_multiply_add(void *context) {                       \
        part *own = context;                                                          \
        isa##_vector *data = own->data, sums[CHAINS], factor = data[CHAINS] + 0.5f;   \
        UNROLLED for (int i = 0; i < CHAINS; i++) sums[i] = data[i];                  \
        for (int round = 0; round < ROUNDS; round++) {                                \
            UNROLLED for (int i = 0; i < CHAINS; i++) sums[i] = sums[i] * factor + 1; \
        }                                                                             \
        UNROLLED for (int i = 0; i < CHAINS; i++) own->result += sums[i][0];          \
        return NULL;                                                                  \
    }                                                                                 \
    attributes static void *isa##_read(void *context) {                               \
        part *own = context;                                                          \
        isa##_vector *data = own->data, sum = {0};                                    \
        size_t n = own->bytes / sizeof sum / 4;                                       \
        for (size_t i = 0; i < n; i++)                                                \
            sum += (data[i] + data[n + i]) + (data[2 * n + i] + data[3 * n + i]);     \
        own->result += sum[0];                                                        \
        return NULL;                                                                  \
    }                                                                                 \
    attributes static void *isa##_update(void *context) {                             \
        part *own = context;                                                          \
        isa##_vector *data = own->data;                                               \
        for (size_t i = 0, n = own->bytes / sizeof *data; i < n; i++)                 \
            data[i] += 1;                                                             \
        return NULL;                                                                  \
    }                                                                                 \
    static const kernels isa = {width, isa##_multiply_add, isa##_read, isa##_update}

KERNELS(baseline, 4, );
#ifdef __x86_64__
KERNELS(avx2, 8, __attribute__((target("avx2,fma"))));
KERNELS(avx512, 16, __attribute__((target("avx512f"))));
#endif

static const kernels *widest_kernels(void) {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512f"))
        return &avx512;
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        return &avx2;
#endif
    return &baseline;
}

static void require(bool condition, const char *what) {
    if (!condition) {
        fprintf(stderr, "limits: cannot %s\n", what);
        exit(1);
    }
}

static double best_seconds(void *(*kernel)(void *), part *parts, int threads) {
    double best = INFINITY;
    for (int trial = 0; trial < TRIALS; trial++) {
        double start = seconds_now();
        for (int i = 0; i < threads; i++)
            require(!pthread_create(&parts[i].thread, NULL, kernel, &parts[i]), "start a thread");
        for (int i = 0; i < threads; i++)
            pthread_join(parts[i].thread, NULL);
        best = fmin(best, seconds_now() - start);
    }
    return best;
}

int main(void) {
    int threads = tn_get_num_threads();
    char *memory = aligned_alloc(HUGE_PAGE_BYTES, MEMORY_BYTES);
    part *parts = calloc(threads, sizeof *parts);
    require(memory && parts, "allocate memory");
    madvise(memory, MEMORY_BYTES, MADV_HUGEPAGE);
    memset(memory, 0, MEMORY_BYTES);
    size_t each = (size_t)MEMORY_BYTES / threads / 4096 * 4096;
    for (int i = 0; i < threads; i++)
        parts[i] = (part){.data = memory + i * each, .bytes = each};

    const kernels *run = widest_kernels();
    double operations = 2.0 * ROUNDS * CHAINS * run->lanes * threads;
    double flops = operations / best_seconds(run->multiply_add, parts, threads);
    double bandwidth = fmax(MEMORY_BYTES / best_seconds(run->read, parts, threads),
                            2.0 * MEMORY_BYTES / best_seconds(run->update, parts, threads));
    printf("{\"threads\": %d, \"isa\": \"%s\", \"flops\": %g, \"bandwidth\": %g}\n", threads,
           tn_isa(), flops, bandwidth);
    free(parts);
    free(memory);
    return 0;
}
