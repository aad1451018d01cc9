/* How the loop engine runs a kernel program on operands of given layouts: the tiles, and the steps
 * that each tile takes. A plan holds no addresses, so it serves every launch with the same program,
 * layouts and aliasing. */
#ifndef TN_BACKEND_CPU_PLAN_H
#define TN_BACKEND_CPU_PLAN_H

#include "backend/cpu/axes.h"
#include "backend/cpu/cast.h"
#include "backend/cpu/pointwise.h"
#include "backend/cpu/row_fold.h"
#include "kernel/backend.h"
#include "kernel/program.h"

/* The worst instruction is a load that is copied, conjugated, cast, widened and spread twice. */
#define TN_MAX_STEPS (TN_MAX_OPERANDS + 6 * TN_MAX_INSTRUCTIONS + 5 * TN_MAX_PROGRAM_OUTPUTS)
#define TN_MAX_ITEMSIZE 16
/* So few elements are never worth cutting or sharing between threads. */
#define TN_SURELY_SMALL 256

/* How often a value changes. A row is a run along axes[0]. */
typedef enum { TN_UNIFORM, TN_PER_ROW, TN_PER_ELEMENT } tn_variation;

typedef enum {
    TN_STEP_NONE, /* stands for an operand, or has been merged into a later step */
    TN_STEP_KERNEL,
    TN_STEP_CONSTANT,
    TN_STEP_INDEX,
    TN_STEP_CONVERT,
    TN_STEP_CONJUGATE,
    TN_STEP_MOVE,       /* between any two layouts, which includes spreading a value */
    TN_STEP_RELOAD,     /* a move that is skipped while its source stays the same */
    TN_STEP_STREAM,     /* a move around the caches */
    TN_STEP_FOLD,       /* rows of the tile; with passes, into a value for each tile of a row */
    TN_STEP_FOLD_TILES, /* those values */
} tn_action;

/* When a step runs, as bits. Rows too long for a tile take several passes, each of which computes
 * from the inputs again what its reductions need. */
#define TN_STAGE_LAUNCH 1ULL
#define TN_STAGE_PART 2ULL
#define TN_STAGE_TILE 4ULL
#define TN_STAGE_BEFORE_PASS(pass) (4ULL << 2 * (pass))
#define TN_STAGE_PASS(pass) (8ULL << 2 * (pass))
#define TN_MAX_PASSES 30

/* A step also names the value that it makes. Unless that is an operand it is a register: dense, in
 * the order of the tile's axes. */
typedef struct {
    uint64_t stages;
    union {
        tn_pointwise_kernel *kernel;
        tn_cast_kernel *conjugate;
        tn_row_fold *fold;
        double constant;
    };
    /* The register's place among those of its variation, in bytes for each element of them. */
    int64_t column;
    uint16_t to; /* itself, or an output */
    uint16_t from[3];
    uint8_t arity;
    uint8_t action;    /* a tn_action */
    uint8_t variation; /* a tn_variation */
    uint8_t dtype;
    bool by_rows; /* it is taken once for each row of the tile, since its values lie apart */
} tn_step;

/* The part of an operand that a later tile will need, in bytes. */
typedef struct {
    int operand;
    int64_t ahead; /* of this tile's first element */
    int64_t rows, pitch;
    int64_t size, per_step; /* bytes of each row */
} tn_prefetch;

typedef struct {
    int outputs, operands; /* the outputs are the first operands */
    int rank, tile_rank;   /* a tile spans the first axes */
    bool in_passes;        /* the rows are cut, and one thread goes along each */
    bool streams;          /* the outputs are too large to be worth caching */
    uint32_t overwrites;   /* by operand: the outputs that are also inputs, and those inputs */
    int passes, parts, step_count, prefetch_count;
    int64_t tiles;        /* with passes, all the tiles along a row count as one */
    int64_t tiles_in_row; /* with passes; else 1 */
    int64_t widths[3];    /* by variation: the bytes of all registers, for each element of them */
    int64_t extents[TN_MAX_RANK]; /* of a whole tile */
    tn_axis axes[TN_MAX_RANK];
    tn_prefetch prefetches[TN_MAX_OPERANDS];
    tn_step steps[TN_MAX_STEPS];
} tn_plan;

/* Plans a launch of TN_PRIMITIVE_PROGRAM. Of addresses it uses only which ones are equal. */
tn_status tn_plan_program(tn_plan *plan, const tn_launch *launch);

/* Runs a plan, given the first element of each output and then of each input. */
tn_status tn_run_plan(const tn_plan *plan, char *const *addresses);

/* For tn_plan_program: sets the steps and widths, once the tile's axes are chosen. The last of them
 * may still change its extent. */
tn_status tn_lower_program(tn_plan *plan, const tn_launch *launch, tn_tensor *const *operands);

/* For tn_lower_program: sets the stages and registers, and has each step read a value from the
 * output that it was written to. */
void tn_schedule_steps(tn_plan *plan);

static inline bool tn_can_go_by_rows(const tn_step *step) {
    return step->variation == TN_PER_ELEMENT &&
           (step->action == TN_STEP_KERNEL || step->action == TN_STEP_CONVERT ||
            step->action == TN_STEP_CONJUGATE);
}

/* Whether every tile of an operand is laid out as a register of `variation` is. */
bool tn_is_like_register(const tn_plan *plan, int operand, tn_variation variation);

/* Roughly the nanoseconds that an instruction takes for an element that is in cache. */
double tn_instruction_cost(tn_opcode code, tn_dtype operand_dtype);

/* Whether an output is a narrow band, such as a margin, of a tensor that threads share. */
bool tn_is_widely_interleaved(const tn_tensor *output);

#endif
