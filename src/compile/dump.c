/* A plan as text to read, and as a graph for Graphviz. */
#include "compile/compile.h"

#include "core/text.h"
#include "kernel/program.h"

#include <inttypes.h>
#include <tenon/compile.h>

static void write_buffer(FILE *stream, const tn_trace *trace, int index) {
    static const char *const prefixes[] = {"t", "const", "kept", "out", "in", "state"};
    const tn_buffer *buffer = &trace->buffers[index];
    fprintf(stream, "%s%d", buffer->group ? "local" : prefixes[buffer->kind],
            buffer->kind == TN_BUFFER_INPUT ? buffer->input : index);
}

/* Strides and offset are left out where the operand is its whole buffer in row-major order. */
static void write_operand(FILE *stream, const tn_trace *trace, const tn_operand *operand) {
    tn_ints shape = {operand->shape, operand->rank};
    tn_tensor layout = {
        .shape = operand->shape, .strides = operand->strides, .rank = operand->rank, .count = 1};
    write_buffer(stream, trace, operand->buffer);
    fprintf(stream, " %s%s%s", operand->conj ? "conj " : "", tn_dtype_name(operand->dtype),
            tn_ints_text(shape).text);
    if (!tn_is_contiguous(&layout, TN_ROW_MAJOR))
        fprintf(stream, " by %s", tn_ints_text((tn_ints){operand->strides, operand->rank}).text);
    if (operand->offset)
        fprintf(stream, " from %" PRId64, operand->offset);
}

static const char *instruction_name(const tn_instruction *instruction) {
    static const char *const others[] = {"load", "constant", "index",  "cast",
                                         "conj", "row_sum",  "row_max"};
    return instruction->code < TN_ROW_COUNT ? tn_rows[instruction->code].name
                                            : others[instruction->code - TN_ROW_COUNT];
}

static void write_value(FILE *stream, const tn_program *program, int value) {
    const tn_instruction *instruction = &program->instructions[value];
    if (instruction->code == TN_LOAD)
        fprintf(stream, "x%d", instruction->args[0]);
    else if (instruction->code == TN_CONSTANT)
        fprintf(stream, "%g", instruction->constant);
    else
        fprintf(stream, "r%d", value);
}

static void write_program(FILE *stream, const tn_program *program) {
    for (int i = 0; i < program->count; i++) {
        const tn_instruction *instruction = &program->instructions[i];
        if (instruction->code == TN_LOAD || instruction->code == TN_CONSTANT)
            continue;
        fprintf(stream, "      r%d = %s(", i, instruction_name(instruction));
        for (int k = 0; k < tn_instruction_arity(instruction); k++) {
            fputs(k ? ", " : "", stream);
            write_value(stream, program, instruction->args[k]);
        }
        fprintf(stream, "%s%s)\n", instruction->code == TN_CAST ? ", " : "",
                instruction->code == TN_CAST ? tn_dtype_name(instruction->dtype) : "");
    }
}

static void write_command(FILE *stream, const tn_trace *trace, const tn_command *command) {
    bool is_program = command->primitive == TN_PRIMITIVE_PROGRAM;
    fprintf(stream, "  %s: %s%s%s%s\n", tn_primitive_name(command->primitive), command->op,
            command->device ? ", on " : "", command->device ? tn_device_name(command->device) : "",
            command->undoable ? ", undone if an index is bad" : "");
    for (int k = 0; k < tn_operand_count(command); k++) {
        if (k < command->input_count)
            fprintf(stream, "      x%d = ", k);
        else if (is_program && k == command->input_count)
            write_program(stream, command->params);
        fputs(k < command->input_count ? "" : "      ", stream);
        write_operand(stream, trace, &command->operands[k]);
        if (k >= command->input_count) {
            fputs(is_program ? " <- " : " <- result", stream);
            if (is_program)
                write_value(
                    stream, command->params,
                    ((const tn_program *)command->params)->outputs[k - command->input_count]);
        }
        fputs("\n", stream);
    }
}

static void write_group_title(FILE *stream, const tn_schedule *schedule, int number) {
    const tn_row_group *group = &schedule->groups[number - 1];
    const tn_command *first = &schedule->trace.commands[group->first];
    fprintf(stream, "%" PRId64 " rows in %d blocks", group->rows, group->blocks);
    if (first->kernel)
        fprintf(stream, " of kernel %d, with %" PRId64 " bytes of shared memory", first->kernel,
                group->part_bytes);
    else
        fprintf(stream, " on %d thread%s", group->parts, group->parts == 1 ? "" : "s");
}

