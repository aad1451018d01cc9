/* What the kernels of programs share: their values, and how a thread moves its elements.
 *
 * A thread has PACKS packs, each LANES neighbours along a row. If RAGGED, packs cover only the part
 * of a row that is aligned, and one more pack of one lane takes an element from either end. Pack p
 * starts at columns[p] of the row at START(k, p), and counts only if valid[p]. BODY is printed from
 * the program in the macros below; in it operand k has the dtype DTYPE_k. */
#include "fault.cl"
#include "walk.cl"

typedef struct {
    i64 count, length, height;
    divisor across, down;
    u64 guards[OUTPUTS];
    i64 steps[OPERANDS];                      /* in bytes, along a row */
    i64 walk[WALK_WORDS(RANK, OPERANDS) + 1]; /* over the rows */
    NUMBERS
} program_values;

#define ALL_PACKS (PACKS + RAGGED)
#define EACH_PACK UNROLL for (int p = 0; p < ALL_PACKS; p++)
#define EACH_LANE UNROLL for (int j = 0; j < LANES; j++) if (p < PACKS || j == 0)
#define WHEN_VALID if (valid[p])

#define ELEMENT(k, offset) (*(GLOBAL STORED(DTYPE_##k) *)(addresses[k] + (offset)))
#define DENSE_OFFSET(k) (START(k, p) + (sindex)columns[p] * SIZE(DTYPE_##k))
#define STRIDED_OFFSET(k) (START(k, p) + (sindex)(columns[p] + j) * (sindex)v->steps[k])

#define HOLD(k)                             \
    typedef PACK(DTYPE_##k, LANES) pack##k; \
    pack##k x##k[ALL_PACKS];

#define READ_PACKED(k)                                                     \
    EACH_PACK WHEN_VALID {                                                 \
        if (p < PACKS)                                                     \
            x##k[p] = *(GLOBAL pack##k *)(addresses[k] + DENSE_OFFSET(k)); \
        else                                                               \
            x##k[p].at[0] = ELEMENT(k, DENSE_OFFSET(k));                   \
    }
#define READ_STRIDED(k) \
    EACH_PACK WHEN_VALID EACH_LANE x##k[p].at[j] = ELEMENT(k, STRIDED_OFFSET(k));
#define READ_REPEATED(k) EACH_PACK WHEN_VALID EACH_LANE x##k[p].at[j] = ELEMENT(k, START(k, p));

#define LANE(k) WIDEN(DTYPE_##k, x##k[p].at[j])
#define SET_LANE(k, value) x##k[p].at[j] = NARROW(DTYPE_##k, value);
#define COLUMN ((i64)columns[p] + j)

#define ASK_GUARD(k) const bool allowed##k = may_write(ADDRESS(fault), v->guards[k]);
#define WRITE_PACKED(k)                                                    \
    if (valid[p] && allowed##k) {                                          \
        if (p < PACKS)                                                     \
            *(GLOBAL pack##k *)(addresses[k] + DENSE_OFFSET(k)) = x##k[p]; \
        else                                                               \
            ELEMENT(k, DENSE_OFFSET(k)) = x##k[p].at[0];                   \
    }
#define WRITE_STRIDED(k)        \
    if (valid[p] && allowed##k) \
        EACH_LANE ELEMENT(k, STRIDED_OFFSET(k)) = x##k[p].at[j];

/* The elements of a row that come before its first pack. Operand GUIDE stands for all packed ones.
 */
INLINE uindex head_of(GLOBAL const char *row, uindex length) {
    uindex head = RAGGED ? (uindex) - ((u64)row / SIZE(PASTE(DTYPE_, GUIDE))) % LANES : 0;
    return LESSER(head, length);
}

/* The column of the nth element that no pack has. */
INLINE uindex edge_column(uindex n, uindex head, uindex packs) {
    return n < head ? n : n + packs * LANES;
}
