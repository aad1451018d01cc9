/* The pointwise kernels for bools, and the table of those for every dtype. */
#include "backend/cpu/simd/words/template.h"

#define FAMILY IF_BOOL
#define DTYPE truth
#define T truth
#include "backend/cpu/simd/words/bool.h"

#include "backend/cpu/simd/rows.h"

/* clang-format off */
#define NUMERIC_DTYPES(X) \
    X(I8, i8) X(I16, i16) X(I32, i32) X(I64, i64) X(U8, u8) X(U16, u16) X(U32, u32) \
    X(U64, u64) X(F16, f16) X(BF16, bf16) X(F32, f32) X(F64, f64) X(C64, c64) X(C128, c128)
/* clang-format on */

#define DECLARE(ID, name) extern tn_pointwise_kernel *const TN_SIMD(tn_kernels_##name)[];
NUMERIC_DTYPES(DECLARE)
DECLARE(F16, bits)

#define LIST(ID, name) [TN_##ID] = TN_SIMD(tn_kernels_##name),
const tn_pointwise_kernels TN_SIMD(tn_pointwise_kernels) = {
    {[TN_BOOL] = TN_SIMD(tn_kernels_truth), NUMERIC_DTYPES(LIST)}, TN_SIMD(tn_kernels_bits)};
