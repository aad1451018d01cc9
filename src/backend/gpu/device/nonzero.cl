/* NONZERO. The first pass (PACKS) turns the mask into words of bits, and counts each word's. Once
 * the counts have been scanned, the second gives each true element its column of the result. */
#include "generic.cl"

INLINE u32 packed(GLOBAL const u8 *bytes, int count, bool aligned) {
    u32 bits = 0;
    if (aligned && count == MASK_WORD_BITS) {
        /* The product moves the low bit of each byte into the top byte. */
        EACH(i, MASK_WORD_BITS / 8) {
            bits |= (u32)(((GLOBAL const u64 *)bytes)[i] * 0x0102040810204080 >> 56) << 8 * i;
        }
        return bits;
    }
    for (int i = 0; i < count; i++)
        bits |= (u32)bytes[i] << i;
    return bits;
}

GENERIC_KERNEL nonzero(BUFFER(mask), BUFFER(words), BUFFER(counts), BUFFER(positions),
                       VALUES(nonzero_job, given)) {
    AWAIT_EARLIER_KERNELS();
    const nonzero_job *job = &given;
    GLOBAL u32 *bits = (GLOBAL u32 *)ADDRESS(words);
    GLOBAL i64 *ends = (GLOBAL i64 *)ADDRESS(counts);
    i64 i = GRID_THREAD;
    if (i >= (PACKS ? job->words : job->count))
        return;
    if (PACKS) {
        i64 start = i * MASK_WORD_BITS;
        u32 word = packed((GLOBAL const u8 *)ADDRESS(mask) + start,
                          (int)LESSER(job->count - start, MASK_WORD_BITS), IS_ALIGNED);
        bits[i] = word;
        ends[i] = count_ones_u32(word);
        return;
    }
    u32 rest = bits[(u64)i / MASK_WORD_BITS] >> (u64)i % MASK_WORD_BITS;
    i64 column = ends[(u64)i / MASK_WORD_BITS] - count_ones_u32(rest);
    if (!(rest & 1) || column >= job->found)
        return;
    /* Each axis of the walk has the offset of its row of the result as its step. */
    uindex position = (uindex)i;
    for (int axis = 0; axis < SETTING(0); axis++) {
        const i64 *walk = job->walks + WALK_WORDS(axis, OPERANDS);
        divisor size = {(u64)walk[0], (u64)walk[1], (u64)walk[2]};
        uindex above = divided(position, size);
        STORE(i64, ADDRESS(positions) + walk[3] + 8 * column, position - above * (uindex)size.size);
        position = above;
    }
}
