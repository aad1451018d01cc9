/* The values of each generic kernel, for the host and the device alike. Steps count bytes. On the
 * device, JOB_TAIL is the settings and the walks, which tn_gpu_run_generic appends. */
#ifndef JOBS_CL
#define JOBS_CL

enum { GROUP_SIZE = 256, JOB_NESTS = 4, JOB_SETTINGS = 12 };

/* Lookups */

enum { LOOKUP_TABLE, LOOKUP_INDEX, LOOKUP_VALUES, LOOKUP_OPERANDS, LOOKUP_ITEMS = 4 };

/* The axis that an index chooses a place on. A negative index has `wrap` added. */
typedef struct {
    i64 size, wrap, step;
    i64 named, check; /* for a fault, with */
    u64 stamp;
} indexed_axis;

typedef struct {
    indexed_axis axis;
    i64 count;
    i64 turns; /* that each thread of a scatter takes */
    u64 guard;
    JOB_TAIL
} lookup_job;

/* A good index gives the key index * factor + shift. */
typedef struct {
    indexed_axis axis;
    i64 count, factor, shift, bad_key;
    JOB_TAIL
} locate_job;

typedef struct {
    indexed_axis axis;
    i64 lines, length, row_length;
    i64 chunk, chunks; /* in a line */
    i64 team_bits;     /* log2 of how many threads share a row */
    u64 guard;
    JOB_TAIL
} runs_job;

enum { MASK_WORD_BITS = 32 };

typedef struct {
    i64 count, words, found;
    JOB_TAIL
} nonzero_job;

/* Along lines */

enum { SCAN_Y, SCAN_X, SCAN_Z, SCAN_OPERANDS };

typedef struct {
    i64 lines, length, steps[SCAN_OPERANDS];
    i64 chunk, chunks; /* how much of a line a group takes, and how many take one */
    JOB_TAIL
} scan_job;

enum { SORT_X, SORT_VALUES, SORT_INDICES, SORT_OPERANDS };

/* One pass. Each `span` entries of a line's `length` become a sorted run, of which at most `kept`
 * stay. That leaves `runs` runs, and `new_length` entries. */
typedef struct {
    i64 lines, length, span, kept, runs, new_length;
    i64 first; /* the first entry that the last pass gives */
    i64 steps[SORT_OPERANDS];
    JOB_TAIL
} sort_job;

typedef struct {
    i64 count, length, values_per_row;
    JOB_TAIL
} search_job;

/* Windows and products */

enum { POOL_X, POOL_Y, POOL_TAPS, POOL_ROW, POOL_COLUMN, POOL_OPERANDS };
enum { MOST_POOL_IMAGES = 4 };

typedef struct {
    i64 pixels, windows, padding, margin; /* the margin is the padding that a mean counts */
    i64 steps[POOL_ROW];
} pool_axis;

typedef struct {
    i64 count;
    pool_axis down, across;
    i64 image_steps[POOL_ROW];
    JOB_TAIL
} pool_job;

/* After the four tensors come three coordinates in the first. */
enum { FACTOR_A, FACTOR_B, PRODUCT, BIAS, COORDINATES, PRODUCT_OPERANDS = COORDINATES + 3 };

typedef struct {
    i64 count, rows, columns, depth;
    i64 share, share_step; /* of the depth, for each GROUP_Y; and between their products */
    i64 origins[3], limits[3], origin_offset;
    JOB_TAIL
} product_job;

/* Threads form a square of this side, and a tile's factors come in panels this deep. */
enum { SQUARE = 16 };

/* As in kernel/attention.h. */
enum {
    QUERY,
    KEY,
    VALUES_OF_KEYS,
    MIXED,
    SUMMARY,
    MIXED_GRAD,
    QUERY_GRAD,
    KEY_GRAD,
    VALUE_GRAD,
    SCORE_MASK,
    DRAWS,
    PLACE,
    ATTENTION_OPERANDS
};

/* The passes, for the preprocessor too. */
#define MAKES_MIXED 0
#define MAKES_QUERY_GRAD 1
#define MAKES_KEY_GRADS 2

enum { HASH_ROUNDS = 2 };

typedef struct {
    i64 heads, queries, keys, key_size, value_size;
    i64 row_steps[ATTENTION_OPERANDS], column_steps[ATTENTION_OPERANDS];
    u64 scale, gain; /* the bits of each as the kernel's number */
    u64 threshold, key_step, rounds[HASH_ROUNDS][2];
    JOB_TAIL
} attention_job;

#endif
