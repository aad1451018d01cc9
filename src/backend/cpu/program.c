/* The loop engine's entry. An eager op on row-major tensors that fit the caches goes straight to
 * its kernel; any other launch is planned and run in tiles. */
#include "backend/cpu/cpu.h"

#include "backend/cpu/arithmetic.h"
#include "backend/cpu/move.h"
#include "backend/cpu/plan.h"
#include "backend/cpu/threads.h"
#include "backend/cpu/update.h"
#include "core/memory.h"

#include <string.h>

enum {
    MOST_ELEMENTS = 1 << 20, /* beyond this, tiles may gain from prefetching and streaming */
    SPREAD_BYTES = 4096,     /* the room to repeat a one-element operand in */
    GRAIN = 64,              /* elements; threads get multiples, and so share no cache line */
    MAX_ARITY = 3
};

/* An operand of the one instruction. */
typedef struct {
    const char *elements;
    tn_dtype dtype;
    bool single; /* one element, where the output has more */
    _Alignas(TN_MAX_ITEMSIZE) char constant[TN_MAX_ITEMSIZE];
} leaf;

/* All that a worker needs, in the one cache line that it has to fetch. */
typedef struct {
    _Alignas(TN_ALIGNMENT) tn_pointwise_kernel *kernel;
    int64_t count;
    char *result;
    const char *arguments[MAX_ARITY];
    uint8_t result_size, strides[MAX_ARITY];
} call;

static inline bool is_row_major(const tn_tensor *t) {
    int64_t stride = 1;
    for (int i = t->rank - 1; i >= 0; i--) {
        if (t->strides[i] != stride && t->shape[i] != 1)
            return false;
        stride *= t->shape[i];
    }
    return !t->conj;
}

/* Returns false unless `r` is a constant, or a load of one element or `count` adjacent ones. */
static inline __attribute__((always_inline)) bool find_leaf(const tn_launch *launch, tn_register r,
                                                            int64_t count, leaf *found) {
    const tn_instruction *source = &((const tn_program *)launch->params)->instructions[r];
    found->dtype = source->dtype;
    if (source->code == TN_LOAD) {
        const tn_tensor *input = launch->inputs.values[source->args[0]];
        found->elements = tn_address(input);
        found->single = input->count != count;
        return input->dtype == source->dtype && is_row_major(input) &&
               (input->count == count || input->count == 1);
    }
    if (source->code != TN_CONSTANT || tn_compute_dtype(source->dtype) != source->dtype)
        return false;
    tn_convert(found->constant, source->dtype, &source->constant, TN_F64, 1);
    found->elements = found->constant;
    found->single = count != 1;
    return true;
}

/* Repeats a single element `count` times in `room`, if it fits. */
static inline bool spread(leaf *operand, int64_t count, char *room) {
    if (!operand->single)
        return true;
    if (count * tn_itemsize(operand->dtype) > SPREAD_BYTES)
        return false;
    tn_fill_elements(room, operand->elements, tn_itemsize(operand->dtype), count);
    operand->elements = room;
    operand->single = false;
    return true;
}

static void call_part(void *context, int64_t begin, int64_t end, int part) {
    (void)part;
    const call *c = context;
    int64_t first = begin * GRAIN, last = end * GRAIN < c->count ? end * GRAIN : c->count;
    c->kernel(last - first, c->result + first * c->result_size,
              c->arguments[0] + first * c->strides[0], c->arguments[1] + first * c->strides[1],
              c->arguments[2] + first * c->strides[2]);
}

static inline int parts_for(const tn_instruction *instruction, tn_dtype operand_dtype,
                            int64_t count) {
    if (count <= TN_SURELY_SMALL)
        return 1;
    double cost = tn_instruction_cost(instruction->code, operand_dtype) +
                  3 * tn_instruction_cost(TN_LOAD, operand_dtype);
    return tn_parts(count / GRAIN, (double)count * cost);
}

static void call_in_parts(int parts, tn_pointwise_kernel *kernel, tn_tensor *output,
                          const leaf *const *leaves) {
    call c = {kernel, output->count, tn_address(output), {0}, (uint8_t)tn_itemsize(output->dtype),
              {0}};
    for (int k = 0; k < MAX_ARITY; k++) {
        c.arguments[k] = leaves[k]->elements;
        c.strides[k] = leaves[k]->single ? 0 : (uint8_t)tn_itemsize(leaves[k]->dtype);
    }
    tn_parallel(parts, (c.count + GRAIN - 1) / GRAIN, call_part, &c);
}

/* Leaves past the kernel's arity repeat its last. */
static inline void call_kernel(tn_pointwise_kernel *kernel, const tn_instruction *row,
                               tn_tensor *output, const leaf *x, const leaf *z, const leaf *w) {
    int parts = parts_for(row, w->dtype, output->count);
    if (parts == 1)
        kernel(output->count, tn_address(output), x->elements, z->elements, w->elements);
    else
        call_in_parts(parts, kernel, output, (const leaf *[]){x, z, w});
}

