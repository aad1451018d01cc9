/* ATTENTION, with no scores in memory. A group owns SIDE rows of a result, and meets the other side
 * a tile at a time. Its rows are queries, or keys in the pass that MAKES_KEY_GRADS. It sums PIECES
 * tiles of their columns; wider results take several groups, which each make the scores again.
 * Backward is two passes, so that no two groups add to one element. */
#include "attention_head.cl"

#define BY_KEYS (PASS == MAKES_KEY_GRADS)

/* A thread's view of its group's work. */
typedef struct {
    head h;
    GLOBAL number *centers; /* each query's mean of its weights' gradients, under those weights */
    LOCAL strip *a, *b, *weights;
    int thread;
    i64 row, column; /* the first of the group's */
    i64 other;       /* the first row of the other side's tile */
} work;

#define WORK const attention_job *job, const work *w
#define OWN_COUNT (BY_KEYS ? job->keys : job->queries)
#define OTHER_COUNT (BY_KEYS ? job->queries : w->h.keys)
#define OWN_ROW(i) (w->row + w->thread / SQUARE * SPAN + (i))
#define OTHER_ROW(j) (w->other + w->thread % SQUARE * SPAN + (j))
#define OWN_COLUMN(piece, j) (w->column + (piece)*SIDE + w->thread % SQUARE * SPAN + (j))
#define QUERY_AT(i, j) (BY_KEYS ? OTHER_ROW(j) : OWN_ROW(i))
#define KEY_AT(i, j) (BY_KEYS ? OWN_ROW(i) : OTHER_ROW(j))
#define REAL_QUERY_AT(i, j) LESSER(QUERY_AT(i, j), job->queries - 1)

/* Products */

/* This thread's strip of the panel that has a depth for each column from `column` on. Rows past the
 * last repeat it. */
INLINE void fetch_rows(WORK, strip *s, int operand, bool own, i64 column, i64 columns) {
    int thread = w->thread;
    i64 row = (own ? w->row : w->other) + DOWN * SPAN, last = (own ? OWN_COUNT : OTHER_COUNT) - 1;
    column += ALONG;
    EACH(i, SPAN) {
        s->at[i] =
            column < columns ? value_of(job, &w->h, operand, LESSER(row + i, last), column) : 0;
    }
}

/* Likewise with a depth for each of the other side's rows, from `first` on in its tile. */
INLINE void fetch_columns(WORK, strip *s, int operand, int first, int piece, i64 columns) {
    i64 row = w->other + first + w->thread / SQUARE;
    EACH(j, SPAN) {
        i64 column = OWN_COLUMN(piece, j);
        s->at[j] =
            row < OTHER_COUNT && column < columns ? value_of(job, &w->h, operand, row, column) : 0;
    }
}

/* The products of the group's rows of one operand with the other side's rows of another. */
INLINE void multiply_rows(WORK, block *sums, int of_queries, int of_keys, i64 size) {
    int thread = w->thread;
    int own = BY_KEYS ? of_keys : of_queries, theirs = BY_KEYS ? of_queries : of_keys;
    strip x, y;
    i64 k = 0;
    clear(sums);
    fetch_rows(job, w, &x, own, true, k, size);
    fetch_rows(job, w, &y, theirs, false, k, size);
    do {
        w->a[STRIP_SLOT(true)] = x;
        w->b[STRIP_SLOT(true)] = y;
        BARRIER();
        k += SQUARE;
        fetch_rows(job, w, &x, own, true, k, size);
        fetch_rows(job, w, &y, theirs, false, k, size);
        add_product(thread, sums, w->a, w->b);
        BARRIER();
    } while (k < size);
}

INLINE void share_weights(const work *w, const block *weights) {
    int thread = w->thread;
    EACH(j, SPAN) {
        strip column;
        EACH(i, SPAN) {
            column.at[i] = weights->rows[i].at[j];
        }
        w->weights[(ALONG * SPAN + j) * PANEL_STEP + DOWN] = column;
    }
}

/* Adds to each row of `sums` the other side's rows of the operand, under its row of `weights`. */
INLINE void add_weighted(WORK, block *sums, const block *weights, int operand, i64 size) {
    int thread = w->thread;
    share_weights(w, weights);
    EACH(piece, PIECES) {
        strip y;
        fetch_columns(job, w, &y, operand, 0, piece, size);
        ROLLED for (int k = 0; k < SIDE; k += SQUARE) {
            w->b[STRIP_SLOT(false)] = y;
            BARRIER();
            fetch_columns(job, w, &y, operand, k + SQUARE, piece, k + SQUARE < SIDE ? size : 0);
            add_product(thread, sums + piece, w->weights + k * PANEL_STEP, w->b);
            BARRIER();
        }
    }
}

