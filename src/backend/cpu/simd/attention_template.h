/* Attention for a floating-point T, in the names of math.h.
 *
 * A block of queries meets the keys one tile at a time, and the softmax is brought up to date after
 * each. Everything that belongs to the block is held in panels, with a column for each query. So
 * the softmax never works across lanes, and the products read keys and values where they lie. */
#ifndef TN_BACKEND_CPU_SIMD_ATTENTION_TEMPLATE_H
#define TN_BACKEND_CPU_SIMD_ATTENTION_TEMPLATE_H

#include "backend/cpu/attention.h"

enum {
    SIZE = sizeof(T),
    W = LANES(T),
    QUERIES = TN_QUERY_BLOCK_BYTES / SIZE, /* in a block, and between the rows of a panel */
    STEP = QUERIES / W,                    /* the same in vectors */
    DIAGONAL_KEYS = QUERIES / 2            /* in a tile that the causal mask cuts */
};

/* The parts of a thread's work space. */
typedef struct {
    /* Panels. `mixed` is the result, and `totals` has the sums of powers or their reciprocals. */
    T *queries, *scores, *mask, *mixed, *largest, *totals;
    /* For backward: more panels, the block's queries and seeds as rows, and the sums of all blocks
     */
    T *seeds, *slopes, *query_grads, *centers;
    T *query_rows, *seed_rows, *key_grads, *value_grads;
    T *row; /* the scores of one query, where they go one at a time */
    T *gemm;
} space;

/* A block of queries. Its panels are `width` wide, which is whole vectors. */
typedef struct {
    const tn_head *head;
    space s;
    int64_t start, count, width;
    u32 draws[QUERIES];
} block;

/* Some keys. The block's queries before `first`, which starts a vector, see none of them. */
typedef struct {
    int64_t start, count, first;
} tile;

INLINE int64_t padded(int64_t count) {
    return (count + 15) & -16;
}

INLINE bool is_thin(const tn_head *head) {
    return head->operands[TN_ATTENTION_PLACE].data && head->queries <= TN_FEW_QUERIES;
}

/* Shares out the space from `start`, and returns where it ends. */
INLINE uintptr_t lay_out(space *s, const tn_head *head, bool backward, uintptr_t start) {
    int64_t e = head->key_size, v = head->value_size;
#define TAKE(part, count) s->part = (T *)start, start += (uintptr_t)(count)*SIZE
    TAKE(largest, QUERIES), TAKE(totals, QUERIES), TAKE(centers, QUERIES);
    TAKE(queries, e * QUERIES), TAKE(mixed, v * QUERIES), TAKE(scores, TN_TILE_KEYS * QUERIES);
    if (backward) {
        TAKE(slopes, TN_TILE_KEYS * QUERIES);
        TAKE(seeds, v * QUERIES), TAKE(query_grads, e * QUERIES);
        TAKE(query_rows, QUERIES * padded(e)), TAKE(seed_rows, QUERIES * padded(v));
        TAKE(key_grads, head->keys * padded(e)), TAKE(value_grads, head->keys * padded(v));
    }
    if (is_thin(head))
        TAKE(row, padded(head->keys));
    TAKE(mask, TN_TILE_KEYS * QUERIES), TAKE(gemm, TN_GEMM_SPACE / SIZE);
#undef TAKE
    return start;
}

static int64_t space_bytes(const tn_head *head, bool backward) {
    return (int64_t)lay_out(&(space){0}, head, backward, 0);
}

/* Matrices */

INLINE tn_matrix rows_at(T *data, int64_t step) {
    return (tn_matrix){(char *)data, step, 1};
}

INLINE tn_matrix panel_from(T *panel, int64_t query) {
    return rows_at(panel + query, QUERIES);
}

INLINE tn_matrix operand_from(const block *b, int operand, int64_t row) {
    return tn_matrix_from(b->head->operands[operand], row, 0, SIZE);
}

/* Fills a panel of `rows` from a matrix with a row for each query, and its spare lanes with 0. */
static void fill_panel(const block *b, T *panel, tn_matrix from, int64_t rows) {
    for (int64_t i = 0; b->count < b->width && i < rows; i++)
        OP(store)(panel + i * QUERIES + b->width - W, SPLAT(0));
    tn_move_matrix(panel_from(panel, 0), tn_transposed(from), rows, b->count, SIZE);
}

