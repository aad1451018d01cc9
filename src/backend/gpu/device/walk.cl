/* Strided indexing without division: the device's side of walk.h. WIDE is 0 where every position
 * and every offset in bytes is below 2^31, and 1 otherwise. */
#ifndef WALK_CL
#define WALK_CL

#if WIDE
typedef u64 uindex;
typedef i64 sindex;
#else
typedef u32 uindex;
typedef i32 sindex;
#endif

typedef struct {
    u64 size, fraction, shift;
} divisor;

INLINE uindex divided(uindex n, divisor d) {
#if WIDE
    return (high_product_u64(n, d.fraction + 1) + n) >> (u32)d.shift;
#else
    return (high_product_u32(n, (u32)(d.fraction >> 32) + 1) + n) >> (u32)d.shift;
#endif
}

#define WALK_WORDS(rank, operands) ((rank) * (3 + (operands)))

/* Sets each operand's offset in bytes at a position. `operands` is a constant. The loop over the
 * axes unrolls if `rank` is one too. */
INLINE void walk_to(const i64 *walk, int rank, int operands, uindex position, sindex *offsets) {
    UNROLL for (int k = 0; k < operands; k++) {
        offsets[k] = 0;
    }
    for (int axis = 0; axis < rank; axis++, walk += WALK_WORDS(1, operands)) {
        divisor d = {(u64)walk[0], (u64)walk[1], (u64)walk[2]};
        uindex rest = axis == rank - 1 ? 0 : divided(position, d);
        sindex place = (sindex)(position - rest * (uindex)d.size);
        UNROLL for (int k = 0; k < operands; k++) {
            offsets[k] += place * (sindex)walk[3 + k];
        }
        position = rest;
    }
}

#endif
