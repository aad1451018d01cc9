/* Questions that the passes ask of a trace's operands and commands. */
#ifndef TN_COMPILE_IR_H
#define TN_COMPILE_IR_H

#include "graph/trace.h"

static inline tn_ints tn_operand_shape(const tn_operand *operand) {
    return (tn_ints){operand->shape, operand->rank};
}

static inline int tn_operand_count(const tn_command *command) {
    return command->input_count + command->output_count;
}

static inline tn_operand *tn_outputs_of(const tn_command *command) {
    return command->operands + command->input_count;
}

static inline bool tn_is_removed(const tn_command *command) {
    return command->output_count == 0;
}

static inline void tn_remove(tn_command *command) {
    command->input_count = command->output_count = 0;
}

static inline bool tn_is_lookup(const tn_command *command) {
    return command->primitive == TN_PRIMITIVE_GATHER || command->primitive == TN_PRIMITIVE_SCATTER;
}

/* Whether a command can fail on an index, or on a matrix. */
static inline bool tn_checks_indices(const tn_command *command) {
    return (tn_is_lookup(command) && !command->checked) ||
           command->primitive == TN_PRIMITIVE_LINALG;
}

/* These two add to a hash. */
static inline uint64_t tn_mix(uint64_t hash, uint64_t value) {
    return (hash ^ value) * 0x100000001b3U + (hash >> 29);
}

static inline uint64_t tn_mix_bytes(uint64_t hash, const void *bytes, size_t count) {
    for (size_t i = 0; i < count; i++)
        hash = tn_mix(hash, ((const uint8_t *)bytes)[i]);
    return hash;
}

/* Whether a buffer is state from outside the run. */
static inline bool tn_is_lasting(const tn_buffer *buffer) {
    return buffer->kind >= TN_BUFFER_INPUT;
}

static inline tn_device tn_space_of(const tn_trace *trace, const tn_operand *operand) {
    return trace->buffers[operand->buffer].space;
}

bool tn_writes_lasting(const tn_trace *trace, const tn_command *command);

/* Whether it writes lasting state that a failed run must put back. */
bool tn_needs_undoing(const tn_trace *trace, const tn_command *command);

/* Whether a command needs only the CPU and main memory. */
bool tn_runs_at_home(const tn_trace *trace, const tn_command *command);

int64_t tn_elements(const tn_operand *operand);

/* The bytes that an operand touches, counting a broadcast element once. */
int64_t tn_footprint(const tn_operand *operand);

/* The bytes from an operand's lowest to past its highest, leaving out the axes in `skipped`. */
void tn_byte_range(const tn_operand *operand, uint64_t skipped, int64_t *begin, int64_t *end);

/* Whether an operand that does not overlap itself is the whole of its buffer. */
bool tn_covers(const tn_trace *trace, const tn_operand *operand);

/* Whether the two have the same element at each index, in the same buffer or not. */
bool tn_same_layout(const tn_operand *a, const tn_operand *b);

/* Whether the two surely share no byte. */
bool tn_disjoint(const tn_operand *a, const tn_operand *b);

/* Whether `later` must stay after `earlier`. A write to lasting state stays after an index check.
 */
bool tn_depends(const tn_trace *trace, const tn_command *earlier, const tn_command *later);

/* How each buffer is used, in an array of the innermost scope. NULL after raising. */
typedef struct {
    int reads, writes;
    int first, last, last_write; /* commands; -1 if there is none */
    bool as_complex;
} tn_uses;
tn_uses *tn_count_uses(const tn_trace *trace);

/* Closes the gaps that removed commands left. */
void tn_compact(tn_trace *trace);

/* Empties the list of commands, for a pass that appends them anew. It gives the old ones, in an
 * array of the innermost scope. NULL after raising. */
tn_command *tn_take_commands(tn_trace *trace);

/* A new command with room for its operands and a copy of its parameters. */
tn_status tn_command_new(tn_trace *trace, tn_command *command, tn_device device,
                         tn_primitive primitive, const char *op, const void *params,
                         size_t params_size, int inputs, int outputs);

/* A new command that copies one operand into another of its dtype. */
tn_status tn_copy_command(tn_trace *trace, tn_command *command, tn_device device,
                          const tn_operand *from, const tn_operand *to);

/* A new command, of this op, that adds up partial sums along their first axis. */
extern const char tn_sum_blocks_op[];
tn_status tn_sum_command(tn_trace *trace, tn_command *command, const tn_operand *sums,
                         const tn_operand *total);

/* Exchanges the last two axes of an operand, if it has two. */
tn_status tn_transpose_operand(tn_trace *trace, tn_operand *operand);

/* An operand that is the first bytes of a buffer. */
tn_status tn_bytes_of(tn_trace *trace, tn_operand *operand, int buffer, size_t bytes);

/* An operand that is the whole of a new temporary, with its axes in `order` or row-major. */
tn_status tn_new_temporary(tn_trace *trace, tn_operand *operand, tn_device space, tn_ints shape,
                           tn_dtype dtype, const int64_t *order);

#endif
