/* One pass of a reduction. A team of `width` threads takes a `chunk` of the terms of one result. If
 * that is not all of them, it leaves its total for a pass that is MERGING.
 *
 * Threads read packs of LANES neighbours. ACROSS says that those, and neighbouring threads, belong
 * to different results; otherwise they are terms of one. Counts and walks are in packs. A GENERAL
 * kernel learns its dtypes and ranks from its values, and so serves for many launches. Its teams
 * are single threads, since barriers take long to build. */
#include "group.cl"
#include "reduce/totals.cl"

enum { OUT, X, SEED, MOMENTS };
#define OPERANDS (KIND == NORM_GRADIENTS && !MERGING ? 4 : 2)
#define RESULTS (ACROSS ? LANES : 1)

typedef struct {
    i64 results, terms, chunk;
    divisor groups;                      /* for each chunk */
    i64 lane_step, bias_step, gain_step; /* in bytes: in the output, and among the moments */
    u8 width_log, conjugate, kept_rank, reduced_rank;
    u8 x_dtype, seed_dtype, term_dtype, out_dtype;
    VALUE(PART) factor ALIGNED(8);
    VALUE(PART) below ALIGNED(8);
    i64 walks[WALKS_WORDS]; /* over the results, and then over the terms */
} reduce_values;

#if MERGING
typedef struct {
    total at[1];
} x_pack;
#define READ(pack, address) (*(GLOBAL const pack *)(address))
#elif GENERAL
#define KEPT_RANK v.kept_rank
#define REDUCED_RANK v.reduced_rank
typedef GLOBAL const char *x_pack, *seed_pack;
#define READ(pack, address) (address)
#define LANE(name, NAME, x, j) TAKEN_FROM(load_term(x, v.name##_dtype, v.term_dtype), T)
#define MOMENT(address) TAKEN_FROM(load_term(address, v.term_dtype, v.term_dtype), T)
OUTLINE cell load_term(GLOBAL const char *address, int dtype, int term_dtype) {
    return cast_cell(T_NUMBER, term_dtype, cast_cell(term_dtype, dtype, load_cell(dtype, address)));
}
#else
#define MOMENT(address) LOAD(T, address)
/* A lone element may be less aligned than a pack of one. */
#if LANES == 1
#undef PACK_BYTES
#define PACK_BYTES(T, count) 1
#endif
typedef PACK(X_DTYPE, LANES) x_pack;
typedef PACK(SEED_DTYPE, LANES) seed_pack;
#define READ(pack, address) (*(GLOBAL const pack *)(address))
#define LANE(name, NAME, x, j) CAST(T, NAME##_DTYPE, WIDEN(NAME##_DTYPE, (x).at[j]))
#endif

#if GENERAL
#define WRITE(address, y)                                      \
    do {                                                       \
        cell held = PASTE(cell_from_, RESULT)(v.out_dtype, y); \
        store_cell(v.out_dtype, address, held);                \
    } while (0)
#else
#define WRITE(address, y) STORE(OUT_DTYPE, address, CAST(OUT_DTYPE, RESULT, y))
#endif

typedef struct {
    total of[RESULTS];
} totals;

#define EACH_RESULT UNROLL for (int r = 0; r < RESULTS; r++)
#if GENERAL
#define EACH_STEP ROLLED for (int s = 0; s < STEPS && first + s < end; s++)
#else
#define EACH_STEP UNROLL for (int s = 0; s < STEPS; s++) if (first + s * width < end)
#endif

INLINE totals no_totals(void) {
    totals a;
    EACH_RESULT a.of[r] = no_total();
    return a;
}

INLINE totals all_combined(totals a, totals b) {
    EACH_RESULT a.of[r] = combined(a.of[r], b.of[r]);
    return a;
}

#if GENERAL
#define SCRATCH 1
#elif ACROSS
/* Gives the team's total to its first thread. */
#define SCRATCH (GROUP_SIZE / 2)
INLINE totals team_total(totals a, int width, LOCAL totals *scratch) {
    for (int upper = GROUP_SIZE / 2; upper * width >= GROUP_SIZE; upper /= 2) {
        if (THREAD >= upper && THREAD < 2 * upper)
            scratch[THREAD - upper] = a;
        BARRIER();
        if (THREAD < upper)
            a = all_combined(a, scratch[THREAD]);
        BARRIER();
    }
    return a;
}
#else
#define SCRATCH SCRATCH_FOR(GROUP_SIZE)
GROUP_REDUCE(team_total, totals, all_combined)
#endif

