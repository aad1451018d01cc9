/* Picks the instruction set as the library loads. */
#include "backend/cpu/isa.h"

#include <stdlib.h>
#include <string.h>
#include <tenon/runtime.h>

tn_isa_id tn_chosen_isa;
bool tn_has_byte_dots;

#ifdef __x86_64__
#include <cpuid.h>

static const char *const names[] = {"sse2", "avx2", "avx512"};

/* Clang's __builtin_cpu_supports does not know this one. */
static bool has_f16c(void) {
    unsigned eax, ebx, ecx, edx;
    return __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
}

static tn_isa_id best_isa(void) {
    __builtin_cpu_init();
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") ||
        !__builtin_cpu_supports("bmi2") || !has_f16c())
        return TN_SSE2;
    if (!__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512bw") ||
        !__builtin_cpu_supports("avx512dq") || !__builtin_cpu_supports("avx512vl"))
        return TN_AVX2;
    return TN_AVX512;
}

static bool has_byte_dots(tn_isa_id isa) {
    enum { AVX_VNNI = 1 << 4 };
    unsigned eax, ebx, ecx, edx;
    if (isa == TN_AVX512)
        return __builtin_cpu_supports("avx512vnni");
    return isa == TN_AVX2 && __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && (eax & AVX_VNNI);
}
#else
#include <sys/auxv.h>

static const char *const names[] = {"neon"};

static tn_isa_id best_isa(void) {
    return TN_NEON;
}

static bool has_byte_dots(tn_isa_id isa) {
    (void)isa;
    return getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
}
#endif

/* The priority puts this before the constructors of a program that links statically. */
__attribute__((constructor(101))) static void choose_isa(void) {
    const char *wanted = getenv("TENON_ISA");
    tn_isa_id best = best_isa();
    tn_chosen_isa = best;
    for (int isa = 0; wanted && isa < (int)best; isa++)
        if (strcmp(wanted, names[isa]) == 0)
            tn_chosen_isa = (tn_isa_id)isa;
    tn_has_byte_dots = has_byte_dots(tn_chosen_isa);
}

const char *tn_isa(void) {
    return names[tn_chosen_isa];
}
