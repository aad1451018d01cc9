/* The stages of a joint kernel that are programs and lookups. */
#include "backend/gpu/words.h"
#include "compile/gpu/joint.h"
#include "kernel/index.h"

#include <inttypes.h>

enum { VECTOR = 4, MOST_UNROLLED = 16 };

tn_extent tn_extent_of(const tn_stage *stage, const tn_operand *operand, int axis) {
    const tn_row_group *group = stage->group;
    if (axis != operand->split)
        return (tn_extent){operand->shape[axis], operand->shape[axis], 0};
    int64_t per_row = operand->shape[axis] / group->rows;
    return (tn_extent){per_row * group->block_rows,
                       per_row * (group->rows - (group->blocks - 1) * group->block_rows), per_row};
}

void tn_define_extent(FILE *source, const char *name, tn_extent extent) {
    if (extent.most == extent.last)
        tn_gpu_define(source, name, "%" PRId64, extent.most);
    else
        tn_gpu_define(source, name, "(%" PRId64 " * rows)", extent.per_row);
}

bool tn_can_pack(const tn_stage *stage, int k, int count, int64_t stride, int64_t others) {
    int64_t size = tn_itemsize(stage->command->operands[k].dtype),
            bytes = tn_least(count * size, 16);
    return count > 1 && stride == 1 && stage->operands[k].alignment >= bytes &&
           others * size % bytes == 0;
}

bool tn_program_shape(const tn_command *command, tn_dims *shape) {
    shape->rank = 1;
    for (int k = 0; k < tn_operand_count(command); k++)
        shape->rank =
            command->operands[k].rank > shape->rank ? command->operands[k].rank : shape->rank;
    for (int axis = 0; axis < shape->rank; axis++) {
        shape->sizes[axis] = 1;
        for (int k = 0; k < tn_operand_count(command) && shape->sizes[axis] == 1; k++)
            shape->sizes[axis] =
                tn_size_from_end(tn_operand_shape(&command->operands[k]), shape->rank - axis);
    }
    bool by_rows = tn_program_uses_rows(command->params);
    for (int k = 0; k < command->output_count; k++)
        by_rows |= tn_size_from_end(tn_operand_shape(&tn_outputs_of(command)[k]), 1) !=
                   shape->sizes[shape->rank - 1];
    return by_rows;
}

typedef struct {
    FILE *source;
    const tn_stage *stage;
    const tn_command *command;
    const tn_program *program;
    tn_dims shape; /* of a block; only its first axis longer than 1 can be cut */
    int vector;    /* the elements that a thread takes at once */
} program_writer;

static int64_t stride_of(const program_writer *w, int k, int axis) {
    const tn_operand *operand = &w->command->operands[k];
    int own = axis - w->shape.rank + operand->rank;
    return own < 0 || operand->shape[own] == 1 ? 0 : operand->strides[own];
}

/* Gives each of the first `rank` axes its index, i0 and so on, from the place `at` among them. */
static void write_indices(const program_writer *w, int rank) {
    int64_t inner = 1;
    for (int axis = rank - 1; axis >= 0; inner *= w->shape.sizes[axis--])
        fprintf(w->source, "        const int i%d = at / %" PRId64 " %% %" PRId64 ";\n", axis,
                inner, w->shape.sizes[axis]);
}

static void write_move(const program_writer *w, int k) {
    bool reads = k < w->command->input_count;
    bool guarded = !reads && !w->command->unguarded &&
                   tn_is_lasting(&w->stage->trace->buffers[w->command->operands[k].buffer]);
    int last = w->shape.rank - 1;
    int64_t others = 0;
    for (int axis = 0; axis < last; axis++)
        others |= stride_of(w, k, axis);
    fprintf(w->source, "        %s{ %s(%d, %d, %d, x%d[v], 0", guarded ? "if (allowed) " : "",
            reads ? "READ" : "WRITE", k, w->vector,
            tn_can_pack(w->stage, k, w->vector, stride_of(w, k, last), others), k);
    for (int axis = 0; axis <= last; axis++)
        if (stride_of(w, k, axis))
            fprintf(w->source, " + i%d * %" PRId64, axis, stride_of(w, k, axis));
    fprintf(w->source, ", %" PRId64 ") }\n", stride_of(w, k, last));
}

