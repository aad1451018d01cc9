/* The product of two panels in shared memory. The threads form a square, and each sums a block of
 * SPAN x SPAN elements of a tile. A panel is SQUARE deep, and has a strip for each thread. */
#include "number.cl"

#define SIDE (SQUARE * SPAN)
/* The place in the square of the `thread` in scope. */
#define DOWN (thread / SQUARE)
#define ALONG (thread % SQUARE)

typedef struct ALIGNED(LESSER(SPAN * sizeof(number), 16)) {
    number at[SPAN];
} strip;

typedef struct {
    strip rows[SPAN];
} block;

/* The gap keeps a panel's depths in different banks. */
#define PANEL_STEP (SQUARE + 1)
#define PANEL_ROOM (SQUARE * PANEL_STEP)

/* Where a thread's strip of a panel is. Threads next to each other go `deep`, or along the side. */
#define STRIP_DEPTH(deep) ((deep) ? ALONG : DOWN)
#define STRIP_NUMBER(deep) ((deep) ? DOWN : ALONG)
#define STRIP_SLOT(deep) (STRIP_DEPTH(deep) * PANEL_STEP + STRIP_NUMBER(deep))

#define EACH_OF_BLOCK(i, j) EACH(i, SPAN) EACH(j, SPAN)

INLINE void clear(block *sums) {
    EACH_OF_BLOCK(i, j) {
        sums->rows[i].at[j] = ZERO;
    }
}

INLINE void add_product(int thread, block *sums, LOCAL const strip *a, LOCAL const strip *b) {
    EACH(k, SQUARE) {
        strip x = a[k * PANEL_STEP + DOWN], y = b[k * PANEL_STEP + ALONG];
        EACH_OF_BLOCK(i, j) {
            sums->rows[i].at[j] = times_plus(x.at[i], y.at[j], sums->rows[i].at[j]);
        }
    }
}
