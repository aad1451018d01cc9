/* The loop engine's entry. An eager op on tensors of one dense layout that fit the caches goes
 * straight to its kernel, and a small program is interpreted; any other launch is planned and run
 * in tiles. */
#include "backend/cpu/cpu.h"

#include "backend/cpu/arithmetic.h"
#include "backend/cpu/move.h"
#include "backend/cpu/plan.h"
#include "backend/cpu/small.h"
#include "backend/cpu/threads.h"
#include "backend/cpu/update.h"
#include "core/memory.h"

#include <string.h>

enum {
    MOST_ELEMENTS = 1 << 20, /* beyond this, tiles may gain from prefetching and streaming */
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

/* Returns false unless `r` is a constant, or a load of one element or of the output's layout. */
static inline __attribute__((always_inline)) bool find_leaf(const tn_launch *launch, tn_register r,
                                                            leaf *found) {
    const tn_tensor *output = launch->outputs.values[0];
    int64_t count = output->count;
    const tn_instruction *source = &((const tn_program *)launch->params)->instructions[r];
    found->dtype = source->dtype;
    if (source->code == TN_LOAD) {
        const tn_tensor *input = launch->inputs.values[source->args[0]];
        found->elements = tn_address(input);
        found->single = input->count != count;
        return input->dtype == source->dtype && !input->conj &&
               (input->count == 1 || (input->count == count && tn_steps_like(input, output)));
    }
    if (source->code != TN_CONSTANT || tn_compute_dtype(source->dtype) != source->dtype)
        return false;
    tn_convert(found->constant, source->dtype, &source->constant, TN_F64, 1);
    found->elements = found->constant;
    found->single = count != 1;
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
                  1.75 * tn_instruction_cost(TN_LOAD, operand_dtype); /* with its operands */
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
    if (!find_leaf(launch, row->args[0], &x) || !find_leaf(launch, row->args[1], &z) ||
        x.dtype != row->dtype || z.dtype != row->dtype || (x.single && z.single))
        return false;
    const leaf *vector = x.single ? &z : &x, *other = x.single ? &x : &z;
    tn_term term = tn_term_of(row->code, x.single, other->single);
    call_kernel(tn_find_arithmetic(row->dtype, term, TN_TERM_NONE), row, output, vector, other,
                other);
    return true;
}

static bool run_row(const tn_launch *launch, const tn_instruction *row, tn_tensor *output) {
    leaf leaves[MAX_ARITY];
    int last = tn_rows[row->code].arity - 1;
    for (int k = 0; k <= last; k++)
        if (!find_leaf(launch, row->args[k], &leaves[k]) || leaves[k].single)
            return false;
    const leaf *x = &leaves[0], *z = &leaves[last > 0], *w = &leaves[last];
    bool wide = tn_compute_dtype(x->dtype) == x->dtype && tn_compute_dtype(z->dtype) == z->dtype &&
                tn_compute_dtype(w->dtype) == w->dtype &&
                tn_compute_dtype(row->dtype) == row->dtype;
    tn_pointwise_kernel *kernel = wide ? tn_find_pointwise(row->code, w->dtype)
                                       : tn_find_narrow(row, x->dtype, z->dtype, w->dtype);
    if (kernel)
        call_kernel(kernel, row, output, x, z, w);
    return kernel != NULL;
}

static bool run_copy(const tn_launch *launch, const tn_instruction *result, tn_tensor *output) {
    const tn_program *program = launch->params;
    tn_register source = result->code == TN_CAST ? result->args[0] : program->outputs[0];
    char *to = tn_address(output);
    leaf x;
    if (!find_leaf(launch, source, &x) || x.elements == to ||
        (x.single && x.dtype != output->dtype) ||
        parts_for(result,
                  tn_itemsize(x.dtype) > tn_itemsize(output->dtype) ? x.dtype : output->dtype,
                  output->count) > 1)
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
    if (program->output_count != 1 || result->dtype != output->dtype || output->conj ||
        !tn_is_one_run(output) || output->count > MOST_ELEMENTS)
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
    if (run_directly(launch))
        return TN_OK;
    const tn_tensor *output = launch->outputs.values[0];
    bool shared =
        output->count > GRAIN && !tn_is_one_run(output) && tn_is_widely_interleaved(output);
    return !shared && tn_run_small_program(launch) ? TN_OK : run_in_tiles(launch);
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
