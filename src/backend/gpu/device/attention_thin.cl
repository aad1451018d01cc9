/* ATTENTION at a place in a cache for a few queries, as in generating text. A group takes one query
 * and SIDE columns of its result. Each row of the square keeps a softmax of its own, over SPAN keys
 * at a time, and those are joined at the end. */
#include "attention_head.cl"

typedef struct {
    head h;
    int thread;
    i64 query, column;
    i64 key, end; /* the first of this row's keys, and the end of those that the query sees */
    number largest, total;
    strip mixed;
} work;

#define OWN_COLUMN(j) (w->column + ALONG + (j)*SQUARE)

INLINE void begin_work(const attention_job *job, work *w) {
    w->key = w->thread / SQUARE * SPAN;
    w->end = LESSER(w->h.place + w->query + 1, w->h.keys);
    w->largest = LOWEST;
}

/* This thread's terms of each key's score. */
INLINE void begin_scores(const attention_job *job, const work *w, strip *scores) {
    EACH(i, SPAN) {
        scores->at[i] = 0;
    }
    OVERLAPPED for (sindex k = w->thread % SQUARE; k < (sindex)job->key_size; k += SQUARE) {
        number x = value_of(job, &w->h, QUERY, w->query, k);
        EACH(i, SPAN) {
            number y = value_of(job, &w->h, KEY, LESSER(w->key + i, w->end - 1), k);
            scores->at[i] = fma(x, y, scores->at[i]);
        }
    }
}

INLINE void mix(const attention_job *job, work *w, strip *scores) {
    int thread = w->thread;
    number before = w->largest;
    EACH(i, SPAN) {
        scores->at[i] =
            masked(job, &w->h, scores->at[i] * NUMBER_OF_BITS(job->scale), w->query, w->key + i);
        w->largest = fmax(w->largest, scores->at[i]);
    }
    number factor = decay(before - w->largest);
    w->total *= factor;
    EACH(j, SPAN) {
        w->mixed.at[j] *= factor;
    }
    EACH(i, SPAN) {
        number power = decay(scores->at[i] - w->largest);
        i64 key = w->key + i;
        w->total += power;
        EACH(j, SPAN) {
            bool is_real = key < w->end && OWN_COLUMN(j) < job->value_size;
            number value = is_real ? value_of(job, &w->h, VALUES_OF_KEYS, key, OWN_COLUMN(j)) : 0;
            w->mixed.at[j] = fma(power, value, w->mixed.at[j]);
        }
    }
}

/* A thread for each column joins the rows' softmaxes. `sums` has each row's largest and total. */
INLINE void join_rows(const attention_job *job, const work *w, LOCAL const strip *mixed,
                      LOCAL const number *sums) {
    int thread = w->thread;
    if (thread >= SIDE || w->column + thread >= job->value_size)
        return;
    number largest = LOWEST, total = 0, sum = 0;
    EACH(row, SQUARE) {
        largest = fmax(largest, sums[2 * row]);
    }
    EACH(row, SQUARE) {
        number factor = decay(sums[2 * row] - largest);
        total = fma(sums[2 * row + 1], factor, total);
        sum = fma(mixed[row * SQUARE + ALONG].at[DOWN], factor, sum);
    }
    number share = total == 0 ? 0 : 1 / total;
    store_number(element(job, &w->h, MIXED, w->query, w->column + thread), DTYPE, sum * share);
    if (w->column + thread == 0) {
        SUMMARY_OF(&w->h, 0, w->query) = largest;
        SUMMARY_OF(&w->h, 1, w->query) = share;
    }
}

GENERIC_KERNEL attention_thin(ATTENTION_PARAMETERS) {
    AWAIT_EARLIER_KERNELS();
    const attention_job *job = &given;
    SHARED strip room[GROUP_SIZE];
    SHARED number sums[2 * SQUARE];
    int thread = THREAD;
    work w = {FIRST_HEAD, thread, GROUP_X % (u32)job->queries, (i64)GROUP_Y * SIDE};
    move_to_head(job, &w.h, GROUP_X / (u32)job->queries);
    begin_work(job, &w);
    i64 done = 0;
    do {
        strip scores;
        begin_scores(job, &w, &scores);
        sum_over_row(thread, &scores, SHARING(strip, room));
        mix(job, &w, &scores);
        w.key += SIDE;
#if !CUDA
        BARRIER();
#endif
    } while ((done += SIDE) < w.end);
    room[thread] = w.mixed;
    if (ALONG < 2)
        sums[2 * DOWN + ALONG] = ALONG ? w.total : w.largest;
    BARRIER();
    join_rows(job, &w, SHARING(strip, room), SHARING(number, sums));
}
