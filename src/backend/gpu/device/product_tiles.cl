/* A contraction by tiles. Nests 1 to 3 are the rows, the columns and the batch. While the group
 * multiplies one pair of panels, its loads of the next pair are under way. */
#include "tile.cl"

#include "product.cl"

enum { ROWS = 1, COLUMNS, BATCH };

typedef struct {
    sindex at[SPAN][OPERANDS];
} places;

/* Those past the end repeat the last, and their sums are never stored. */
INLINE void walk_strip(const product_job *job, int nest, i64 first, places *to) {
    EACH(i, SPAN) {
        WALK(nest, LESSER(first + i, (nest == ROWS ? job->rows : job->columns) - 1), to->at[i]);
    }
}

INLINE void fetch(const product_job *job, strip *s, bool is_a, GLOBAL const char *factor,
                  const places *side, i64 k, i64 end) {
    sindex depth[OPERANDS];
    WALK(0, LESSER(k, end), depth);
    EACH(i, SPAN) {
        s->at[i] = k >= end ? ZERO
                   : is_a   ? element_of_a(job, factor, side->at[i], depth)
                            : element_of_b(job, factor, side->at[i], depth);
    }
}

INLINE void finish_block(const product_job *job, GLOBAL char *c, GLOBAL const char *bias, i64 row,
                         i64 column, const block *sums) {
    places rows, columns;
    walk_strip(job, ROWS, row, &rows);
    walk_strip(job, COLUMNS, column, &columns);
    EACH_OF_BLOCK(i, j) {
        if (row + i < job->rows && column + j < job->columns)
            finish(job, c + rows.at[i][PRODUCT] + columns.at[j][PRODUCT],
                   bias + rows.at[i][BIAS] + columns.at[j][BIAS], sums->rows[i].at[j]);
    }
}

GENERIC_KERNEL product_tiles(PRODUCT_PARAMETERS) {
    AWAIT_EARLIER_KERNELS();
    const product_job *job = &given;
    SHARED strip a_panel[PANEL_ROOM], b_panel[PANEL_ROOM];
    int thread = THREAD;
    u32 across = (u32)((job->columns + SIDE - 1) / SIDE),
        down = (u32)((job->rows + SIDE - 1) / SIDE);
    i64 row = (i64)(GROUP_X / across % down) * SIDE, column = (i64)(GROUP_X % across) * SIDE;
    i64 k = GROUP_Y * job->share, end = LESSER(k + job->share, job->depth);
    sindex batch[OPERANDS];
    WALK(BATCH, GROUP_X / across / down, batch);
    GLOBAL const char *a = ADDRESS(a) + batch[FACTOR_A], *b = ADDRESS(b) + batch[FACTOR_B];
    places rows, columns;
    walk_strip(job, ROWS, row + STRIP_NUMBER(A_IS_DEEP) * SPAN, &rows);
    walk_strip(job, COLUMNS, column + STRIP_NUMBER(B_IS_DEEP) * SPAN, &columns);

    block sums;
    strip x, y;
    clear(&sums);
    fetch(job, &x, true, a, &rows, k + STRIP_DEPTH(A_IS_DEEP), end);
    fetch(job, &y, false, b, &columns, k + STRIP_DEPTH(B_IS_DEEP), end);
    do {
        a_panel[STRIP_SLOT(A_IS_DEEP)] = x;
        b_panel[STRIP_SLOT(B_IS_DEEP)] = y;
        BARRIER();
        k += SQUARE;
        fetch(job, &x, true, a, &rows, k + STRIP_DEPTH(A_IS_DEEP), end);
        fetch(job, &y, false, b, &columns, k + STRIP_DEPTH(B_IS_DEEP), end);
        add_product(thread, &sums, SHARING(strip, a_panel), SHARING(strip, b_panel));
        BARRIER();
    } while (k < end);
    finish_block(job, ADDRESS(c) + GROUP_Y * job->share_step + batch[PRODUCT],
                 ADDRESS(bias) + batch[BIAS], row + DOWN * SPAN, column + ALONG * SPAN, &sums);
}
