/* The matrix product for pairs of bf16 that are adjacent along k, with sums in f32. Each pair moves
 * about as one f32, so only the multiplication differs. */
#define T f32
#define T_BYTES 4
#include "backend/cpu/simd/element.h"

#if VECTOR_BYTES == 64
INLINE V multiply_add_pairs(V a, V b, V sum) {
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
}

#define multiply_add multiply_add_pairs
#define KERNELS tn_gemm_bf16_pairs
#include "backend/cpu/simd/gemm_template.h"
#endif
