/* Choosing among the builds of a kernel. Each file in simd/ is compiled once for each instruction
 * set, and exports a table of kernels named TN_SIMD(name). Other code declares that table with
 * TN_SIMD_DECLARE(type, name), and gets a pointer to the one in use from TN_SIMD_PICK(name). */
#ifndef TN_BACKEND_CPU_ISA_H
#define TN_BACKEND_CPU_ISA_H

#include <stdbool.h>

#define TN_PASTE_NOW(a, b) a##_##b
#define TN_PASTE(a, b) TN_PASTE_NOW(a, b)
#define TN_SIMD(name) TN_PASTE(name, TN_ISA)

#ifdef __x86_64__
typedef enum { TN_SSE2, TN_AVX2, TN_AVX512 } tn_isa_id;
#define TN_SIMD_DECLARE(type, name) extern const type name##_sse2, name##_avx2, name##_avx512
#define TN_SIMD_PICK(name)                      \
    (tn_cpu_isa() == TN_AVX512 ? &name##_avx512 \
     : tn_cpu_isa() == TN_AVX2 ? &name##_avx2   \
                               : &name##_sse2)
#else
typedef enum { TN_NEON } tn_isa_id;
#define TN_SIMD_DECLARE(type, name) extern const type name##_neon
#define TN_SIMD_PICK(name) (&name##_neon)
#endif

/* Set as the library loads. */
extern tn_isa_id tn_chosen_isa;

/* Likewise: whether the CPU sums products of bytes in vectors of that set, by VNNI or SDOT. */
extern bool tn_has_byte_dots;

static inline tn_isa_id tn_cpu_isa(void) {
    return tn_chosen_isa;
}

#endif
