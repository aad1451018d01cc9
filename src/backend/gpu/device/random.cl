/* RANDOM, for an output of dtype T. A thread makes the elements of one block. */
#include "dtypes.cl"
#include "philox.cl"
#include "walk.cl"

typedef struct {
    i64 length, blocks; /* of one draw, and of all */
    divisor per_draw;
    u64 bound, excess, low, retry_step;
    u64 has_state, state[2]; /* of the one draw, in place of the buffer */
} random_values;

#define PER_BLOCK (SIZE(T) == 8 ? 2 : 4)

#define ELEMENT_u32 x.words[j]
#define ELEMENT_u64 wide_word(x, j)
#define ELEMENT_f32 (f32)(x.words[j] >> 8) * 0x1p-24f
#define ELEMENT_f64 (f64)(wide_word(x, j) >> 11) * 0x1p-53
#define ELEMENT_bool x.words[j] >= (u32)v.bound
#define ELEMENT_i64 bounded(wide_word(x, j), &v, key, number, block, j)

INLINE i64 bounded(u64 word, const random_values *v, u64 key, u64 number, u64 block, int j) {
    while (word * v->bound < v->excess)
        word = wide_word(philox(key += v->retry_step, number, block), j);
    return (i64)(v->low + high_product_u64(word, v->bound));
}

typedef PACK(T, PER_BLOCK) pack;

KERNEL draw(BUFFER(out), BUFFER(states), VALUES(random_values, v)) {
    AWAIT_EARLIER_KERNELS();
    if (GRID_THREAD >= v.blocks)
        return;
    const uindex which = divided((uindex)GRID_THREAD, v.per_draw);
    const u64 block = (uindex)GRID_THREAD - which * (uindex)v.per_draw.size;
    GLOBAL const u64 *state = (GLOBAL const u64 *)ADDRESS(states) + 2 * (i64)which;
    const u64 key = v.has_state ? v.state[0] : state[0],
              number = v.has_state ? v.state[1] : state[1];
    const philox_block x = philox(key, number, block);
    pack y;
    UNROLL for (int j = 0; j < PER_BLOCK; j++) {
        y.at[j] = PASTE(ELEMENT_, T);
    }
    const i64 first = (i64)block * PER_BLOCK, left = v.length - first;
    GLOBAL STORED(T) *to = (GLOBAL STORED(T) *)ADDRESS(out) + (which * v.length + first);
    if (left >= PER_BLOCK && (u64)to % sizeof y == 0) {
        *(GLOBAL pack *)to = y;
        return;
    }
    UNROLL for (int j = 0; j < PER_BLOCK; j++) {
        if (j < left)
            to[j] = y.at[j];
    }
}
