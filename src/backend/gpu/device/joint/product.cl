/* A stage that is a matrix product, or without a LEFT factor the sums of columns. Each thread has a
 * tile of the result in registers, and one of PARTS shares of the summed axis. If there are several
 * it writes scratch memory as its TARGET, and a second stage adds the shares up. */

LINKAGE void NAME(PARAMETERS) {
    typedef VALUE(TYPE_OF(RESULT)) number;
    thread &= BLOCK_THREADS - 1;
    ROLLED for (u32 at = thread; at < RIGHT_TILES * LEFT_TILES * PARTS; at += BLOCK_THREADS) {
        const int column = at % RIGHT_TILES, row = at / RIGHT_TILES % LEFT_TILES;
        const int part = PARTS > 1 ? at / (RIGHT_TILES * LEFT_TILES) : 0;
        number sums[LEFT_TILE][RIGHT_TILE], left[LEFT_TILE][STEP], right[RIGHT_TILE][STEP];
        UNROLL for (int i = 0; i < LEFT_TILE; i++) {
            UNROLL for (int j = 0; j < RIGHT_TILE; j++) {
                sums[i][j] = BIAS(ENTRY_WITHIN(LEFT, row, i), ENTRY_WITHIN(RIGHT, column, j));
            }
        }

        const int share = SHARES_ARE_EVEN ? SHARE : LESSER(SHARE, DEPTH - part * SHARE);
        UNROLL_BY(UNROLLED) for (int done = 0; done < share; done += STEP) {
#if HAS_LEFT
            FETCH(LEFT, left, row, part * SHARE + done)
#endif
            FETCH(RIGHT, right, column, part * SHARE + done)
            UNROLL for (int s = 0; s < STEP; s++) {
                UNROLL for (int i = 0; i < LEFT_TILE; i++) {
                    UNROLL for (int j = 0; j < RIGHT_TILE; j++) {
                        sums[i][j] = HAS_LEFT ? fma(left[i][s], right[j][s], sums[i][j])
                                              : sums[i][j] + right[j][s];
                    }
                }
            }
        }

        UNROLL for (int i = 0; i < LEFT_TILE; i++) {
            const int start = part * TARGET_PART + ENTRY(LEFT, row, i) * TARGET_ROW;
            if (ENTRY(LEFT, row, i) >= LEFT_SIZE)
                continue;
            if (TARGET_PACKED && ENTRY(RIGHT, column, 0) < RIGHT_SIZE) {
                WRITE(TARGET, RIGHT_TILE, true, PARTS > 1 ? sums[i][v] : FINISHED(sums[i][v]),
                      start + ENTRY(RIGHT, column, 0), 1)
            }
            UNROLL for (int j = 0; j < RIGHT_TILE; j++) {
                if (!TARGET_PACKED && ENTRY(RIGHT, column, j) < RIGHT_SIZE)
                    ELEMENTS(TARGET)
                [start + ENTRY(RIGHT, column, j) * TARGET_COLUMN] =
                    PARTS > 1 ? sums[i][j] : FINISHED(sums[i][j]);
            }
        }
    }
}

#if PARTS > 1
LINKAGE void PASTE(NAME, _finish)(PARAMETERS) {
    thread &= BLOCK_THREADS - 1;
    for (u32 at = thread; at < LEFT_SIZE * TARGET_ROW; at += BLOCK_THREADS) {
        const int row = at / TARGET_ROW, column = at % TARGET_ROW;
        VALUE(TYPE_OF(RESULT)) total = 0;
        UNROLL for (int part = 0; part < PARTS; part++) {
            total += ELEMENTS(TARGET)[part * TARGET_PART + (column < RIGHT_SIZE ? at : 0)];
        }
        if (column < RIGHT_SIZE)
            ELEMENTS(RESULT)[row * RESULT_ROW + column * RESULT_COLUMN] = FINISHED(total);
    }
}
#endif
