/* Decides whether an optimizer's update suits a single loop, and shares it between the threads. */
#include "backend/cpu/update.h"

#include "backend/cpu/small.h"
#include "backend/cpu/threads.h"
#include "kernel/program.h"

enum { BLOCK = 64 }; /* elements; threads share no cache line */
static const double element_nanoseconds = 0.17;

typedef struct {
    tn_update_loop *loop;
    tn_update_arrays arrays;
    int64_t count;
} job;

static void run_part(void *context, int64_t begin, int64_t end, int part) {
    (void)part;
    const job *j = context;
    j->loop(&j->arrays, begin * BLOCK, end * BLOCK < j->count ? end * BLOCK : j->count);
}

static bool lies_like(const tn_tensor *t, const tn_tensor *parameter) {
    return t->count == parameter->count && tn_steps_like(t, parameter);
}

static bool suits_a_loop(const tn_launch *launch, int states) {
    tn_tensor *const *inputs = launch->inputs.values;
    for (int i = 0; i < launch->inputs.count; i++)
        if (inputs[i]->dtype != TN_F32 ||
            (i < 2 + states ? !lies_like(inputs[i], inputs[0]) : inputs[i]->count != 1))
            return false;
    for (int i = 0; i < launch->outputs.count; i++)
        if (!tn_same_elements(launch->outputs.values[i], inputs[i ? i + 1 : 0]))
            return false;
    return launch->outputs.count == 1 + states && tn_is_dense(inputs[0]);
}

bool tn_cpu_update(const tn_launch *launch) {
    tn_update update = ((const tn_program *)launch->params)->update;
    int states = tn_update_states(update);
    if (!suits_a_loop(launch, states))
        return false;
    tn_tensor *const *inputs = launch->inputs.values;
    job j = {TN_SIMD_PICK(tn_update_kernels)->loops[update],
             {.parameter = (float *)tn_address(inputs[0]),
              .gradient = (const float *)tn_address(inputs[1])},
             inputs[0]->count};
    for (int i = 0; i < states; i++)
        j.arrays.states[i] = (float *)tn_address(inputs[2 + i]);
    for (int i = 2 + states; i < launch->inputs.count; i++)
        j.arrays.scalars[i - 2 - states] = *(const float *)tn_address(inputs[i]);
    int64_t blocks = (j.count + BLOCK - 1) / BLOCK;
    tn_parallel(tn_parts(blocks, element_nanoseconds * (double)j.count), blocks, run_part, &j);
    return true;
}
