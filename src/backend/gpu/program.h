/* Kernel programs on a GPU. program.c walks a launch's axes, and then either interpreter.c runs it,
 * or variant.c chooses a kernel for it, whose source body.c writes. */
#ifndef TN_BACKEND_GPU_PROGRAM_H
#define TN_BACKEND_GPU_PROGRAM_H

#include "backend/gpu/primitives.h"
#include "backend/gpu/walk.h"
#include "backend/gpu/words.h"

#define TN_GPU_VALUE_WORDS (TN_GPU_MAX_VALUE_BYTES / 8)

/* A launch. Its operands are the outputs and then the inputs. */
typedef struct {
    const tn_program *program;
    int operand_count, rank;
    bool by_rows;    /* it has reductions, or outputs with one value a row */
    bool keeps_rows; /* that, or it reads TN_INDEX */
    struct {
        char *address;
        tn_dtype dtype;
        bool conj, on_host;
    } operands[TN_MAX_OPERANDS];
    uint64_t guards[TN_MAX_PROGRAM_OUTPUTS];
    tn_axis *axes; /* from the fastest, which is the row */
} tn_gpu_job;

/* How a kernel reaches an operand. The names are those of device/program. */
#define TN_GPU_ACCESSES(X) X(BY_VALUE) X(UNIFORM) X(REPEATED) X(PACKED) X(STRIDED) X(TURNED)
#define TN_GPU_ACCESS_ID(name) TN_ACCESS_##name,
typedef enum { TN_GPU_ACCESSES(TN_GPU_ACCESS_ID) } tn_gpu_access;
#undef TN_GPU_ACCESS_ID

typedef enum { TN_BY_ELEMENTS, TN_BY_TILES, TN_BY_HELD_ROWS, TN_BY_STREAMED_ROWS } tn_gpu_order;

/* The key of a kernel: see device/program/packs.cl. A constant that is NaN here is among the
 * values instead, so that one kernel serves for any. */
typedef struct {
    uint8_t order; /* a tn_gpu_order */
    uint8_t rank;  /* of the walk over the rows */
    uint8_t wide, lanes, packs, ragged, guide, operand_count;
    uint16_t threads, width; /* of a group; of a team or a tile */
    struct {
        uint8_t dtype, conj, access;
    } operands[TN_MAX_OPERANDS];
    tn_program program;
} tn_gpu_variant;

/* Chooses for a job, and may reorder its axes past the first. */
void tn_gpu_choose_variant(const tn_gpu *gpu, tn_gpu_job *job, tn_gpu_variant *variant);
tn_gpu_writer tn_gpu_write_variant;

/* Defines BUFFERS, the parameters for the operands, and ADDRESSES, the list of theirs. */
void tn_gpu_define_buffers(FILE *source, int operands);

/* OpenCL lets a GPU refuse a large group for a kernel that needs many registers. */
static inline int tn_gpu_largest_group(const tn_gpu *gpu) {
    return gpu->capability || gpu->is_cpu || gpu->max_threads < 256 ? gpu->max_threads : 256;
}

/* The words among a kernel's values that a number of this dtype takes. */
static inline int tn_gpu_number_words(tn_dtype dtype) {
    return dtype == TN_C128 ? 2 : 1;
}

/* Converts a number to the dtype `as` among those values. Returns the word after it. */
int64_t *tn_gpu_put_number(int64_t *words, tn_dtype as, const void *number, tn_dtype dtype);

/* Whether a launch of `count` elements is left to a kernel that serves for many, to save building
 * one for it. */
bool tn_gpu_prefers_general(const tn_gpu *gpu, int64_t count);

/* `buffers` has the fault and then TN_MAX_OPERANDS more. Returns false, having done nothing, if the
 * job does not fit among the interpreter's values. */
bool tn_gpu_interpret(tn_gpu *gpu, const tn_gpu_job *job, char *const *buffers, tn_status *status);

/* Writes cells.cl. */
void tn_gpu_write_cells(FILE *source);
/* The dtype that a cell holds a value of `dtype` in. */
tn_dtype tn_gpu_cell_dtype(tn_dtype dtype);

/* Runs a program on a few very long rows, which would leave most of the GPU idle, with each of its
 * reductions as a launch of REDUCE. Returns false, having done nothing, if it has too many inputs.
 */
bool tn_gpu_run_in_stages(tn_gpu *gpu, const tn_launch *launch, tn_status *status);

static inline bool tn_is_row_reduction(int code) {
    return code == TN_ROW_SUM || code == TN_ROW_MAX;
}

#endif
