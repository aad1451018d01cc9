/* What attention's kernels share: one head's operands, and the scores of its queries and keys. */
#include "tile.cl"

#include "group.cl"

/* LOWEST is finite, so that a hidden score less a query's largest is -inf and never NaN. */
#if NUMBER_DTYPE == DTYPE_f32
#define NUMBER_OF_BITS(bits) f32_of_bits((u32)(bits))
#define LOWEST (-0x1.fffffep127f)
#else
#define NUMBER_OF_BITS(bits) f64_of_bits(bits)
#define LOWEST (-0x1.fffffffffffffp1023)
#endif

typedef struct {
    GLOBAL char *operands[ATTENTION_OPERANDS];
    i64 place; /* of the first query among the keys, for the causal rule */
    i64 keys;  /* that may be read */
} head;

#define ATTENTION_PARAMETERS                                                                       \
    BUFFER(query), BUFFER(key), BUFFER(value), BUFFER(mixed), BUFFER(summary), BUFFER(mixed_grad), \
        BUFFER(query_grad), BUFFER(key_grad), BUFFER(value_grad), BUFFER(mask), BUFFER(draws),     \
        BUFFER(place), BUFFER(centers), VALUES(attention_job, given)

#define FIRST_HEAD                                                                                \
    {                                                                                             \
        {                                                                                         \
            ADDRESS(query), ADDRESS(key), ADDRESS(value), ADDRESS(mixed), ADDRESS(summary),       \
                ADDRESS(mixed_grad), ADDRESS(query_grad), ADDRESS(key_grad), ADDRESS(value_grad), \
                ADDRESS(mask), ADDRESS(draws), ADDRESS(place)                                     \
        }                                                                                         \
    }

INLINE void move_to_head(const attention_job *job, head *h, u32 index) {
    sindex at[OPERANDS];
    WALK(0, index, at);
    EACH(k, ATTENTION_OPERANDS) {
        h->operands[k] += at[k];
    }
    h->keys = job->keys;
    if (POSITIONED) {
        i64 place = LOAD(i64, h->operands[PLACE]);
        h->place = GREATER(LESSER(place, job->keys), 0);
        h->keys = LESSER(h->place + job->queries, job->keys);
    }
}

INLINE GLOBAL char *element(const attention_job *job, const head *h, int operand, i64 row,
                            i64 column) {
    return h->operands[operand] + (sindex)row * (sindex)job->row_steps[operand] +
           (sindex)column * (sindex)job->column_steps[operand];
}

INLINE number value_of(const attention_job *job, const head *h, int operand, i64 row, i64 column) {
    return load_number(element(job, h, operand, row, column), DTYPE);
}

#define SUMMARY_OF(h, row, query) (*(GLOBAL number *)element(job, h, SUMMARY, row, query))

INLINE number masked(const attention_job *job, const head *h, number score, i64 query, i64 key) {
    if (query >= job->queries || key >= h->keys || (CAUSAL && key > h->place + query))
        return -INFINITY;
    if (!HAS_MASK)
        return score;
    GLOBAL const char *mask = element(job, h, SCORE_MASK, query, key);
    return MASK_DTYPE != DTYPE_bool ? score + load_number(mask, MASK_DTYPE)
           : *mask                  ? score
                                    : -INFINITY;
}

/* exp(x) for x <= 0. What rounding the product loses is below the rounding of x itself. */
INLINE number decay(number x) {
#if CUDA && NUMBER_DTYPE == DTYPE_f32
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x * 0x1.715476p0f));
    return x;
#else
    return exp(x);
#endif
}

INLINE strip strip_sum(strip a, strip b) {
    EACH(i, SPAN) {
        a.at[i] += b.at[i];
    }
    return a;
}

/* A NaN need not win, since its own power spreads it. */
INLINE strip strip_max(strip a, strip b) {
    EACH(i, SPAN) {
        a.at[i] = fmax(a.at[i], b.at[i]);
    }
    return a;
}

/* ROW_FOLD(name, combine) defines name(thread, x, scratch), which combines `*x` over a row of the
 * square. The scratch is a panel, which is free again after the next barrier. */
#if CUDA
#define ROW_FOLD(name, combine)                              \
    GROUP_REDUCE(name##_of_team, strip, combine)             \
    INLINE void name(int thread, strip *x, strip *scratch) { \
        *x = name##_of_team(*x, SQUARE, scratch);            \
    }
#else
#define ROW_FOLD(name, combine)                                    \
    INLINE void name##_of_team(strip *x, LOCAL const strip *all) { \
        *x = all[0];                                               \
        for (int i = 1; i < SQUARE; i++)                           \
            *x = combine(*x, all[i]);                              \
    }                                                              \
    INLINE void name(int thread, strip *x, LOCAL strip *scratch) { \
        scratch[thread] = *x;                                      \
        BARRIER();                                                 \
        name##_of_team(x, scratch + DOWN * SQUARE);                \
    }
#endif

ROW_FOLD(sum_over_row, strip_sum)
ROW_FOLD(max_over_row, strip_max)