INLINE void clear_pieces(block *sums) {
    EACH(piece, PIECES) {
        clear(sums + piece);
    }
}

INLINE void store_rows(WORK, int operand, const block *sums, i64 size) {
    EACH(piece, PIECES) EACH_OF_BLOCK(i, j) {
        if (OWN_ROW(i) < OWN_COUNT && OWN_COLUMN(piece, j) < size)
            store_number(element(job, &w->h, operand, OWN_ROW(i), OWN_COLUMN(piece, j)), DTYPE,
                         sums[piece].rows[i].at[j]);
    }
}

/* Scores */

INLINE void scale_and_mask(WORK, block *scores) {
    bool all_past = BY_KEYS ? w->other > w->row : w->other + SIDE <= w->row + w->h.place;
    bool is_plain = !HAS_MASK && w->other + SIDE <= OTHER_COUNT && (!CAUSAL || all_past);
    EACH_OF_BLOCK(i, j) {
        scores->rows[i].at[j] *= NUMBER_OF_BITS(job->scale);
    }
    if (is_plain)
        return;
    EACH_OF_BLOCK(i, j) {
        number *score = &scores->rows[i].at[j];
        *score = masked(job, &w->h, *score, QUERY_AT(i, j), KEY_AT(i, j));
    }
}

/* What dropout multiplies a weight by. */
INLINE number dropout_factor(const attention_job *job, const head *h, i64 query, i64 key) {
    if (!DROPS)
        return 1;
    u32 x = LOAD(u32, element(job, h, DRAWS, query, 0)) + (u32)key * (u32)job->key_step;
    EACH(i, HASH_ROUNDS) {
        x = (x ^ x >> (u32)job->rounds[i][0]) * (u32)job->rounds[i][1];
    }
    return x >= (u32)job->threshold ? NUMBER_OF_BITS(job->gain) : 0;
}

/* Moves on to the next tile, if the group's rows may see one. */
INLINE bool next_tile(const attention_job *job, work *w) {
    w->other += SIDE;
    return w->other < OTHER_COUNT && (!CAUSAL || BY_KEYS || w->other < w->h.place + w->row + SIDE);
}

/* Forward */

/* The softmax of a thread's queries so far. The totals are of its own columns of the scores. */
typedef struct {
    strip largest, totals;
    block mixed[PIECES];
} softmax;

INLINE void begin_softmax(softmax *s) {
    clear_pieces(s->mixed);
    EACH(i, SPAN) {
        s->largest.at[i] = LOWEST;
        s->totals.at[i] = 0;
    }
}

INLINE void find_largest(const softmax *s, const block *scores, strip *largest) {
    *largest = s->largest;
    EACH_OF_BLOCK(i, j) {
        largest->at[i] = fmax(largest->at[i], scores->rows[i].at[j]);
    }
}

/* Turns the scores into powers, and measures the earlier tiles' sums by the new largest score. */
INLINE void take_powers(WORK, softmax *s, block *scores, const strip *largest) {
    EACH(i, SPAN) {
        number factor = decay(s->largest.at[i] - largest->at[i]);
        s->totals.at[i] *= factor;
        EACH(j, SPAN) {
            number power = decay(scores->rows[i].at[j] - largest->at[i]);
            s->totals.at[i] += power;
            scores->rows[i].at[j] =
                power * dropout_factor(job, &w->h, REAL_QUERY_AT(i, j), KEY_AT(i, j));
            EACH(piece, PIECES) {
                s->mixed[piece].rows[i].at[j] *= factor;
            }
        }
    }
    s->largest = *largest;
}

/* Whether this thread writes what there is one of for its query `i`. */
#define SPEAKS_FOR(i) (w->thread % SQUARE == 0 && w->column == 0 && OWN_ROW(i) < job->queries)

INLINE void end_softmax(WORK, softmax *s) {
    EACH(i, SPAN) {
        number share = s->totals.at[i] == 0 ? 0 : 1 / s->totals.at[i];
        EACH(piece, PIECES) EACH(j, SPAN) {
            s->mixed[piece].rows[i].at[j] *= share;
        }
        if (SPEAKS_FOR(i)) {
            SUMMARY_OF(&w->h, 0, OWN_ROW(i)) = s->largest.at[i];
            SUMMARY_OF(&w->h, 1, OWN_ROW(i)) = share;
        }
    }
    store_rows(job, w, MIXED, s->mixed, job->value_size);
}

