#include "compile/form.h"

#include <stdlib.h>
#include <string.h>

static int access_count(const tn_form *form) {
    return form->input_count + form->output_count;
}

static tn_access *access_at(const tn_form *form, int i) {
    return (tn_access *)(i < form->input_count ? &form->inputs[i]
                                               : &form->outputs[i - form->input_count]);
}

static int64_t form_elements(const tn_form *form) {
    int64_t count = 1;
    for (int i = 0; i < form->rank; i++)
        count *= form->shape[i];
    return count;
}

/* Sets an axis of `form` to a part of an axis of `source`, which steps `scale` times as far. */
static void set_axis(tn_form *form, int axis, const tn_form *source, int from, int64_t size,
                     int64_t scale) {
    form->shape[axis] = size;
    for (int i = 0; i < access_count(form); i++)
        access_at(form, i)->strides[axis] = access_at(source, i)->strides[from] * scale;
}

static void swap_axes(tn_form *form, int a, int b) {
    int64_t size = form->shape[a];
    form->shape[a] = form->shape[b];
    form->shape[b] = size;
    for (int i = 0; i < access_count(form); i++) {
        int64_t *strides = access_at(form, i)->strides, stride = strides[a];
        strides[a] = strides[b];
        strides[b] = stride;
    }
}

static void sort_and_merge_axes(tn_form *form) {
    const int64_t *lead = form->outputs[0].strides;
    for (int i = 1; i < form->rank - form->rows; i++)
        for (int k = i; k > 0 && llabs(lead[k - 1]) < llabs(lead[k]); k--)
            swap_axes(form, k - 1, k);
    int kept = 0;
    for (int axis = 0; axis < form->rank; axis++) {
        bool merges = kept > 0 && axis < form->rank - form->rows;
        for (int i = 0; merges && i < access_count(form); i++)
            merges = access_at(form, i)->strides[kept - 1] ==
                     access_at(form, i)->strides[axis] * form->shape[axis];
        kept += !merges;
        set_axis(form, kept - 1, form, axis,
                 form->shape[axis] * (merges ? form->shape[kept - 1] : 1), 1);
    }
    form->rank = kept;
}

static bool read_axes(const tn_command *command, tn_form *form) {
    int count = tn_operand_count(command), rank = 1;
    for (int i = 0; i < count; i++)
        rank = command->operands[i].rank > rank ? command->operands[i].rank : rank;
    form->rank = 0;
    for (int back = rank; back > 0; back--) {
        int64_t size = 1;
        for (int i = 0; i < count && size == 1; i++)
            size = tn_size_from_end(tn_operand_shape(&command->operands[i]), back);
        for (int i = command->input_count; i < count; i++)
            form->rows |=
                back == 1 && tn_size_from_end(tn_operand_shape(&command->operands[i]), 1) != size;
        if (size == 0 || form->rank == TN_FORM_RANK - 1)
            return false;
        if (size == 1 && !(back == 1 && form->rows))
            continue;
        for (int i = 0; i < count; i++) {
            const tn_operand *operand = &command->operands[i];
            access_at(form, i)->strides[form->rank] =
                tn_size_from_end(tn_operand_shape(operand), back) == 1
                    ? 0
                    : operand->strides[operand->rank - back];
        }
        form->shape[form->rank++] = size;
    }
    return true;
}

bool tn_form_of(const tn_command *command, tn_form *form) {
    if (command->primitive != TN_PRIMITIVE_PROGRAM || tn_is_removed(command) ||
        (((const tn_program *)command->params)->update && command->device == TN_CPU))
        return false;
    memcpy(&form->program, command->params, command->params_size);
    form->op = command->op;
    form->device = command->device;
    form->rows = tn_program_uses_rows(&form->program);
    form->input_count = command->input_count;
    form->output_count = command->output_count;
    for (int i = 0; i < tn_operand_count(command); i++) {
        const tn_operand *operand = &command->operands[i];
        *access_at(form, i) = (tn_access){.buffer = operand->buffer,
                                          .dtype = operand->dtype,
                                          .conj = operand->conj,
                                          .offset = operand->offset};
    }
    for (int i = 0; i < form->output_count; i++)
        form->stored[i] = form->program.outputs[i];
    if (!read_axes(command, form))
        return false;
    sort_and_merge_axes(form);
    return true;
}

tn_operand tn_form_operand(const tn_form *form, const tn_access *access) {
    return (tn_operand){.buffer = access->buffer,
                        .dtype = access->dtype,
                        .conj = access->conj,
                        .rank = form->rank,
                        .offset = access->offset,
                        .shape = (int64_t *)form->shape,
                        .strides = (int64_t *)access->strides};
}