static void write_text(FILE *stream, const void *context) {
    const tn_compiled_plan *plan = context;
    const tn_trace *trace = &plan->schedule.trace;
    fprintf(stream, "%d launches, from %d recorded, in %" PRId64 " bytes of work space\n",
            tn_launch_count(&plan->schedule), plan->launches_recorded,
            tn_work_bytes(&plan->schedule));
    for (int i = 0; i < trace->command_count; i++) {
        int group = trace->commands[i].group;
        bool starts = i == 0 || group != trace->commands[i - 1].group;
        if (starts && group)
            write_group_title(stream, &plan->schedule, group);
        fputs(!starts ? "" : group ? ":\n" : "one after another:\n", stream);
        write_command(stream, trace, &trace->commands[i]);
    }
}

typedef struct {
    const tn_schedule *schedule;
    int *writers; /* by buffer: the latest command to write it, plus 1 */
} graph;

static void write_node(FILE *stream, const tn_command *command, int index) {
    fprintf(stream, "    c%d [label=\"%s: %s", index, tn_primitive_name(command->primitive),
            command->op);
    const tn_program *program = command->primitive == TN_PRIMITIVE_PROGRAM ? command->params : NULL;
    for (int i = 0; program && i < program->count; i++)
        if (program->instructions[i].code != TN_LOAD &&
            program->instructions[i].code != TN_CONSTANT)
            fprintf(stream, "\\n%s", instruction_name(&program->instructions[i]));
    fputs("\"];\n", stream);
}

/* A value is an edge from the command that last wrote its buffer, or else from that buffer. */
static void write_edges(FILE *stream, const graph *g, int index) {
    const tn_trace *trace = &g->schedule->trace;
    const tn_command *command = &trace->commands[index];
    for (int k = 0; k < tn_operand_count(command); k++) {
        const tn_operand *operand = &command->operands[k];
        int writer = g->writers[operand->buffer];
        bool writes = k >= command->input_count,
             own = trace->buffers[operand->buffer].kind == TN_BUFFER_TEMPORARY;
        g->writers[operand->buffer] = writes ? index + 1 : writer;
        if (writes ? !own : !writer) {
            fprintf(stream, "  b%d_%d [shape=ellipse, label=\"", operand->buffer, writes);
            write_buffer(stream, trace, operand->buffer);
            fputs("\"];\n", stream);
        }
        if (writes && !own)
            fprintf(stream, "  c%d -> b%d_1;\n", index, operand->buffer);
        else if (!writes)
            fprintf(stream, "  %c%d%s -> c%d [label=\"%s\"];\n", writer ? 'c' : 'b',
                    writer ? writer - 1 : operand->buffer, writer ? "" : "_0", index,
                    tn_ints_text((tn_ints){operand->shape, operand->rank}).text);
        else if (writer && writer - 1 != index && !tn_covers(trace, operand))
            fprintf(stream, "  c%d -> c%d [style=dashed];\n", writer - 1, index);
    }
}

static void write_graph(FILE *stream, const void *context) {
    const graph *g = context;
    const tn_trace *trace = &g->schedule->trace;
    fputs("digraph plan {\n  node [shape=box];\n", stream);
    for (int i = 0; i < trace->command_count; i++) {
        const tn_command *command = &trace->commands[i];
        const tn_row_group *group =
            command->group ? &g->schedule->groups[command->group - 1] : NULL;
        if (group && group->first == i) {
            fprintf(stream, "  subgraph cluster_%d {\n    label=\"", command->group);
            write_group_title(stream, g->schedule, command->group);
            fputs("\";\n", stream);
        }
        write_node(stream, command, i);
        fputs(group && group->first + group->count == i + 1 ? "  }\n" : "", stream);
    }
    for (int i = 0; i < trace->command_count; i++)
        write_edges(stream, g, i);
    fputs("}\n", stream);
}

char *tn_compile_dump(tn_function *compiled, tn_dump_format format) {
    char *text = NULL;
    tn_scope_begin();
    const tn_compiled_plan *plan = tn_latest_plan("compile_dump", compiled);
    graph g = {plan ? &plan->schedule : NULL,
               plan ? tn_scope_alloc((size_t)plan->schedule.trace.buffer_count, sizeof(int))
                    : NULL};
    if (g.writers)
        text = format == TN_DUMP_GRAPHVIZ ? tn_print_to_string(write_graph, &g)
                                          : tn_print_to_string(write_text, plan);
    tn_scope_end_status();
    return text;
}