static void store_panel(const block *b, int operand, T *panel, int64_t rows) {
    tn_move_matrix(operand_from(b, operand, b->start), tn_transposed(panel_from(panel, 0)),
                   b->count, rows, SIZE);
}

/* Multiplies a vector's worth of a panel's columns. */
INLINE void scale_columns(T *panel, int64_t rows, V factor) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < rows; i++)
        ((V *)panel)[i * STEP] *= factor;
}

static void scale_panel(const block *b, T *panel, int64_t rows) {
    for (int64_t i = 0; i < b->width; i += W)
        scale_columns(panel + i, rows, SPLAT(b->head->scale));
}

INLINE void multiply(const block *b, tn_gemm gemm) {
    TN_SIMD(OP(tn_gemm)).multiply(&gemm, b->s.gemm);
}

/* The tile's part of `to`: each of its keys or values times each column of a panel. */
static void multiply_across(const block *b, tile t, T *to, int operand, T *panel, int64_t size) {
    multiply(b, (tn_gemm){t.count, b->width - t.first, size, .a = operand_from(b, operand, t.start),
                          .b = panel_from(panel, t.first), .c = panel_from(to, t.first)});
}

/* Adds to each column of a panel the tile's keys or values, weighted by that column of `weights`.
 */
static void add_to_panel(const block *b, tile t, T *panel, int operand, T *weights, int64_t size) {
    multiply(b, (tn_gemm){size, b->width - t.first, t.count,
                          .a = tn_transposed(operand_from(b, operand, t.start)),
                          .b = panel_from(weights, t.first), .c = panel_from(panel, t.first),
                          .accumulate = true});
}

/* Adds to each key's row of `sums` the queries' `rows`, weighted by its row of `weights`. */
static void add_to_rows(const block *b, tile t, T *sums, T *rows, T *weights, int64_t size) {
    int64_t step = padded(size);
    multiply(b,
             (tn_gemm){t.count, (size + W - 1) & -W, b->count - t.first,
                       .a = panel_from(weights, t.first), .b = rows_at(rows + t.first * step, step),
                       .c = rows_at(sums + t.start * step, step), .accumulate = true});
}

/* Scores */

/* The last key that the block's first query sees under the causal rule. */
INLINE int64_t place_of(const block *b) {
    return b->head->place + b->start;
}

/* The tile that starts at `key`. It is empty once the block sees no more keys. */
INLINE tile tile_at(const block *b, int64_t key) {
    int64_t keys = b->head->keys, place = place_of(b);
    if (b->head->causal && key >= place)
        return (tile){key, tn_least(tn_least(keys, place + b->count) - key, DIAGONAL_KEYS),
                      key - place};
    return (tile){
        key, tn_least((b->head->causal ? tn_least(keys, place) : keys) - key, TN_TILE_KEYS), 0};
}

/* What the mask adds to a vector of scores, given its place in the panel. */
INLINE V mask_at(const block *b, int64_t at) {
    if (!b->head->bool_mask)
        return OP(load)(b->s.mask + at);
    return IF((MASK)load_mask((char *)b->s.mask + at, W, SIZE), SPLAT(0), SPLAT(-INFINITY));
}

INLINE MASK lanes_below(int64_t count) {
    static const T numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return OP(load)(numbers) < SPLAT(count);
}

/* Copies the tile's mask into its panel. Returns whether any query sees any key. */
static bool fetch_mask(const block *b, tile t) {
    int64_t size = b->head->bool_mask ? 1 : SIZE;
    tn_matrix from = tn_matrix_from(b->head->operands[TN_ATTENTION_MASK], b->start, t.start, size);
    memset(b->s.mask, 0, b->count < b->width ? (size_t)(t.count * QUERIES * size) : 0);
    tn_move_matrix(panel_from(b->s.mask, 0), tn_transposed(from), t.count, b->count, size);
    for (int64_t i = t.first; i < b->width; i += W)
        for (int64_t j = 0; j < t.count; j++)
            if (ANY_LANE((mask_at(b, j * QUERIES + i) != SPLAT(-INFINITY)) &
                         lanes_below(b->count - i)))
                return true;
    return false;
}

