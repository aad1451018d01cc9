/* Philox4x32-10, with the constants of Salmon, Moraes, Dror and Shaw: see kernel/random.h. */
#ifndef PHILOX_CL
#define PHILOX_CL

typedef struct {
    u32 words[4];
} philox_block;

INLINE philox_block philox(u64 key, u64 number, u64 block) {
    u32 a = (u32)block, b = (u32)(block >> 32), c = (u32)number, d = (u32)(number >> 32);
    UNROLL for (u32 round = 0; round < 10; round++) {
        u64 first = (u64)a * 0xd2511f53u, second = (u64)c * 0xcd9e8d57u;
        a = (u32)(second >> 32) ^ b ^ ((u32)key + round * 0x9e3779b9u);
        b = (u32)second;
        c = (u32)(first >> 32) ^ d ^ ((u32)(key >> 32) + round * 0xbb67ae85u);
        d = (u32)first;
    }
    philox_block y = {{a, b, c, d}};
    return y;
}

INLINE u64 wide_word(philox_block x, int i) {
    return i ? x.words[2] | (u64)x.words[3] << 32 : x.words[0] | (u64)x.words[1] << 32;
}

#endif