static inline bool run_arithmetic(const tn_launch *launch, const tn_instruction *row,
                                  tn_tensor *output) {
    leaf x, z;
    if (!find_leaf(launch, row->args[0], output->count, &x) ||
        !find_leaf(launch, row->args[1], output->count, &z) || x.dtype != row->dtype ||
        z.dtype != row->dtype || (x.single && z.single))
        return false;
    const leaf *vector = x.single ? &z : &x, *other = x.single ? &x : &z;
    tn_term term = tn_term_of(row->code, x.single, other->single);
    call_kernel(tn_find_arithmetic(row->dtype, term, TN_TERM_NONE), row, output, vector, other,
                other);
    return true;
}

static bool run_row(const tn_launch *launch, const tn_instruction *row, tn_tensor *output) {
    _Alignas(TN_ALIGNMENT) char rooms[MAX_ARITY][SPREAD_BYTES];
    leaf leaves[MAX_ARITY];
    int last = tn_rows[row->code].arity - 1;
    for (int k = 0; k <= last; k++)
        if (!find_leaf(launch, row->args[k], output->count, &leaves[k]) ||
            tn_compute_dtype(leaves[k].dtype) != leaves[k].dtype ||
            !spread(&leaves[k], output->count, rooms[k]))
            return false;
    tn_pointwise_kernel *kernel = tn_find_pointwise(row->code, leaves[last].dtype);
    if (!kernel || tn_compute_dtype(row->dtype) != output->dtype)
        return false;
    call_kernel(kernel, row, output, &leaves[0], &leaves[last > 0], &leaves[last]);
    return true;
}

static bool run_copy(const tn_launch *launch, const tn_instruction *result, tn_tensor *output) {
    const tn_program *program = launch->params;
    tn_register source = result->code == TN_CAST ? result->args[0] : program->outputs[0];
    char *to = tn_address(output);
    leaf x;
    if (!find_leaf(launch, source, output->count, &x) || x.elements == to ||
        (x.single && x.dtype != output->dtype) ||
        parts_for(result, output->dtype, output->count) > 1)
        return false;
    if (x.single)
        tn_fill_elements(to, x.elements, tn_itemsize(x.dtype), output->count);
    else
        tn_convert(to, output->dtype, x.elements, x.dtype, output->count);
    return true;
}

/* Returns false, having written nothing, unless the launch is one instruction on leaves. */
static inline bool run_directly(const tn_launch *launch) {
    const tn_program *program = launch->params;
    const tn_instruction *result = &program->instructions[program->outputs[0]];
    tn_tensor *output = launch->outputs.values[0];
    if (program->output_count != 1 || result->dtype != output->dtype || !is_row_major(output) ||
        output->count > MOST_ELEMENTS)
        return false;
    if (tn_is_arithmetic(result->code, result->dtype))
        return run_arithmetic(launch, result, output);
    return result->code < TN_ROW_COUNT ? run_row(launch, result, output)
                                       : run_copy(launch, result, output);
}

/* Not inlined, so that small launches do not pay for its large frame. */
static __attribute__((noinline)) tn_status run_in_tiles(const tn_launch *launch) {
    tn_plan plan;
    TN_TRY(tn_plan_program(&plan, launch));
    char *addresses[TN_MAX_OPERANDS];
    for (int k = 0; k < launch->outputs.count; k++)
        addresses[k] = tn_address(launch->outputs.values[k]);
    for (int k = 0; k < launch->inputs.count; k++)
        addresses[launch->outputs.count + k] = tn_address(launch->inputs.values[k]);
    return tn_run_plan(&plan, addresses);
}

tn_status tn_cpu_program(const tn_launch *launch) {
    if (((const tn_program *)launch->params)->update && tn_cpu_update(launch))
        return TN_OK;
    return run_directly(launch) ? TN_OK : run_in_tiles(launch);
}

tn_status tn_cpu_prepare(const tn_launch *launch, void **prepared) {
    if (launch->primitive != TN_PRIMITIVE_PROGRAM || ((const tn_program *)launch->params)->update)
        return TN_OK;
    tn_plan plan;
    TN_TRY(tn_plan_program(&plan, launch));
    size_t bytes = offsetof(tn_plan, steps) + (size_t)plan.step_count * sizeof(tn_step);
    if (!(*prepared = tn_malloc(bytes)))
        return TN_ERROR_OUT_OF_MEMORY;
    memcpy(*prepared, &plan, bytes);
    return TN_OK;
}

tn_status tn_cpu_run_prepared(const void *prepared, char *const *addresses) {
    return tn_run_plan(prepared, addresses);
}