static void apply_mask(const block *b, tile t) {
    for (int64_t j = 0; j < t.count; j++)
        for (int64_t at = j * QUERIES + t.first; at < j * QUERIES + b->width; at += W) {
            V *score = (V *)(b->s.scores + at), added = mask_at(b, at);
            *score = b->head->bool_mask ? IF(added < 0, added, *score) : *score + added;
        }
}

/* Key j of a tile on the diagonal is hidden from the j queries that follow `first`. */
static void hide_future(const block *b, tile t) {
    for (int64_t i = 0; i < t.count; i += W) {
        V *scores = (V *)(b->s.scores + t.first + i);
        for (int64_t j = i + 1; j < t.count; j++)
            scores[j * STEP] = IF(lanes_below(j - i), SPLAT(-INFINITY), scores[j * STEP]);
    }
}

/* Returns false, and makes none, if the mask hides the whole tile. */
static bool make_scores(const block *b, tile t) {
    bool masked = b->head->operands[TN_ATTENTION_MASK].data;
    if (masked && !fetch_mask(b, t))
        return false;
    multiply_across(b, t, b->s.scores, TN_KEY, b->s.queries, b->head->key_size);
    if (masked)
        apply_mask(b, t);
    if (b->head->causal && t.start >= place_of(b))
        hide_future(b, t);
    return true;
}

/* exp(x) for x <= 0. It drops to 0 before it could be subnormal, which would slow the products. */
INLINE V decay(V x) {
    V floor = SPLAT(BY_WIDTH(-80, -690));
    return IF(x < floor, SPLAT(0), OP(exp_of_bounded)(OP(at_least)(x, floor)));
}

/* What dropout multiplies the weights by, for one key and the vector of queries from `i`. */
INLINE V dropout_factors(const block *b, int64_t key, int64_t i, u32 threshold, V gain) {
    u32 x __attribute__((vector_size(W * sizeof(u32))));
    memcpy(&x, b->draws + i, sizeof x);
    x += (u32)key * TN_KEY_STEP;
#define HASH_ROUND(shift, factor) x = (x ^ x >> (shift)) * (factor);
    TN_HASH_ROUNDS(HASH_ROUND)
#undef HASH_ROUND
    return (V)(__builtin_convertvector(x >= threshold, MASK) & (MASK)gain);
}

static void drop(const block *b, tile t, T *panel) {
    u32 threshold = tn_dropout_threshold(b->head->dropout_p);
    V gain = SPLAT(tn_dropout_gain(b->head->dropout_p));
    for (int64_t i = t.first; b->head->dropout_p > 0 && i < b->width; i += W)
        for (int64_t j = 0; j < t.count; j++)
            ((V *)(panel + i))[j * STEP] *= dropout_factors(b, t.start + j, i, threshold, gain);
}

static void begin_block(block *b, int64_t start) {
    b->start = start;
    b->count = tn_least(b->head->queries - start, QUERIES);
    b->width = (b->count + W - 1) & -W;
    fill_panel(b, b->s.queries, operand_from(b, TN_QUERY, start), b->head->key_size);
    scale_panel(b, b->s.queries, b->head->key_size);
    tn_matrix draws = b->head->operands[TN_ATTENTION_DRAWS];
    for (int64_t i = 0; draws.data && i < b->count; i++)
        b->draws[i] = ((const u32 *)draws.data)[(start + i) * draws.row_stride];
}

INLINE tn_matrix summary_of(const block *b) {
    return tn_matrix_from(b->head->operands[TN_SUMMARY], 0, b->start, SIZE);
}

/* Forward */

/* A NaN need not win, since its own power spreads it. */
INLINE V largest_of(const V *scores, int64_t count, V so_far) {
    V even = so_far, odd = scores[(count - 1) * STEP];
    for (int64_t j = 0; j + 1 < count; j += 2) {
        even = OP(at_least)(even, scores[j * STEP]);
        odd = OP(at_least)(odd, scores[(j + 1) * STEP]);
    }
    return OP(at_least)(even, odd);
}

/* Turns the scores into powers, and measures the earlier tiles' sums by the new largest score. */
static void take_powers(const block *b, tile t) {
    for (int64_t i = t.first; i < b->width; i += W) {
        V *scores = (V *)(b->s.scores + i), before = OP(load)(b->s.largest + i);
        V largest = largest_of(scores, t.count, before), total = SPLAT(0);
#pragma GCC unroll 4
        for (int64_t j = 0; j < t.count; j++)
            total += scores[j * STEP] = decay(scores[j * STEP] - largest);
        V factor = decay(before - largest);
        OP(store)(b->s.largest + i, largest);
        OP(store)(b->s.totals + i, FMA(OP(load)(b->s.totals + i), factor, total));
        if (t.start > 0 && ANY_LANE(largest != before))
            scale_columns(b->s.mixed + i, b->head->value_size, factor);
    }
}

