/* The kernels of the floating-point type T. */
#define FAMILY IF_FLOAT
#define DTYPE T

static tn_pointwise_kernel pow_by_runs;
#define CHOOSE(row, kernel) (row == TN_OP_pow ? pow_by_runs : kernel)
#include "backend/cpu/simd/rows.h"

KERNEL(general_pow, 2, SAME, OP(general_pow)(x, z))
KERNEL(pow_of_positive, 2, SAME, OP(pow_of_positive)(x, z))

static bool has_sign_bit(const T *x, int64_t count) {
    MASK bits = {0};
    for (int64_t i = 0; i < count; i += LANES(T))
        bits |= (MASK)OP(load)(x + i);
    return ANY_LANE(bits < 0);
}

/* The fastest kernel that gives what pow's would for these operands, which are whole vectors. */
static tn_pointwise_kernel *kernel_for_run(const T *x, const T *z, int64_t count) {
    MASK differs = {0}, simple = {0};
    for (int64_t i = 0; i < count; i += LANES(T))
        differs |= (MASK)OP(load)(z + i) ^ (MASK)SPLAT(*z);
    bool same = !ANY_LANE(differs != 0);
    if (same && (*z == 2 || *z == -1))
        return *z == 2 ? WORD(kernel_square) : WORD(kernel_reciprocal);
    for (int64_t i = 0; i < (same ? 1 : count); i += LANES(T))
        simple |= OP(is_simple_exponent)(OP(load)(z + i));
    if (ANY_LANE(simple))
        return WORD(kernel_pow);
    return has_sign_bit(x, count) ? WORD(kernel_general_pow) : WORD(kernel_pow_of_positive);
}

/* Choosing a formula for each vector keeps those of a group from overlapping, so it is chosen for a
 * run at a time. */
static void pow_by_runs(int64_t count, void *y, const void *x, const void *z, const void *w) {
    enum { RUN = 32 * LANES(T) };
    for (int64_t i = 0, length; i < count; i += length) {
        bool whole = count - i >= LANES(T);
        length = whole ? tn_least(RUN, (count - i) & -LANES(T)) : count - i;
        const T *bases = (const T *)x + i, *exponents = (const T *)z + i;
        tn_pointwise_kernel *kernel =
            whole ? kernel_for_run(bases, exponents, length) : WORD(kernel_pow);
        kernel(length, (T *)y + i, bases, exponents, w);
    }
}
