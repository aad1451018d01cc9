/* The pointwise kernels that work on the bits of f16 and bf16, whose signs are in the same place.
 */
#include "backend/cpu/pointwise.h"
#include "backend/cpu/simd/masks.h"

enum { SIGN = 0x8000 };

INLINE vu16 get(const void *from, int64_t i, int64_t n) {
    return n == LANES(u16) ? load_u16((const u16 *)from + i)
                           : load_part_u16((const u16 *)from + i, n);
}

INLINE vu16 value_of(tn_opcode row, int64_t i, int64_t n, const void *x, const void *z,
                     const void *w) {
    switch (row) {
    case TN_OP_negative:
        return get(x, i, n) ^ SIGN;
    case TN_OP_abs:
        return get(x, i, n) & (SIGN - 1);
    case TN_OP_copysign:
        return (get(x, i, n) & (SIGN - 1)) | (get(z, i, n) & SIGN);
    case TN_OP_where:
        return select_u16((vi16)load_mask((const char *)x + i, n, 2), get(z, i, n), get(w, i, n));
    default:
        return get(x, i, n);
    }
}

INLINE void run(tn_opcode row, int64_t count, u16 *y, const void *x, const void *z, const void *w) {
    int64_t i = 0;
    for (; i + LANES(u16) <= count; i += LANES(u16))
        store_u16(y + i, value_of(row, i, LANES(u16), x, z, w));
    if (i < count)
        store_part_u16(y + i, value_of(row, i, count - i, x, z, w), count - i);
}

#define ROWS(X) X(positive) X(negative) X(abs) X(copysign) X(where)
#define KERNEL(name)                                                                \
    static void kernel_##name(int64_t count, void *y, const void *x, const void *z, \
                              const void *w) {                                      \
        run(TN_OP_##name, count, y, x, z, w);                                       \
    }
#define ENTRY(name) [TN_OP_##name] = kernel_##name,

ROWS(KERNEL)

tn_pointwise_kernel *const TN_SIMD(tn_kernels_bits)[TN_ROW_COUNT] = {ROWS(ENTRY)};