INLINE void forward(const attention_job *job, work *w) {
    softmax s;
    block scores;
    strip largest;
    begin_softmax(&s);
    do {
        multiply_rows(job, w, &scores, QUERY, KEY, job->key_size);
        scale_and_mask(job, w, &scores);
        find_largest(&s, &scores, &largest);
        max_over_row(w->thread, &largest, w->a);
        take_powers(job, w, &s, &scores, &largest);
        add_weighted(job, w, s.mixed, &scores, VALUES_OF_KEYS, job->value_size);
    } while (next_tile(job, w));
    sum_over_row(w->thread, &s.totals, w->a);
    end_softmax(job, w, &s);
}

/* Backward */

INLINE void begin_centers(WORK, strip *centers) {
    EACH(i, SPAN) {
        i64 query = LESSER(OWN_ROW(i), job->queries - 1);
        centers->at[i] = 0;
        for (i64 k = w->thread % SQUARE; k < job->value_size; k += SQUARE)
            centers->at[i] = fma(value_of(job, &w->h, MIXED_GRAD, query, k),
                                 value_of(job, &w->h, MIXED, query, k), centers->at[i]);
    }
}

/* Leaves them for the pass by keys. */
INLINE void store_centers(WORK, const strip *centers) {
    EACH(i, SPAN) {
        if (SPEAKS_FOR(i))
            w->centers[OWN_ROW(i)] = centers->at[i];
    }
}

/* Turns the scores into weights, and the weights' gradients into those of the unscaled products. */
INLINE void take_slopes(WORK, block *scores, block *slopes, const strip *centers) {
    EACH_OF_BLOCK(i, j) {
        i64 query = REAL_QUERY_AT(i, j);
        number center = BY_KEYS ? w->centers[query] : centers->at[i];
        number kept = dropout_factor(job, &w->h, query, KEY_AT(i, j));
        number *score = &scores->rows[i].at[j], *slope = &slopes->rows[i].at[j];
        number weight = decay(*score - SUMMARY_OF(&w->h, 0, query)) * SUMMARY_OF(&w->h, 1, query);
        *slope = (*slope * kept - center) * NUMBER_OF_BITS(job->scale) * weight;
        *score = weight * kept;
    }
}

INLINE void backward(const attention_job *job, work *w) {
    block grads[PIECES], value_grads[PIECES], scores, slopes;
    strip centers;
    clear_pieces(grads);
    if (BY_KEYS) {
        clear_pieces(value_grads);
    } else {
        begin_centers(job, w, &centers);
        sum_over_row(w->thread, &centers, w->weights);
        store_centers(job, w, &centers);
    }
    do {
        multiply_rows(job, w, &scores, QUERY, KEY, job->key_size);
        scale_and_mask(job, w, &scores);
        multiply_rows(job, w, &slopes, MIXED_GRAD, VALUES_OF_KEYS, job->value_size);
        take_slopes(job, w, &scores, &slopes, &centers);
        add_weighted(job, w, grads, &slopes, BY_KEYS ? QUERY : KEY, job->key_size);
        if (BY_KEYS)
            add_weighted(job, w, value_grads, &scores, MIXED_GRAD, job->value_size);
    } while (next_tile(job, w));
    store_rows(job, w, BY_KEYS ? KEY_GRAD : QUERY_GRAD, grads, job->key_size);
    if (BY_KEYS)
        store_rows(job, w, VALUE_GRAD, value_grads, job->value_size);
}

BOUNDED_KERNEL(GROUP_SIZE, 2) attention(ATTENTION_PARAMETERS) {
    AWAIT_EARLIER_KERNELS();
    const attention_job *job = &given;
    SHARED strip a[PANEL_ROOM], b[PANEL_ROOM], weights[SPAN * PANEL_ROOM];
    u32 index = GROUP_X % (u32)job->heads, turn = GROUP_X / (u32)job->heads;
    /* The groups that a causal mask leaves the most work start first. */
    i64 row = (i64)(BY_KEYS ? turn : GROUPS_X / (u32)job->heads - 1 - turn) * SIDE;
    work w = {FIRST_HEAD,
              (GLOBAL number *)ADDRESS(centers) + index * job->queries,
              SHARING(strip, a),
              SHARING(strip, b),
              SHARING(strip, weights),
              THREAD,
              row,
              (i64)GROUP_Y * PIECES * SIDE,
              CAUSAL && BY_KEYS ? row : 0};
    move_to_head(job, &w.h, index);
    if (PASS == MAKES_MIXED)
        forward(job, &w);
    else
        backward(job, &w);
}
