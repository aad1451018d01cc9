/* lower_T and higher_T: the lesser and the greater of each pair of lanes. Among floats NaN wins,
 * and the result is ready sooner after `b` than after `a`, so a running extreme should be `b`. */
#ifndef TN_BACKEND_CPU_SIMD_EXTREMES_H
#define TN_BACKEND_CPU_SIMD_EXTREMES_H

#include "backend/cpu/simd/vector.h"

#define EXTREMES(T, least, most)             \
    INLINE v##T lower_##T(v##T a, v##T b) {  \
        return (v##T)(least);                \
    }                                        \
    INLINE v##T higher_##T(v##T a, v##T b) { \
        return (v##T)(most);                 \
    }
#define BY_COMPARING(T) EXTREMES(T, select_##T(b > a, a, b), select_##T(b > a, b, a))

#ifdef __x86_64__
typedef long long extreme_operand __attribute__((vector_size(VECTOR_BYTES)));
#define OF_INTEGERS(name) X86(name)((extreme_operand)a, (extreme_operand)b)
#define BY_INSTRUCTION(T, x86, neon) EXTREMES(T, OF_INTEGERS(min_##x86), OF_INTEGERS(max_##x86))
#if VECTOR_BYTES == 64
#define OF_FLOATS(name, x86) \
    _mm512_mask_##name##_##x86(a, _mm512_cmp_##x86##_mask(a, a, _CMP_ORD_Q), a, b)
#else
#define OF_FLOATS(name, x86) (vbytes) X86(name##_##x86)(a, b) | (vbytes)(a != a)
#endif
EXTREMES(f32, OF_FLOATS(min, ps), OF_FLOATS(max, ps))
EXTREMES(f64, OF_FLOATS(min, pd), OF_FLOATS(max, pd))
#else
#define BY_INSTRUCTION(T, x86, neon) EXTREMES(T, vminq_##neon(a, b), vmaxq_##neon(a, b))
BY_INSTRUCTION(f32, ps, f32)
BY_INSTRUCTION(f64, pd, f64)
#endif

BY_INSTRUCTION(u8, epu8, u8)
BY_INSTRUCTION(i16, epi16, s16)
#if VECTOR_BYTES == 16 && defined(__x86_64__)
BY_COMPARING(i8)
BY_COMPARING(i32)
#else
BY_INSTRUCTION(i8, epi8, s8)
BY_INSTRUCTION(i32, epi32, s32)
#endif
#if VECTOR_BYTES == 64
BY_INSTRUCTION(i64, epi64, s64)
BY_INSTRUCTION(u64, epu64, u64)
#else
BY_COMPARING(i64)
BY_COMPARING(u64)
#endif

#undef EXTREMES
#undef BY_COMPARING
#undef BY_INSTRUCTION
#undef OF_INTEGERS
#undef OF_FLOATS

#endif
