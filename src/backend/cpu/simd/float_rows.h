/* The kernels of the floating-point type T. */
#define FAMILY IF_FLOAT
#define DTYPE T

static tn_pointwise_kernel pow_by_runs;
#define CHOOSE(row, kernel) (row == TN_OP_pow ? pow_by_runs : kernel)
#include "backend/cpu/simd/rows.h"

KERNEL(general_pow, 2, SAME, OP(general_pow)(x, z))

/* The fastest kernel that gives what pow's would for these exponents, which are whole vectors. */
static tn_pointwise_kernel *kernel_for_exponents(const T *z, int64_t count) {
    MASK differs = {0}, simple = {0};
    for (int64_t i = 0; i < count; i += LANES(T))
        differs |= (MASK)OP(load)(z + i) ^ (MASK)SPLAT(*z);
    bool same = !ANY_LANE(differs != 0);
    if (same && (*z == 2 || *z == -1))
        return *z == 2 ? WORD(kernel_square) : WORD(kernel_reciprocal);
    for (int64_t i = 0; i < (same ? 1 : count); i += LANES(T))
        simple |= OP(is_simple_exponent)(OP(load)(z + i));
    return ANY_LANE(simple) ? WORD(kernel_pow) : WORD(kernel_general_pow);
}

/* Choosing a formula for each vector keeps those of a group from overlapping, so it is chosen for a
 * run at a time. */
static void pow_by_runs(int64_t count, void *y, const void *x, const void *z, const void *w) {
    enum { RUN = 32 * LANES(T) };
    for (int64_t i = 0, length; i < count; i += length) {
        bool whole = count - i >= LANES(T);
        length = whole ? tn_least(RUN, (count - i) & -LANES(T)) : count - i;
        const T *exponents = (const T *)z + i;
        tn_pointwise_kernel *kernel =
            whole ? kernel_for_exponents(exponents, length) : WORD(kernel_pow);
        kernel(length, (T *)y + i, (const T *)x + i, exponents, w);
    }
}