bool tn_is_whole(const tn_form *form, const tn_access *access) {
    bool whole = true;
    for (int axis = 0; axis < form->rank - form->rows; axis++)
        whole &= access->strides[axis] != 0;
    return whole;
}

int tn_whole_inputs(const tn_form *form) {
    int count = 0;
    for (int i = 0; i < form->input_count; i++)
        count += tn_is_whole(form, &form->inputs[i]);
    return count;
}

void tn_form_begin(tn_form *form, const tn_form *like) {
    form->op = like->op;
    form->device = like->device;
    form->rows = like->rows;
    form->rank = like->rank;
    memcpy(form->shape, like->shape, sizeof form->shape);
    form->input_count = form->output_count = 0;
    tn_program_begin(&form->program, like->program.dtype);
}

enum { APART = -1, TANGLED = -2 };

/* The place in `list` of the very elements of `access`; else APART or TANGLED. */
static int find_access(const tn_form *form, const tn_access *list, int count,
                       const tn_access *access) {
    tn_operand wanted = tn_form_operand(form, access);
    int found = APART;
    for (int i = 0; i < count; i++) {
        if (list[i].buffer != access->buffer)
            continue;
        tn_operand other = tn_form_operand(form, &list[i]);
        if (tn_same_layout(&wanted, &other))
            found = i;
        else if (!tn_disjoint(&wanted, &other))
            return TANGLED;
    }
    return found;
}

/* A value as it would come back from memory: a 16-bit float is rounded. */
static tn_register as_stored(tn_program *program, tn_register value, tn_dtype dtype) {
    if (tn_compute_dtype(dtype) == dtype)
        return tn_emit_cast(program, value, dtype);
    return tn_emit_once(program, (tn_instruction){TN_CAST, dtype, {(uint8_t)value}, 0});
}

/* -1 if the load is tangled with a store. */
static tn_register append_load(tn_form *form, const tn_access *access) {
    if (access->known)
        return tn_emit_constant(&form->program, access->value, access->dtype);
    int output = find_access(form, form->outputs, form->output_count, access);
    if (output != APART)
        return output == TANGLED ? -1
                                 : as_stored(&form->program, form->stored[output], access->dtype);
    int input = find_access(form, form->inputs, form->input_count, access);
    if (input < 0)
        form->inputs[input = form->input_count++] = *access;
    return tn_emit_once(&form->program,
                        (tn_instruction){TN_LOAD, access->dtype, {(uint8_t)input}, 0});
}

static tn_register append_instruction(tn_program *program, tn_instruction instruction) {
    bool product = instruction.code == TN_OP_multiply || instruction.code == TN_OP_chain;
    for (int k = 0; product && k < 2 && !tn_isdtype(instruction.dtype, TN_KIND_COMPLEX); k++) {
        const tn_instruction *factor = &program->instructions[instruction.args[k]];
        if (factor->code == TN_CONSTANT && factor->constant == 1 &&
            program->instructions[instruction.args[1 - k]].dtype == instruction.dtype)
            return instruction.args[1 - k];
    }
    return tn_emit_once(program, instruction);
}

bool tn_form_append(tn_form *form, const tn_form *next) {
    int old_inputs = form->input_count;
    tn_register renamed[TN_MAX_INSTRUCTIONS];
    for (int i = 0; i < next->program.count; i++) {
        tn_instruction instruction = next->program.instructions[i];
        for (int k = 0; k < tn_instruction_arity(&instruction); k++)
            instruction.args[k] = (uint8_t)renamed[instruction.args[k]];
        renamed[i] = instruction.code == TN_LOAD
                         ? append_load(form, &next->inputs[instruction.args[0]])
                         : append_instruction(&form->program, instruction);
        if (renamed[i] < 0)
            return false;
    }
    for (int i = 0; i < next->output_count; i++) {
        int place = find_access(form, form->outputs, form->output_count, &next->outputs[i]);
        if (place == TANGLED ||
            find_access(form, form->inputs, old_inputs, &next->outputs[i]) == TANGLED)
            return false;
        place = place == APART ? form->output_count++ : place;
        form->outputs[place] = next->outputs[i];
        form->stored[place] = renamed[next->stored[i]];
    }
    form->rows |= next->rows;
    return !form->program.overflow;
}