static void mask_row(const block *b, int64_t query, int64_t keys) {
    tn_matrix mask = b->head->operands[TN_ATTENTION_MASK];
    for (int64_t j = 0; mask.data && j < keys; j++) {
        int64_t at = query * mask.row_stride + j * mask.column_stride;
        if (!b->head->bool_mask)
            b->s.row[j] += ((const T *)mask.data)[at];
        else if (!mask.data[at])
            b->s.row[j] = -INFINITY;
    }
}

/* Turns a row of scores into powers, and sets its summary. */
static void take_row_powers(T *row, int64_t keys, T summary[2]) {
    for (int64_t j = keys; j < padded(keys); j++)
        row[j] = -INFINITY;
    V most = SPLAT(-BY_WIDTH(FLT_MAX, DBL_MAX)), sums = SPLAT(0);
    for (int64_t j = 0; j < keys; j += W)
        most = OP(at_least)(most, OP(load)(row + j));
    T largest = most[0], total = 0;
    for (int lane = 1; lane < W; lane++)
        largest = most[lane] > largest ? most[lane] : largest;
    for (int64_t j = 0; j < keys; j += W)
        sums += *(V *)(row + j) = decay(OP(load)(row + j) - largest);
    for (int lane = 0; lane < W; lane++)
        total += sums[lane];
    summary[0] = largest;
    summary[1] = total == 0 ? 0 : 1 / total;
}

static void forward_one(const block *b, int64_t query) {
    const tn_head *head = b->head;
    int64_t keys = tn_least(head->keys, head->place + query + 1);
    int64_t e = head->key_size, v = head->value_size;
    tn_matrix scaled = rows_at(b->s.queries, e), row = rows_at(b->s.row, keys),
              mixed = rows_at(b->s.mixed, v);
    tn_move_matrix(scaled, operand_from(b, TN_QUERY, query), 1, e, SIZE);
    for (int64_t i = 0; i < e; i += W)
        *(V *)(b->s.queries + i) *= SPLAT(head->scale);
    multiply(b, (tn_gemm){1, keys, e, .a = scaled, .b = tn_transposed(head->operands[TN_KEY]),
                          .c = row});
    mask_row(b, query, keys);
    T summary[2];
    take_row_powers(b->s.row, keys, summary);
    multiply(b, (tn_gemm){1, v, keys, .a = row, .b = head->operands[TN_VALUE], .c = mixed});
    for (int64_t i = 0; i < v; i += W)
        *(V *)(b->s.mixed + i) *= summary[1];
    tn_move_matrix(operand_from(b, TN_MIXED, query), mixed, 1, v, SIZE);
    tn_move_matrix(tn_matrix_from(head->operands[TN_SUMMARY], 0, query, SIZE), rows_at(summary, 1),
                   2, 1, SIZE);
}

static void forward(const tn_head *head, int64_t query_block, void *memory) {
    block room = {.head = head}, *b = &room;
    lay_out(&b->s, head, false, (uintptr_t)memory);
    if (is_thin(head)) {
        for (int64_t query = 0; query < head->queries; query++)
            forward_one(b, query);
        return;
    }
    begin_block(b, query_block * QUERIES);
    memset(b->s.mixed, 0, (size_t)(head->value_size * QUERIES * SIZE));
    for (int64_t i = 0; i < b->width; i += W) {
        /* It is finite, so that a hidden score less this is -inf and never NaN. */
        OP(store)(b->s.largest + i, SPLAT(-BY_WIDTH(FLT_MAX, DBL_MAX)));
        OP(store)(b->s.totals + i, SPLAT(0));
    }
    for (tile t = tile_at(b, 0); t.count > 0; t = tile_at(b, t.start + t.count))
        if (make_scores(b, t)) {
            take_powers(b, t);
            drop(b, t, b->s.scores);
            add_to_panel(b, t, b->s.mixed, TN_VALUE, b->s.scores, head->value_size);
        }
    for (int64_t i = 0; i < b->width; i += W) {
        V *total = (V *)(b->s.totals + i);
        *total = IF(*total == 0, SPLAT(0), 1 / *total);
        scale_columns(b->s.mixed + i, head->value_size, *total);
    }
    store_panel(b, TN_MIXED, b->s.mixed, head->value_size);
    tn_move_matrix(summary_of(b), panel_from(b->s.largest, 0), 2, b->count, SIZE);
}

