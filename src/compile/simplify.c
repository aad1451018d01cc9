/* Removing work that is repeated, constant, or a read of a known value. */
#include "compile/execute.h"
#include "compile/form.h"
#include "compile/passes.h"
#include "core/storage.h"

#include <string.h>

enum {
    FOLDED_BYTES = 1 << 20, /* the largest result that a plan keeps in place of computing it */
    MAX_PATCHES = 8
};

static bool is_own(const tn_buffer *buffer) {
    return buffer->kind == TN_BUFFER_TEMPORARY || buffer->kind == TN_BUFFER_OUTPUT;
}

/* Going backward, the last value keeps the buffer's name, which is what a result refers to. */
tn_status tn_rename_overwritten(tn_trace *trace) {
    int *names = tn_scope_alloc((size_t)trace->buffer_count, sizeof(int));
    const tn_uses *uses = tn_count_uses(trace);
    if (!names || !uses)
        return TN_ERROR_OUT_OF_MEMORY;
    for (int i = 0; i < trace->buffer_count; i++)
        names[i] = i;
    for (int i = trace->command_count - 1; i >= 0; i--) {
        const tn_command *command = &trace->commands[i];
        for (int k = tn_operand_count(command) - 1; k >= 0; k--) {
            tn_operand *operand = &command->operands[k];
            int buffer = operand->buffer;
            operand->buffer = names[buffer];
            bool overwrites =
                k >= command->input_count && command->primitive != TN_PRIMITIVE_SCATTER &&
                command->primitive != TN_PRIMITIVE_COLLECTIVE && tn_covers(trace, operand);
            if (overwrites && is_own(&trace->buffers[buffer]) && uses[buffer].first < i &&
                (names[buffer] =
                     tn_trace_add_buffer(trace, TN_BUFFER_TEMPORARY, trace->buffers[buffer].space,
                                         trace->buffers[buffer].bytes)) < 0)
                return TN_ERROR_OUT_OF_MEMORY;
        }
    }
    return TN_OK;
}

/* A buffer that was filled with one value, and the patches written over that since. */
typedef struct {
    bool active, needed; /* it is being followed; something has read the fill itself */
    int command;
    tn_dtype dtype;
    double value;
    int patch_count;
    int64_t patched_bytes;
    const tn_operand *patches[MAX_PATCHES];
} fill;

typedef struct {
    int name;       /* the buffer that stands for it */
    int last_write; /* so far, plus 1 */
    fill *fill;
} buffer_state;

typedef struct {
    tn_trace *trace;
    const tn_uses *uses;
    buffer_state *buffers;
    char **addresses;             /* of the constants */
    tn_table commands, constants; /* by hash */
} simplifier;

static bool misses_patches(const fill *f, const tn_operand *operand) {
    for (int i = 0; i < f->patch_count; i++)
        if (!tn_disjoint(f->patches[i], operand))
            return false;
    return true;
}

/* Whether every element of an input has one value, which a program's constant can hold. */
static bool find_value(const simplifier *s, const tn_operand *input, double *value) {
    const fill *f = s->buffers[input->buffer].fill;
    int64_t size = tn_itemsize(input->dtype);
    if (input->conj)
        return false;
    if (f && f->active && f->dtype == input->dtype && misses_patches(f, input)) {
        *value = f->value;
        return true;
    }
    if (s->trace->buffers[input->buffer].kind != TN_BUFFER_CONSTANT ||
        tn_space_of(s->trace, input) != TN_CPU || tn_footprint(input) != size)
        return false;
    tn_number number =
        tn_load_number(s->addresses[input->buffer] + input->offset * size, input->dtype);
    *value = tn_number_to_double(number);
    return number.kind == TN_NUMBER_FLOAT ||
           (number.kind != TN_NUMBER_COMPLEX && *value > -0x1p53 && *value < 0x1p53);
}

static tn_status simplify_program(simplifier *s, tn_command *command) {
    tn_form form, simple;
    if (!tn_form_of(command, &form))
        return TN_OK;
    for (int i = 0; i < form.input_count; i++)
        form.inputs[i].known = find_value(s, &command->operands[i], &form.inputs[i].value);
    tn_form_begin(&simple, &form);
    return tn_form_append(&simple, &form) && tn_form_finish(&simple)
               ? tn_form_store(s->trace, &simple, command)
               : TN_OK;
}