void tn_form_drop_output(tn_form *form, int output) {
    for (form->output_count--; output < form->output_count; output++) {
        form->outputs[output] = form->outputs[output + 1];
        form->stored[output] = form->stored[output + 1];
    }
}

bool tn_form_finish(tn_form *form) {
    tn_program *program = &form->program;
    program->output_count = 0;
    for (int i = 0; i < form->output_count; i++)
        tn_emit_store(program, form->stored[i]);
    if (program->overflow)
        return false;
    unsigned loaded = tn_program_prune(program);
    uint8_t renamed[2 * TN_MAX_PROGRAM_INPUTS];
    int kept = 0;
    for (int i = 0; i < form->input_count; i++)
        if (loaded >> i & 1)
            form->inputs[renamed[i] = (uint8_t)kept++] = form->inputs[i];
    form->input_count = kept;
    for (int i = 0; i < program->count; i++)
        if (program->instructions[i].code == TN_LOAD)
            program->instructions[i].args[0] = renamed[program->instructions[i].args[0]];
    for (int i = 0; i < form->output_count; i++)
        form->stored[i] = program->outputs[i];
    /* Some operand must be left that has the whole row, or its length would be lost. */
    bool whole = kept > 0 || !form->rows || form->shape[form->rank - 1] == 1;
    for (int i = 0; !whole && i < form->output_count; i++)
        whole = form->outputs[i].strides[form->rank - 1] != 0;
    return whole && kept <= TN_MAX_PROGRAM_INPUTS;
}

/* Equal programs get equal bytes, padding included. */
static void copy_program(tn_program *copy, const tn_program *program) {
    copy->count = program->count;
    copy->output_count = program->output_count;
    memcpy(copy->outputs, program->outputs, (size_t)program->output_count);
    for (int i = 0; i < program->count; i++) {
        const tn_instruction *from = &program->instructions[i];
        tn_instruction *to = &copy->instructions[i];
        to->code = from->code;
        to->dtype = from->dtype;
        to->constant = from->constant;
        memcpy(to->args, from->args, sizeof to->args);
    }
}

tn_status tn_form_store(tn_trace *trace, const tn_form *form, tn_command *command) {
    tn_command made;
    TN_TRY(tn_command_new(trace, &made, form->device, TN_PRIMITIVE_PROGRAM, form->op, NULL,
                          tn_program_size(&form->program), form->input_count, form->output_count));
    copy_program((tn_program *)made.params, &form->program);
    for (int i = 0; i < access_count(form); i++) {
        tn_operand *operand = &made.operands[i];
        *operand = tn_form_operand(form, access_at(form, i));
        TN_TRY(
            tn_trace_layout(trace, operand, (tn_ints){form->shape, form->rank}, operand->strides));
        if (i >= form->input_count && form->rows && operand->strides[form->rank - 1] == 0)
            operand->shape[form->rank - 1] = 1;
    }
    *command = made;
    return TN_OK;
}

/* Lets a form over the rows of another run beside it, once for each row. */
static void lift(tn_form *form, const tn_form *other) {
    int64_t length = other->rows ? other->shape[other->rank - 1] : 0;
    if (form->rows || length == 0 || form_elements(form) != form_elements(other) / length ||
        form->rank == TN_FORM_RANK)
        return;
    for (int i = 0; i < access_count(form); i++)
        access_at(form, i)->strides[form->rank] = 0;
    form->shape[form->rank++] = length;
    form->rows = true;
}

/* Cuts the axis `back` from the end in two, so that it has `size` and the rest comes before it. */
static bool cut_axis(tn_form *form, int back, int64_t size) {
    int axis = form->rank - back;
    if ((form->rows && back == 1) || form->shape[axis] % size || form->rank == TN_FORM_RANK)
        return false;
    for (int i = form->rank++; i > axis; i--)
        set_axis(form, i, form, i - 1, form->shape[i - 1], 1);
    set_axis(form, axis, form, axis, form->shape[axis] / size, size);
    form->shape[axis + 1] = size;
    return true;
}

bool tn_form_align(tn_form *a, tn_form *b) {
    lift(a, b);
    lift(b, a);
    if (form_elements(a) != form_elements(b))
        return false;
    for (int back = 1; back <= a->rank && back <= b->rank; back++) {
        int64_t a_size = a->shape[a->rank - back], b_size = b->shape[b->rank - back];
        if (a_size != b_size &&
            !(a_size > b_size ? cut_axis(a, back, b_size) : cut_axis(b, back, a_size)))
            return false;
    }
    return a->rank == b->rank;
}
