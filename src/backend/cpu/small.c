/* Runs a small program one instruction at a time, on registers that hold every element. */
#include "backend/cpu/small.h"

#include "backend/cpu/cast.h"
#include "backend/cpu/move.h"
#include "backend/cpu/pointwise.h"
#include "core/memory.h"
#include "kernel/program.h"

enum { ROOM_BYTES = 32 << 10, MOST_ELEMENTS = 2048 };

/* A register. As in a plan, a 16-bit float keeps its bits until a kernel needs it wider. */
typedef struct {
    const char *elements;
    tn_dtype dtype;
} value;

typedef struct {
    const tn_launch *launch;
    const tn_tensor *output;
    const int64_t *strides; /* of every register, along the output's axes */
    int64_t count;
    char *free;     /* the room that is left */
    bool may_write; /* whether a value of its dtype may be made in the output */
    value values[TN_MAX_INSTRUCTIONS];
} machine;

static int64_t padded(int64_t count) {
    return (count + 15) & -16;
}

/* Whether the program has no rows, and the room holds each of its values narrow and wide. */
static bool fits(const tn_program *program, const tn_tensor *output) {
    int64_t bytes = tn_itemsize(output->dtype) + (program->output_count - 1) * tn_itemsize(TN_F32);
    for (int i = 0; i < program->count; i++) {
        int code = program->instructions[i].code;
        tn_dtype dtype = program->instructions[i].dtype;
        if (code == TN_INDEX || code == TN_ROW_SUM || code == TN_ROW_MAX)
            return false;
        bytes += tn_itemsize(dtype) + (tn_compute_dtype(dtype) != dtype ? 4 : 0);
    }
    return output->count <= MOST_ELEMENTS && bytes * padded(output->count) <= ROOM_BYTES;
}

static char *new_register(machine *m, tn_dtype dtype) {
    if (m->may_write && dtype == m->output->dtype)
        return tn_address(m->output);
    char *elements = m->free;
    m->free += padded(m->count) * tn_itemsize(dtype);
    return elements;
}

static value converted(machine *m, value source, tn_dtype dtype) {
    if (source.dtype == dtype)
        return source;
    char *elements = new_register(m, dtype);
    tn_convert(elements, dtype, source.elements, source.dtype, m->count);
    return (value){elements, dtype};
}

/* Moves `source` to elements with `strides` along the axes of `output`. Returns false if it does
 * not broadcast to that shape. */
static bool move_tensor(char *to, const int64_t *strides, const tn_tensor *output,
                        const tn_tensor *source) {
    tn_span spans[TN_MAX_RANK];
    int64_t size = tn_itemsize(source->dtype);
    if (source->rank > output->rank)
        return false;
    for (int i = 0; i < output->rank; i++) {
        int axis = output->rank - 1 - i, own = source->rank - 1 - i;
        bool steps = own >= 0 && source->shape[own] != 1;
        if (steps && source->shape[own] != output->shape[axis])
            return false;
        spans[i] = (tn_span){output->shape[axis], strides[axis] * size,
                             steps ? source->strides[own] * size : 0};
    }
    tn_move(to, tn_address(source), size, spans, output->rank);
    return true;
}

/* The elements are NULL if it cannot be done, here and below. */
static value load(machine *m, const tn_instruction *instruction) {
    const tn_tensor *input = m->launch->inputs.values[instruction->args[0]];
    if (input->conj || input->dtype != instruction->dtype)
        return (value){0};
    bool in_place =
        m->strides == m->output->strides ? tn_steps_like(input, m->output) : tn_is_row_major(input);
    if (in_place && input->count == m->count)
        return (value){tn_address(input), input->dtype};
    char *elements = new_register(m, input->dtype);
    if (input->count == 1)
        tn_fill_elements(elements, tn_address(input), tn_itemsize(input->dtype), m->count);
    else if (!move_tensor(elements, m->strides, m->output, input))
        return (value){0};
    return (value){elements, input->dtype};
}

static value constant(machine *m, const tn_instruction *instruction) {
    _Alignas(16) char element[16];
    tn_dtype dtype = tn_compute_dtype(instruction->dtype);
    char *elements = new_register(m, dtype);
    tn_convert(element, dtype, &instruction->constant, TN_F64, 1);
    tn_fill_elements(elements, element, tn_itemsize(dtype), m->count);
    return (value){elements, dtype};
}

static value conjugate(machine *m, value source) {
    tn_cast_kernel *kernel = TN_SIMD_PICK(tn_cast_kernels)->conjugate[source.dtype];
    if (!kernel)
        return source;
    char *elements = new_register(m, source.dtype);
    kernel(m->count, elements, source.elements);
    return (value){elements, source.dtype};
}