/* Backward */

static void fill_rows(const block *b, T *rows, int operand, int64_t size) {
    memset(rows, 0, size % W ? (size_t)(b->count * padded(size) * SIZE) : 0);
    tn_move_matrix(rows_at(rows, padded(size)), operand_from(b, operand, b->start), b->count, size,
                   SIZE);
}

/* A query's center is the mean of its weights' gradients, under those weights. */
static void find_centers(const block *b) {
    for (int64_t i = 0; i < b->width; i += W) {
        const V *seeds = (V *)(b->s.seeds + i), *mixed = (V *)(b->s.mixed + i);
        V center = SPLAT(0);
        for (int64_t j = 0; j < b->head->value_size; j++)
            center = FMA(seeds[j * STEP], mixed[j * STEP], center);
        OP(store)(b->s.centers + i, center);
    }
}

/* Turns the scores into weights, and the weights' gradients into those of the unscaled products. */
static void take_slopes(const block *b, tile t) {
    V scale = SPLAT(b->head->scale);
    for (int64_t i = t.first; i < b->width; i += W) {
        V *scores = (V *)(b->s.scores + i), *slopes = (V *)(b->s.slopes + i);
        V largest = OP(load)(b->s.largest + i), share = OP(load)(b->s.totals + i);
        V center = OP(load)(b->s.centers + i);
#pragma GCC unroll 4
        for (int64_t j = 0; j < t.count; j++) {
            V weight = scores[j * STEP] = decay(scores[j * STEP] - largest) * share;
            slopes[j * STEP] = (slopes[j * STEP] - center) * scale * weight;
        }
    }
}

static void backward_block(const block *b) {
    const space *s = &b->s;
    int64_t e = b->head->key_size, v = b->head->value_size;
    fill_rows(b, s->query_rows, TN_QUERY, e);
    fill_rows(b, s->seed_rows, TN_MIXED_GRAD, v);
    fill_panel(b, s->seeds, rows_at(s->seed_rows, padded(v)), v);
    fill_panel(b, s->mixed, operand_from(b, TN_MIXED, b->start), v);
    fill_panel(b, s->largest, tn_transposed(summary_of(b)), 2);
    find_centers(b);
    memset(s->query_grads, 0, (size_t)(e * QUERIES * SIZE));
    for (tile t = tile_at(b, 0); t.count > 0; t = tile_at(b, t.start + t.count))
        if (make_scores(b, t)) {
            multiply_across(b, t, s->slopes, TN_VALUE, s->seeds, v);
            drop(b, t, s->slopes);
            take_slopes(b, t);
            drop(b, t, s->scores);
            add_to_rows(b, t, s->value_grads, s->seed_rows, s->scores, v);
            add_to_rows(b, t, s->key_grads, s->query_rows, s->slopes, e);
            add_to_panel(b, t, s->query_grads, TN_KEY, s->slopes, e);
        }
    store_panel(b, TN_QUERY_GRAD, s->query_grads, e);
}

static void backward(const tn_head *head, void *memory) {
    block room = {.head = head}, *b = &room;
    int64_t e = head->key_size, v = head->value_size;
    lay_out(&b->s, head, true, (uintptr_t)memory);
    memset(b->s.key_grads, 0, (size_t)(head->keys * padded(e) * SIZE));
    memset(b->s.value_grads, 0, (size_t)(head->keys * padded(v) * SIZE));
    for (int64_t start = 0; start < head->queries; start += QUERIES) {
        begin_block(b, start);
        backward_block(b);
    }
    tn_move_matrix(head->operands[TN_KEY_GRAD], rows_at(b->s.key_grads, padded(e)), head->keys, e,
                   SIZE);
    tn_move_matrix(head->operands[TN_VALUE_GRAD], rows_at(b->s.value_grads, padded(v)), head->keys,
                   v, SIZE);
}

const tn_attention_kernels TN_SIMD(OP(tn_attention)) = {space_bytes, forward, backward};

#endif