BOUNDED_KERNEL(GROUP_SIZE, 1)
reduce(BUFFER(out), BUFFER(x), BUFFER(seed), BUFFER(moments), VALUES(reduce_values, v)) {
    SHARED totals scratch[SCRATCH];
    AWAIT_EARLIER_KERNELS();
    const int width = 1 << v.width_log, teams_log = GROUP_LOG - v.width_log;
    const int member = ACROSS ? THREAD >> teams_log : THREAD & (width - 1);
    const int team = ACROSS ? THREAD & ((1 << teams_log) - 1) : THREAD >> v.width_log;
    const uindex chunk = divided(GROUP_X, v.groups);
    const uindex result = ((GROUP_X - chunk * (uindex)v.groups.size) << teams_log) + team;
    const bool exists = result < (uindex)v.results;
    const uindex end = exists ? (uindex)LESSER((chunk + 1) * v.chunk, v.terms) : 0;
    sindex starts[OPERANDS];
    walk_to(v.walks, KEPT_RANK, OPERANDS, exists ? result : 0, starts);

#if KIND == SQUARES && !MERGING
    /* Terms are measured from the first, so that a large mean costs no accuracy. */
    x_pack origin;
    if (end)
        origin = READ(x_pack, ADDRESS(x) + starts[X]);
#endif
    totals sum = no_totals();
#if GENERAL
    /* One thread has all the terms, so it joins them in a tree: there is a run for each bit that is
     * set in the number of rounds. */
    totals runs[64];
    int run_count = 0;
#endif
    for (uindex first = chunk * (uindex)v.chunk + member; first < end; first += STEPS * width) {
        x_pack xs[STEPS];
#if KIND == NORM_GRADIENTS && !MERGING
        seed_pack seeds[STEPS];
        T means[STEPS], gains[STEPS];
#endif
        EACH_STEP {
            sindex at[OPERANDS];
            walk_to(v.walks + WALK_WORDS(KEPT_RANK, OPERANDS), REDUCED_RANK, OPERANDS,
                    first + s * width, at);
            xs[s] = READ(x_pack, ADDRESS(x) + (starts[X] + at[X]));
#if KIND == NORM_GRADIENTS && !MERGING
            seeds[s] = READ(seed_pack, ADDRESS(seed) + (starts[SEED] + at[SEED]));
            means[s] = MOMENT(ADDRESS(moments) + at[MOMENTS]);
            gains[s] = MOMENT(ADDRESS(moments) + at[MOMENTS] + v.gain_step);
#endif
        }
        /* Sums of a few terms at a time keep their accuracy. */
        const bool apart = GENERAL || KIND == SUM || KIND == NORM_GRADIENTS;
        totals part = apart ? no_totals() : sum;
        EACH_STEP UNROLL for (int j = 0; j < LANES; j++) {
            total *a = &part.of[ACROSS ? j : 0];
#if MERGING
            *a = combined(*a, xs[s].at[0]);
#else
#if KIND == NORM_GRADIENTS
            T seed = LANE(seed, SEED, seeds[s], j);
            total term = {seed * ((LANE(x, X, xs[s], j) - means[s]) * gains[s]), seed};
#elif KIND == SQUARES
            T term = LANE(x, X, xs[s], j) - LANE(x, X, origin, ACROSS ? j : 0);
#else
            VALUE(T) term = LANE(x, X, xs[s], j);
#endif
            *a = with_term(*a, term, ACROSS ? first + s * width : (first + s * width) * LANES + j);
#endif
        }
#if GENERAL
        for (uindex carry = first / STEPS; carry & 1; carry >>= 1)
            part = all_combined(runs[--run_count], part);
        runs[run_count++] = part;
    }
    while (run_count)
        sum = all_combined(runs[--run_count], sum);
#else
        sum = apart ? all_combined(sum, part) : part;
    }
    sum = team_total(sum, width, scratch);
#endif

    if (member || !exists)
        return;
    if (v.chunk < v.terms) {
        ((GLOBAL totals *)ADDRESS(out))[chunk * v.results + result] = sum;
        return;
    }
    EACH_RESULT {
        GLOBAL char *address = ADDRESS(out) + starts[OUT] + r * v.lane_step;
        VALUE(RESULT) y = result_of(sum.of[r], v);
        WRITE(address, v.conjugate ? CONJUGATE(RESULT, y) : y);
#if KIND == NORM_GRADIENTS
        WRITE(address + v.bias_step, sum.of[r].bias);
#endif
    }
}