static const tn_instruction *filled_constant(const tn_trace *trace, const tn_command *command) {
    const tn_program *program = command->params;
    if (command->primitive != TN_PRIMITIVE_PROGRAM || command->output_count != 1 ||
        program->count != 1)
        return NULL;
    const tn_operand *output = tn_outputs_of(command);
    const tn_instruction *only = &program->instructions[0];
    bool exact = tn_compute_dtype(output->dtype) == output->dtype || only->constant == 0 ||
                 only->constant == 1;
    return only->code == TN_CONSTANT && exact && !output->conj &&
                   is_own(&trace->buffers[output->buffer]) && tn_covers(trace, output)
               ? only
               : NULL;
}

/* A fill that is wholly patched before anything reads it is removed. */
static void add_patch(simplifier *s, fill *f, const tn_operand *patch) {
    f->active = f->patch_count < MAX_PATCHES && misses_patches(f, patch);
    if (!f->active)
        return;
    f->patches[f->patch_count++] = patch;
    f->patched_bytes += tn_footprint(patch);
    if (!f->needed && (size_t)f->patched_bytes == s->trace->buffers[patch->buffer].bytes)
        tn_remove(&s->trace->commands[f->command]);
}

static tn_status follow_writes(simplifier *s, int index) {
    const tn_command *command = &s->trace->commands[index];
    for (int k = 0; k < tn_operand_count(command); k++) {
        buffer_state *state = &s->buffers[command->operands[k].buffer];
        if (k >= command->input_count)
            state->last_write = index + 1;
        if (state->fill && state->fill->active && k >= command->input_count)
            add_patch(s, state->fill, &command->operands[k]);
        else if (state->fill)
            state->fill->needed = true;
    }
    const tn_instruction *constant = filled_constant(s->trace, command);
    if (!constant)
        return TN_OK;
    fill *f = s->buffers[tn_outputs_of(command)->buffer].fill = tn_scope_alloc(1, sizeof *f);
    if (!f)
        return TN_ERROR_OUT_OF_MEMORY;
    *f = (fill){.active = true,
                .command = index,
                .dtype = tn_outputs_of(command)->dtype,
                .value = constant->constant};
    return TN_OK;
}

/* Whether each output is a value: the whole of a buffer that nothing else writes. */
static bool makes_values(const simplifier *s, const tn_command *command, bool temporary) {
    for (int k = 0; k < command->output_count; k++) {
        const tn_operand *output = &tn_outputs_of(command)[k];
        const tn_buffer *buffer = &s->trace->buffers[output->buffer];
        if (s->uses[output->buffer].writes != 1 || !tn_covers(s->trace, output) ||
            (temporary ? buffer->kind != TN_BUFFER_TEMPORARY : !is_own(buffer)))
            return false;
    }
    return true;
}

static bool is_constant(const simplifier *s, const tn_command *command) {
    if (tn_checks_indices(command) || !makes_values(s, command, true) ||
        filled_constant(s->trace, command))
        return false;
    for (int k = 0; k < tn_operand_count(command); k++) {
        const tn_buffer *buffer = &s->trace->buffers[command->operands[k].buffer];
        if (k < command->input_count
                ? buffer->kind != TN_BUFFER_CONSTANT
                : buffer->bytes > FOLDED_BYTES && command->primitive != TN_PRIMITIVE_TRANSFER)
            return false;
    }
    return true;
}

/* A constant that is one value stays on the host, where later programs can take it in. */
static bool move_to_host(const simplifier *s, tn_command *command) {
    bool can = command->primitive == TN_PRIMITIVE_PROGRAM && command->device != TN_CPU &&
               makes_values(s, command, true);
    for (int k = 0; can && k < tn_operand_count(command); k++) {
        const tn_buffer *buffer = &s->trace->buffers[command->operands[k].buffer];
        can = k < command->input_count
                  ? buffer->kind == TN_BUFFER_CONSTANT && buffer->space == TN_CPU
                  : tn_elements(&command->operands[k]) == 1;
    }
    for (int k = 0; can && k < command->output_count; k++)
        s->trace->buffers[tn_outputs_of(command)[k].buffer].space = command->device = TN_CPU;
    return can;
}

/* Has the first constant with the same bytes stand for this one, so that work on them repeats. */
static tn_status note_constant(simplifier *s, int index) {
    const tn_buffer *buffers = s->trace->buffers;
    size_t bytes = buffers[index].bytes;
    s->addresses[index] = buffers[index].storage->data;
    if (buffers[index].space != TN_CPU || bytes == 0 || bytes > FOLDED_BYTES)
        return TN_OK;
    uint64_t hash = tn_mix_bytes(bytes, s->addresses[index], bytes) | 1;
    int twin = tn_table_find(&s->constants, hash);
    if (twin < 0 || buffers[twin].bytes != bytes ||
        memcmp(s->addresses[twin], s->addresses[index], bytes) != 0)
        return tn_table_set(&s->constants, hash, index);
    s->buffers[index].name = twin;
    return TN_OK;
}