static value apply_row(machine *m, const tn_instruction *instruction, bool is_result) {
    int last = tn_rows[instruction->code].arity - 1;
    value *x = &m->values[instruction->args[0]], *z = &m->values[instruction->args[last > 0]],
          *w = &m->values[instruction->args[last]];
    tn_dtype dtype = instruction->dtype;
    tn_pointwise_kernel *kernel = is_result && dtype == m->output->dtype
                                      ? tn_find_narrow(instruction, x->dtype, z->dtype, w->dtype)
                                      : NULL;
    if (!kernel) {
        *x = converted(m, *x, tn_compute_dtype(x->dtype));
        *z = converted(m, *z, tn_compute_dtype(z->dtype));
        *w = converted(m, *w, tn_compute_dtype(w->dtype));
        kernel = tn_find_pointwise(instruction->code, w->dtype);
        dtype = tn_compute_dtype(dtype);
    }
    if (!kernel)
        return (value){0};
    /* Only a row's kernel may write what it reads, so only from here on is the output free. */
    m->may_write = is_result && m->strides == m->output->strides;
    char *elements = new_register(m, dtype);
    kernel(m->count, elements, x->elements, z->elements, w->elements);
    return (value){elements, dtype};
}

static value execute(machine *m, const tn_instruction *instruction, bool is_result) {
    switch (instruction->code) {
    case TN_LOAD:
        return load(m, instruction);
    case TN_CONSTANT:
        return constant(m, instruction);
    case TN_CAST:
        return converted(m, m->values[instruction->args[0]], instruction->dtype);
    case TN_CONJ:
        return conjugate(m, m->values[instruction->args[0]]);
    default:
        return apply_row(m, instruction, is_result);
    }
}

static void store(machine *m, value result, const tn_tensor *output) {
    result = converted(m, result, output->dtype);
    if (result.elements == tn_address(output))
        return;
    tn_span spans[TN_MAX_RANK];
    int64_t size = tn_itemsize(output->dtype);
    for (int i = 0, axis = output->rank - 1; axis >= 0; i++, axis--)
        spans[i] =
            (tn_span){output->shape[axis], output->strides[axis] * size, m->strides[axis] * size};
    tn_move(tn_address(output), result.elements, size, spans, output->rank);
}

static bool interpret(const tn_launch *launch, const tn_tensor *output) {
    const tn_program *program = launch->params;
    _Alignas(TN_ALIGNMENT) char room[ROOM_BYTES];
    int64_t row_major[TN_MAX_RANK];
    bool one_run = tn_is_one_run(output);
    for (int64_t axis = output->rank - 1, stride = 1; !one_run && axis >= 0; axis--) {
        row_major[axis] = stride;
        stride *= output->shape[axis];
    }
    machine m; /* its values are many, and each is set before it is read */
    m.launch = launch, m.output = output, m.count = output->count;
    m.strides = one_run ? output->strides : row_major;
    m.free = room, m.may_write = false;
    bool alone = program->output_count == 1;
    int last = alone ? program->outputs[0] : program->count - 1;
    for (int i = 0; i <= last; i++) {
        m.values[i] = execute(&m, &program->instructions[i], alone && i == last);
        if (!m.values[i].elements)
            return false;
    }
    for (int k = 0; k < program->output_count; k++)
        store(&m, m.values[program->outputs[k]], launch->outputs.values[k]);
    return true;
}

/* Several outputs must have one shape, and values of their own, which no store can change. */
static bool suits_several(const tn_launch *launch) {
    const tn_program *program = launch->params;
    for (int k = 0; k < program->output_count; k++) {
        const tn_tensor *output = launch->outputs.values[k];
        if (program->instructions[program->outputs[k]].code >= TN_ROW_COUNT || output->conj ||
            !tn_ints_equal(tn_shape_of(output), tn_shape_of(launch->outputs.values[0])))
            return false;
    }
    return true;
}

/* A plain copy needs no registers. */
static bool copy(const tn_tensor *target, const tn_tensor *source) {
    return !source->conj && source->dtype == target->dtype &&
           target->count * tn_itemsize(target->dtype) <= ROOM_BYTES &&
           tn_address(source) != tn_address(target) &&
           move_tensor(tn_address(target), target->strides, target, source);
}

bool tn_run_small_program(const tn_launch *launch) {
    const tn_program *program = launch->params;
    const tn_tensor *output = launch->outputs.values[0];
    const tn_instruction *result = &program->instructions[program->outputs[0]];
    if (program->output_count == 1 ? output->conj : !suits_several(launch))
        return false;
    if (result->code == TN_LOAD && result->dtype == output->dtype)
        return copy(output, launch->inputs.values[result->args[0]]);
    return fits(program, output) && interpret(launch, output);
}