static bool is_reduction(const tn_instruction *instruction) {
    return instruction->code == TN_ROW_SUM || instruction->code == TN_ROW_MAX;
}

/* Loads the inputs, and works out the registers before `end`. What is not needed, the compiler
 * drops. */
static void write_instructions(const program_writer *w, int end) {
    for (int k = 0; k < w->command->input_count; k++)
        write_move(w, k);
    fprintf(w->source, "        UNROLL for (int v = 0; v < %d; v++) {\n", w->vector);
    for (int i = 0; i < end; i++) {
        const tn_instruction *instruction = &w->program->instructions[i];
        fprintf(w->source, "            const VALUE(%s) r%d = ", tn_dtype_name(instruction->dtype),
                i);
        if (instruction->code == TN_LOAD)
            fprintf(w->source, "x%d[v]", instruction->args[0]);
        else if (instruction->code == TN_INDEX)
            fprintf(w->source, "i%d", w->shape.rank - 1);
        else if (is_reduction(instruction))
            fprintf(w->source, "total%d", i);
        else
            tn_gpu_write_value(w->source, w->program, i, "r");
        fputs(";\n", w->source);
    }
}

static void write_results(const program_writer *w) {
    write_instructions(w, w->program->count);
    for (int k = 0; k < w->command->output_count; k++)
        fprintf(w->source, "            x%d[v] = r%d;\n", w->command->input_count + k,
                w->program->outputs[k]);
    fputs("        }\n", w->source);
}

/* Stores the outputs that run along the last axis, or the others. */
static void write_stores(const program_writer *w, bool along) {
    for (int k = w->command->input_count; k < tn_operand_count(w->command); k++)
        if ((stride_of(w, k, w->shape.rank - 1) != 0) == along)
            write_move(w, k);
}

static void begin_row_loop(const program_writer *w) {
    int last = w->shape.rank - 1;
    fprintf(w->source, "        UNROLL_BY(%d) for (int i%d = 0; i%d < %" PRId64 "; i%d++) {\n",
            w->shape.sizes[last] <= MOST_UNROLLED ? MOST_UNROLLED : 4, last, last,
            w->shape.sizes[last], last);
}

/* A thread goes along its row once for each reduction, and once more for the outputs. */
static void write_row(const program_writer *w) {
    for (int i = 0; i < w->program->count; i++) {
        const tn_instruction *instruction = &w->program->instructions[i];
        if (!is_reduction(instruction))
            continue;
        const char *type = tn_dtype_name(tn_compute_dtype(instruction->dtype));
        bool sums = instruction->code == TN_ROW_SUM;
        fprintf(w->source, "        %s total%d = %s;\n", type, i, sums ? "0" : "-INFINITY");
        begin_row_loop(w);
        write_instructions(w, i);
        fprintf(w->source, "            total%d = %s_%s(total%d, r%d);\n        }}\n", i,
                sums ? "add" : "greatest", type, i, instruction->args[0]);
    }
    begin_row_loop(w);
    write_results(w);
    write_stores(w, true);
    fputs("        }\n", w->source);
}

/* Makes the shape that of a block, and gives the number of places in its first `rank` axes. */
static tn_extent cut_shape(program_writer *w, int rank) {
    const tn_operand *output = tn_outputs_of(w->command);
    tn_extent count = {1, 1, output->split >= 0};
    for (int axis = 0; axis < rank; axis++) {
        int own = axis - w->shape.rank + output->rank;
        int64_t size = w->shape.sizes[axis];
        tn_extent extent = own >= 0 && own == output->split ? tn_extent_of(w->stage, output, own)
                                                            : (tn_extent){size, size, size};
        w->shape.sizes[axis] = extent.most;
        count = (tn_extent){count.most * extent.most, count.last * extent.last,
                            count.per_row * extent.per_row};
    }
    return count;
}

static bool works_in_place(const tn_command *command) {
    for (int i = 0; i < command->input_count; i++)
        for (int k = 0; k < command->output_count; k++)
            if (command->operands[i].buffer == tn_outputs_of(command)[k].buffer)
                return true;
    return false;
}