static tn_status fold(simplifier *s, tn_command *command) {
    for (int k = 0; k < command->output_count; k++) {
        int index = tn_outputs_of(command)[k].buffer;
        tn_buffer *buffer = &s->trace->buffers[index];
        if (!(buffer->storage = tn_storage_in(buffer->space, buffer->bytes)))
            return tn_raised();
        buffer->kind = TN_BUFFER_CONSTANT;
        s->addresses[index] = buffer->storage->data;
    }
    TN_TRY(tn_run_command(s->trace, command, s->addresses));
    for (int k = 0; k < command->output_count; k++)
        TN_TRY(note_constant(s, tn_outputs_of(command)[k].buffer));
    tn_remove(command);
    return TN_OK;
}

static uint64_t hash_of(const tn_command *command) {
    uint64_t hash = command->primitive;
    if (command->primitive == TN_PRIMITIVE_PROGRAM)
        hash = tn_mix_bytes(hash, command->params, command->params_size);
    for (int k = 0; k < tn_operand_count(command); k++) {
        const tn_operand *operand = &command->operands[k];
        hash = tn_mix(tn_mix(hash, k < command->input_count ? (uint64_t)operand->buffer : 0),
                      (uint64_t)operand->offset);
        for (int i = 0; i < operand->rank; i++)
            hash = tn_mix(hash, (uint64_t)operand->shape[i]);
    }
    return hash | 1;
}

static bool repeats(const simplifier *s, const tn_command *command, int earlier) {
    const tn_command *old = &s->trace->commands[earlier];
    if (old->primitive != command->primitive || old->device != command->device ||
        old->input_count != command->input_count || old->output_count != command->output_count ||
        old->params_size != command->params_size ||
        memcmp(old->params, command->params, old->params_size) != 0)
        return false;
    for (int k = 0; k < tn_operand_count(command); k++) {
        const tn_operand *a = &old->operands[k], *b = &command->operands[k];
        if (!tn_same_layout(a, b) || tn_space_of(s->trace, a) != tn_space_of(s->trace, b) ||
            (k < command->input_count &&
             (a->buffer != b->buffer || s->buffers[a->buffer].last_write > earlier)))
            return false;
    }
    return true;
}

static tn_status simplify_command(simplifier *s, int index) {
    tn_command *command = &s->trace->commands[index];
    for (int k = 0; k < command->input_count; k++)
        command->operands[k].buffer = s->buffers[command->operands[k].buffer].name;
    TN_TRY(simplify_program(s, command));
    if (move_to_host(s, command) || is_constant(s, command))
        return fold(s, command);
    uint64_t hash = hash_of(command);
    int earlier = tn_table_find(&s->commands, hash);
    if (earlier >= 0 && makes_values(s, command, true) && repeats(s, command, earlier)) {
        for (int k = 0; k < command->output_count; k++)
            s->buffers[tn_outputs_of(command)[k].buffer].name =
                tn_outputs_of(&s->trace->commands[earlier])[k].buffer;
        tn_remove(command);
        return TN_OK;
    }
    if (makes_values(s, command, false))
        TN_TRY(tn_table_set(&s->commands, hash, index));
    return follow_writes(s, index);
}

tn_status tn_simplify(tn_trace *trace) {
    size_t count = (size_t)trace->buffer_count;
    simplifier s = {.trace = trace, .uses = tn_count_uses(trace)};
    s.buffers = tn_scope_alloc(count, sizeof *s.buffers);
    s.addresses = tn_scope_alloc(count, sizeof *s.addresses);
    if (!s.uses || !s.buffers || !s.addresses)
        return TN_ERROR_OUT_OF_MEMORY;
    tn_status status = TN_OK;
    for (int i = 0; !status && i < trace->buffer_count; i++) {
        s.buffers[i].name = i;
        if (trace->buffers[i].kind == TN_BUFFER_CONSTANT)
            status = note_constant(&s, i);
    }
    for (int i = 0; !status && i < trace->command_count; i++)
        status = simplify_command(&s, i);
    tn_table_free(&s.commands);
    tn_table_free(&s.constants);
    tn_compact(trace);
    return status;
}
