/* A program with transposed inputs. A group takes a square tile of `length` columns by `height`
 * rows, which have the first axis of the walk. There are `across` by `down` tiles for each place on
 * its other axes. A transposed input is read down the tile, and turned in shared memory. */
#include "program/packs.cl"

#define START(k, p) (corner[k] + (sindex)(top + y + p * BAND) * DOWN_STEP(k))
#define DOWN_STEP(k) (sindex) v->walk[WALK_WORDS(1, 0) + k]
#define BAND (GROUP_SIZE / WIDTH)
#define EACH_STEP

/* The padding, of a word or an element, puts a column's elements in different banks. */
#define READ_TURNED(k)                                                                      \
    SHARED STORED(DTYPE_##k) tile##k[WIDTH][WIDTH + GREATER(4 / SIZE(DTYPE_##k), 1)];       \
    EACH_PACK if (top + x < (uindex)v->height && left + y + p * BAND < (uindex)v->length) { \
        sindex along = (sindex)(left + y + p * BAND) * (sindex)v->steps[k];                 \
        tile##k[y + p * BAND][x] =                                                          \
            ELEMENT(k, corner[k] + (sindex)(top + x) * DOWN_STEP(k) + along);               \
    }                                                                                       \
    BARRIER();                                                                              \
    EACH_PACK x##k[p].at[0] = tile##k[x][y + p * BAND];

BOUNDED_KERNEL(GROUP_SIZE, 1) program(BUFFER(fault), BUFFERS, VALUES(program_values, values)) {
    AWAIT_EARLIER_KERNELS();
    const program_values *v = &values;
    GLOBAL char *const addresses[OPERANDS] = {ADDRESSES};
    const uindex band = divided(GROUP_X, v->across), plane = divided(band, v->down);
    const uindex left = (GROUP_X - band * (uindex)v->across.size) * WIDTH;
    const uindex top = (band - plane * (uindex)v->down.size) * WIDTH;
    const int x = THREAD % WIDTH, y = THREAD / WIDTH;
    sindex corner[OPERANDS];
    walk_to(v->walk + WALK_WORDS(1, OPERANDS), RANK - 1, OPERANDS, plane, corner);
    uindex columns[PACKS];
    bool valid[PACKS];
    EACH_PACK {
        columns[p] = left + x;
        valid[p] = left + x < (uindex)v->length && top + y + p * BAND < (uindex)v->height;
    }
    BODY
}
