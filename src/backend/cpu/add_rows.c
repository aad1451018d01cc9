/* Chains the rows of values that go to one row of the table, and adds each chain up in f32. */
#include "backend/cpu/add_rows.h"

#include "backend/cpu/cast.h"
#include "backend/cpu/cpu.h"
#include "backend/cpu/lines.h"
#include "backend/cpu/locate.h"
#include "backend/cpu/pointwise.h"
#include "backend/cpu/threads.h"
#include "core/memory.h"

enum { PIECE = 2048, SHORTEST_ROW = 32, NONE = -1 };

typedef struct {
    const tn_tensor *table, *values; /* dense */
    int64_t length, pieces;          /* of a row */
    int64_t *rows;                   /* of the table that get any values */
    int64_t *first;                  /* for each row of the table, its first row of values */
    int64_t *next;                   /* for each row of values, the next that goes where it does */
} chains;

bool tn_suits_half_rows(const tn_lookup *lookup, const tn_tensor *table, const tn_tensor *index,
                        const tn_tensor *values) {
    bool suits = lookup->combine == TN_COMBINE_ADD && lookup->index_count == 1 &&
                 lookup->indexed[0].table == table->rank && index->count > 0 && table->count > 0 &&
                 lookup->rank == index->rank + table->rank - 1 && values->rank == lookup->rank &&
                 table->count / table->shape[0] >= SHORTEST_ROW &&
                 tn_cpu_is_dense_as(table, table->dtype, NULL);
    for (int axis = 0; suits && axis < lookup->rank; axis++) {
        bool by_index = axis < index->rank;
        suits = lookup->along[axis].index == (by_index ? index->rank - axis : 0) &&
                lookup->along[axis].table == (by_index ? 0 : lookup->rank - axis) &&
                values->shape[axis] ==
                    (by_index ? index->shape[axis] : table->shape[axis - index->rank + 1]);
    }
    return suits;
}

static void add_chains(void *context, int64_t begin, int64_t end, int part) {
    (void)part;
    const chains *c = context;
    tn_dtype dtype = c->table->dtype;
    tn_pointwise_kernel *add = tn_find_pointwise(TN_OP_add, TN_F32);
    _Alignas(64) float sums[PIECE], terms[PIECE];
    for (int64_t item = begin; item < end; item++) {
        int64_t row = c->rows[item / c->pieces], start = item % c->pieces * PIECE;
        int64_t count = tn_least(c->length - start, PIECE);
        uint16_t *target = (uint16_t *)tn_address(c->table) + row * c->length + start;
        tn_convert(sums, TN_F32, target, dtype, count);
        for (int64_t i = c->first[row]; i != NONE; i = c->next[i]) {
            tn_convert(terms, TN_F32, (uint16_t *)tn_address(c->values) + i * c->length + start,
                       dtype, count);
            add(count, sums, sums, terms, NULL);
        }
        tn_convert(target, dtype, sums, TN_F32, count);
    }
}

/* Links the `count` rows of values in their order. Returns how many chains there are. */
static int64_t link_chains(const chains *c, const int64_t *index, int64_t count) {
    int64_t size = c->table->shape[0], chained = 0;
    for (int64_t row = 0; row < size; row++)
        c->first[row] = NONE;
    for (int64_t i = count - 1; i >= 0; i--) {
        int64_t row = index[i] + (index[i] < 0 ? size : 0);
        if ((uint64_t)row >= (uint64_t)size) /* changed by another thread since it was checked */
            continue;
        if ((c->next[i] = c->first[row]) == NONE)
            c->rows[chained++] = row;
        c->first[row] = i;
    }
    return chained;
}

static tn_status add_dense(const tn_tensor *table, const tn_tensor *index,
                           const tn_tensor *values) {
    chains c = {table, values, .length = table->count / table->shape[0]};
    c.pieces = tn_pieces(c.length, PIECE);
    if (!(c.rows = tn_block_alloc((size_t)(2 * index->count + table->shape[0]) * sizeof(int64_t))))
        return TN_ERROR_OUT_OF_MEMORY;
    c.next = c.rows + index->count;
    c.first = c.next + index->count;
    int64_t items = link_chains(&c, (const int64_t *)tn_address(index), index->count) * c.pieces;
    tn_parallel(tn_parts(items, 0.15 * (double)values->count), items, add_chains, &c);
    tn_block_free(c.rows);
    return TN_OK;
}

tn_status tn_add_to_half_rows(const tn_launch *launch) {
    tn_tensor *const *in = launch->inputs.values;
    TN_TRY(tn_check_only_index(launch));
    tn_tensor *index = tn_cpu_dense(in[1], TN_I64, NULL);
    tn_tensor *values = index ? tn_cpu_dense(in[2], in[2]->dtype, NULL) : NULL;
    tn_status status = values ? add_dense(in[0], index, values) : tn_raised();
    tn_release(index);
    tn_release(values);
    return status;
}