/* The work at the place `at`, which is an element or a row. */
static void write_body(const program_writer *w, bool by_rows) {
    write_indices(w, w->shape.rank - by_rows);
    for (int k = 0; k < tn_operand_count(w->command); k++)
        fprintf(w->source, "        VALUE(TYPE_%d) x%d[%d];\n", k, k, w->vector);
    if (by_rows) {
        write_row(w);
    } else {
        write_results(w);
        write_stores(w, true);
    }
    write_stores(w, false);
    fputs("    }\n", w->source);
}

/* With no branch between turns their loads overlap. So where it does no harm, a thread that is past
 * the end does the last place again. */
static void begin_turns(const program_writer *w, tn_extent count, bool by_rows) {
    int64_t turns = tn_ceiling(count.most / w->vector, w->stage->threads);
    int unrolled = by_rows ? 1 : (int)tn_ceiling(MOST_UNROLLED, w->program->count);
    bool repeats =
        turns > 2 && unrolled > 1 && count.last >= w->vector && !works_in_place(w->command);
    fprintf(w->source,
            "    const u32 end = COUNT / %d * %d;\n"
            "    UNROLL_BY(%d) for (int turn = 0; turn < %" PRId64 "; turn++) {\n"
            "        u32 at = (turn * BLOCK_THREADS + thread) * %d;\n",
            w->vector, w->vector, unrolled, turns, w->vector);
    if (repeats)
        fprintf(w->source, "        at = LESSER(at, end - %d);\n", w->vector);
    else
        fputs("        if (at >= end)\n            continue;\n", w->source);
}

void tn_write_program_stage(FILE *source, tn_stage *stage) {
    program_writer w = {source, stage, stage->command, stage->command->params, .vector = 1};
    bool by_rows = tn_program_shape(w.command, &w.shape);
    tn_extent count = cut_shape(&w, w.shape.rank - by_rows);
    int64_t width = w.shape.sizes[w.shape.rank - 1];
    for (int vector = 2; !by_rows && vector <= VECTOR; vector *= 2)
        if ((width % vector == 0 || width == count.most) &&
            count.most >= (int64_t)vector * stage->threads)
            w.vector = vector;
    stage->busy_threads = (int)tn_least(count.most / w.vector, stage->threads);

    tn_define_extent(source, "COUNT", count);
    fputs("LINKAGE void NAME(PARAMETERS) {\n    thread &= BLOCK_THREADS - 1;\n", source);
    begin_turns(&w, count, by_rows);
    write_body(&w, by_rows);
    if (!tn_divides(w.vector, count)) {
        w.vector = 1;
        fputs("    const u32 at = end + BLOCK_THREADS - 1 - thread;\n    if (at < COUNT) {\n",
              source);
        write_body(&w, by_rows);
    }
    fputs("}\n", source);
}

void tn_write_lookup_stage(FILE *source, tn_stage *stage) {
    const tn_lookup *lookup = stage->command->params;
    const tn_operand *table = stage->command->operands, *index = table + 1, *values = table + 2;
    tn_extent height = tn_extent_of(stage, table, 0);
    stage->busy_threads = (int)tn_least(height.most, stage->threads);
    tn_define_extent(source, "HEIGHT", height);
    const struct {
        const char *name;
        int64_t value;
    } numbers[] = {{"GATHERS", stage->command->primitive == TN_PRIMITIVE_GATHER},
                   {"WIDTH", table->shape[1]},
                   {"TABLE_ROW", table->strides[0]},
                   {"TABLE_COLUMN", table->strides[1]},
                   {"INDEX_ROW", index->strides[0]},
                   {"VALUE_ROW", values->strides[0]},
                   {"AXIS", lookup->indexed[0].named},
                   {"IS_UNSIGNED", index->dtype == TN_U64},
                   {"WRAPS", !lookup->from_start && index->dtype != TN_U64}};
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++)
        tn_gpu_define(source, numbers[i].name, "(%" PRId64 ")", numbers[i].value);
    tn_gpu_include(source, "joint/lookup.cl");
}
