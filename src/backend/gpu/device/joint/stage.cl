/* What the stages of a joint kernel share: see compile/gpu/joint.h.
 *
 * A stage is a function of PARAMETERS: its `thread`, the block's `rows`, whether it is `allowed` to
 * write lasting state, and a<k> for each operand k. That has the dtype TYPE_<k>. If PLACE_<k> is
 * FAR it is an address, and if NEAR, an offset into the thread group's shared memory, its room. */
#include "fault.cl"

#if CUDA
extern __shared__ ALIGNED(16) char room[];
#define DECLARE_ROOM(bytes)
#define ROOM_PARAMETER
#define ROOM_ARGUMENT
#else
/* GROUP_Y is 0. It keeps the array's own address out of the stages, where PoCL would lose it. */
#define DECLARE_ROOM(bytes)               \
    LOCAL char memory[bytes] ALIGNED(16); \
    LOCAL char *const room = memory + 16 * GROUP_Y
#define ROOM_PARAMETER LOCAL char *room,
#define ROOM_ARGUMENT room,
#endif

#define PRAGMA(text) _Pragma(#text)
#if ON_CPU && !CUDA
#define UNROLL_BY(count) ROLLED
#else
#define UNROLL_BY(count) PRAGMA(unroll(count))
#endif

#define NEAR_SPACE LOCAL
#define FAR_SPACE GLOBAL
#define NEAR_ADDRESS(a) (room + (a))
#define FAR_ADDRESS(a) (a)
#define TYPE_OF(k) PASTE(TYPE_, k)
#define SPACE_OF(k) PASTE(PASTE(PLACE_, k), _SPACE)
#define ELEMENTS(k) \
    ((SPACE_OF(k) STORED(TYPE_OF(k)) *)PASTE(PASTE(PLACE_, k), _ADDRESS)(PASTE(a, k)))

/* These move `count` elements of operand k, from its element `first` on and `stride` apart, to or
 * from `value`, an expression in their number v. Packed ones are adjacent and aligned. */
#define READ(k, count, packed, value, first, stride)                           \
    if (packed) {                                                              \
        typedef PACK(TYPE_OF(k), count) pack;                                  \
        const pack whole = *(SPACE_OF(k) const pack *)(ELEMENTS(k) + (first)); \
        UNROLL for (int v = 0; v < (count); v++) {                             \
            value = WIDEN(TYPE_OF(k), whole.at[v]);                            \
        }                                                                      \
    } else {                                                                   \
        UNROLL for (int v = 0; v < (count); v++) {                             \
            value = WIDEN(TYPE_OF(k), ELEMENTS(k)[(first) + v * (stride)]);    \
        }                                                                      \
    }

#define WRITE(k, count, packed, value, first, stride)                        \
    if (packed) {                                                            \
        typedef PACK(TYPE_OF(k), count) pack;                                \
        pack whole;                                                          \
        UNROLL for (int v = 0; v < (count); v++) {                           \
            whole.at[v] = NARROW(TYPE_OF(k), value);                         \
        }                                                                    \
        *(SPACE_OF(k) pack *)(ELEMENTS(k) + (first)) = whole;                \
    } else {                                                                 \
        UNROLL for (int v = 0; v < (count); v++) {                           \
            ELEMENTS(k)[(first) + v * (stride)] = NARROW(TYPE_OF(k), value); \
        }                                                                    \
    }

/* A side X of a product is X_SIZE long, and cut into X_TILES tiles of X_TILE entries. Those of one
 * tile are X_ADJACENT, or else as far apart as there are tiles. */
#define ENTRY(X, tile, i) (X##_ADJACENT ? (tile)*X##_TILE + (i) : (tile) + (i)*X##_TILES)
#define ENTRY_WITHIN(X, tile, i) LESSER(ENTRY(X, tile, i), X##_SIZE - 1)

/* Reads a tile of the factor X, at STEP places of the summed axis from `depth` on. */
#define FETCH(X, values, tile, depth)                                                             \
    if (X##_ADJACENT) {                                                                           \
        const int start = LESSER((tile)*X##_TILE, X##_SIZE - X##_TILE);                           \
        UNROLL for (int s = 0; s < STEP; s++) {                                                   \
            READ(X##_OPERAND, X##_TILE, true, values[v][s], start + ((depth) + s) * X##_ALONG, 1) \
        }                                                                                         \
    } else {                                                                                      \
        UNROLL for (int i = 0; i < X##_TILE; i++) {                                               \
            READ(X##_OPERAND, STEP, X##_PACKED, values[i][v],                                     \
                 ENTRY_WITHIN(X, tile, i) * X##_ACROSS + (depth)*X##_ALONG, X##_ALONG)            \
        }                                                                                         \
    }
