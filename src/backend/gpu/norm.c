/* NORM. Its passes along rows are kernel programs, and its sums down the columns a reduction. */
#include "backend/gpu/reduce.h"
#include "kernel/emit.h"

tn_tensor *tn_gpu_moment(const tn_tensor *moments, int which) {
    int last = moments->rank - 1;
    tn_dims shape;
    tn_dims_set(&shape, tn_shape_of(moments));
    shape.sizes[last] = 1;
    return tn_tensor_view(moments, tn_dims_ints(&shape), moments->strides,
                          moments->offset + which * moments->strides[last]);
}

static tn_register load(tn_program *program, tn_dtype dtype, int input) {
    return CAST(tn_emit_load(program, input, dtype), program->dtype);
}

void tn_gpu_write_norm(tn_program *program, const tn_norm_params *params, tn_dtype dtype,
                       int64_t row_length) {
    double length = (double)row_length;
    tn_program_begin(program, tn_compute_dtype(dtype));
    tn_register x = load(program, dtype, 0), share = K(1 / length);
    tn_register mean = params->rms ? K(0) : DIV(ROW_SUM(x), K(length));
    tn_register centered = params->rms ? x : SUB(x, mean);
    tn_register variance = ADD(MUL(ROW_SUM(SQUARE(centered)), share), K(params->eps));
    tn_register gain = RSQRT(variance);
    if (params->mode == TN_NORMALIZE) {
        tn_register y = MUL(centered, gain);
        y = params->weight ? MUL(y, load(program, dtype, params->weight)) : y;
        y = params->bias ? ADD(y, load(program, dtype, params->bias)) : y;
        tn_emit_store(program, CAST(y, dtype));
        return;
    }
    tn_register seed = load(program, dtype, 1);
    seed = params->weight ? MUL(seed, load(program, dtype, params->weight)) : seed;
    tn_register tilt = DIV(MUL(ROW_SUM(MUL(seed, centered)), share), variance);
    seed = params->rms ? seed : SUB(seed, MUL(ROW_SUM(seed), share));
    tn_emit_store(program, CAST(MUL(SUB(seed, MUL(centered, tilt)), gain), dtype));
    tn_emit_store(program, mean);
    tn_emit_store(program, gain);
}

tn_status tn_gpu_norm(tn_gpu *gpu, const tn_launch *launch) {
    if (((const tn_norm_params *)launch->params)->mode == TN_NORM_AFFINE_GRADIENT)
        return tn_gpu_norm_gradients(gpu, launch);
    tn_program program;
    const tn_tensor *x = launch->inputs.values[0];
    tn_gpu_write_norm(&program, launch->params, x->dtype, x->shape[x->rank - 1]);
    tn_tensor *outputs[3] = {launch->outputs.values[0]};
    tn_status status = TN_OK;
    for (int i = 1; !status && i < program.output_count; i++)
        if (!(outputs[i] = tn_gpu_moment(launch->outputs.values[1], i - 1)))
            status = tn_raised();
    if (!status)
        status =
            tn_gpu_program(gpu, TN_PROGRAM_LAUNCH(launch->op, &program, launch->inputs,
                                                  (tn_tensors){outputs, program.output_count}));
    tn_release(outputs[1]);
    tn_release(outputs[2]);
    return status;
}
