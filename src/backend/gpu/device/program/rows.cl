/* A program with values for each row. A team of WIDTH threads takes each of `count` rows, and goes
 * along it once for each stage of reductions, and once more to write.
 *
 * If HELD, one step covers the row, so the inputs are read once and stay in registers. A pack past
 * the end then repeats the first: without branches, the compiler reuses earlier stages' values. */
#include "group.cl"
#include "program/packs.cl"

#define START(k, p) starts[k]

#if HELD
#undef WHEN_VALID
#define WHEN_VALID
#define EACH_STEP
#else
#define EACH_STEP                                                                       \
    for (uindex first = member;                                                         \
         place_packs(columns, valid, first, row), first == member || first < row.packs; \
         first += WIDTH * PACKS)
#endif

typedef struct {
    uindex length, head, packs;
    bool exists;
} row_extent;

INLINE void place_packs(uindex *columns, bool *valid, uindex first, row_extent row) {
    EACH_PACK {
        uindex pack = p < PACKS ? first + p * WIDTH : first;
        bool inside = pack < (p < PACKS ? row.packs : row.length - row.packs * LANES);
        columns[p] = p < PACKS ? row.head + (inside ? pack : 0) * LANES
                     : inside  ? edge_column(pack, row.head, row.packs)
                               : 0;
        valid[p] = inside && row.exists;
    }
}

/* Register i of type T as a reduction by `how`: add or greatest. A pack is reduced by itself first,
 * which keeps sums accurate. */
#define IDENTITY_add 0
#define IDENTITY_greatest (-INFINITY)
#define DEFINE_FOLD(how, T, i) GROUP_REDUCE(fold##i, T, how##_##T)
#define BEGIN_FOLD(how, T, i)                     \
    SHARED T scratch##i[SCRATCH_FOR(GROUP_SIZE)]; \
    T r##i = IDENTITY_##how, part##i = 0;
#define FOLD_LANE(how, T, i, x) part##i = j ? how##_##T(part##i, x) : x;
#define FOLD_PACK(how, T, i) r##i = valid[p] ? how##_##T(r##i, part##i) : r##i;
#define END_FOLD(how, T, i) r##i = fold##i(r##i, WIDTH, scratch##i);

/* Register i as the sum of exp(x - the maximum m of x), in the same stage as m: a thread keeps its
 * sum relative to the greatest value that it has met, which starts finite. */
#define LOWEST_f32 (-0x1.fffffep127f)
#define LOWEST_f64 (-0x1.fffffffffffffp1023)
#define BEGIN_POWERS(T, i) \
    BEGIN_FOLD(add, T, i)  \
    T shift##i = LOWEST_##T, kept##i[LANES];
#define POWERS_LANE(T, i, x) kept##i[j] = x;
#define POWERS_PACK(T, i, m)                                     \
    T raised##i = greatest_##T(shift##i, part##m);               \
    EACH_LANE FOLD_LANE(add, T, i, exp(kept##i[j] - raised##i)); \
    r##i = fma(r##i, exp(shift##i - raised##i), part##i);        \
    shift##i = raised##i;
#define END_POWERS(T, i, m) \
    r##i = fold##i(row.length ? r##i * exp(shift##i - r##m) : 0, WIDTH, scratch##i);

#define WRITE_REPEATED(k, value)                 \
    if (member == 0 && row.exists && allowed##k) \
        ELEMENT(k, starts[k]) = NARROW(DTYPE_##k, value);

FOLDS

BOUNDED_KERNEL(GROUP_SIZE, 1) program(BUFFER(fault), BUFFERS, VALUES(program_values, values)) {
    AWAIT_EARLIER_KERNELS();
    const program_values *v = &values;
    GLOBAL char *const addresses[OPERANDS] = {ADDRESSES};
    const uindex member = THREAD % WIDTH;
    const uindex number = (uindex)GROUP_X * (GROUP_SIZE / WIDTH) + THREAD / WIDTH;
    row_extent row;
    row.exists = GROUP_SIZE == WIDTH || number < (uindex)v->count;
    sindex starts[OPERANDS];
    walk_to(v->walk, RANK, OPERANDS, row.exists ? number : 0, starts);
    row.length = (uindex)v->length;
    row.head = head_of(addresses[GUIDE] + starts[GUIDE], row.length);
    row.packs = (row.length - row.head) / LANES;
    uindex columns[ALL_PACKS];
    bool valid[ALL_PACKS];
    place_packs(columns, valid, member, row);
    BODY
}
