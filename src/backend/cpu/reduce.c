/* Reductions, as a series of passes that each shorten one axis into a small temporary. That makes a
 * sum a tree, which keeps its accuracy at any length and has work for every thread. */
#include "backend/cpu/cast.h"
#include "backend/cpu/cpu.h"
#include "backend/cpu/lookup.h"
#include "backend/cpu/reduce_pass.h"
#include "core/memory.h"
#include "kernel/program.h"

enum {
    SURELY_ONE_CHUNK = 2048,
    FEW_RESULTS = 128,
    WORTH_COUNTING = 32,
    FIRST_PROBE = 256,
    PROBE_GROWTH = 32
};

/* Values still to be reduced. Among the axes, operand 0 is the values, and operand 1 the dense
 * results, which do not step along the axes that are reduced. */
typedef struct {
    char *data;
    tn_dtype dtype, cast_dtype;
    tn_lines axes;
} operand;

typedef struct {
    tn_reduce_kind kind;
    tn_dtype dtype; /* that the kernels work in, unless they search */
    operand input;
    int64_t repeats; /* of each element, along reduced axes that only broadcast it */
    int64_t count;   /* of results; a complex sum has two real ones */
    int64_t result_strides[TN_MAX_RANK]; /* for each axis of the output */
} reduction;

/* The dtype that has kernels, and holds every value of `dtype`. */
static tn_dtype working_dtype(tn_reduce_kind kind, tn_dtype dtype) {
    if (!tn_isdtype(dtype, TN_KIND_BOOL | TN_KIND_INTEGER))
        return kind == TN_REDUCE_SUM ? tn_real_dtype(tn_compute_dtype(dtype))
                                     : tn_compute_dtype(dtype);
    if (kind != TN_REDUCE_MAX && kind != TN_REDUCE_MIN)
        return TN_U64;
    return dtype == TN_U32 ? TN_I64 : dtype == TN_U16 ? TN_I32 : dtype;
}

static const tn_reducer *reducer(tn_reduce_kind kind, tn_dtype dtype) {
    return &TN_SIMD_PICK(tn_reduce_kernels)->reduce[dtype == TN_BOOL ? TN_U8 : dtype][kind];
}

/* Puts the axes in the order of memory, merges them, and drops those that only broadcast. With
 * `parts` of 2, a complex value is two real ones along a fastest axis. */
static void describe(reduction *job, const tn_launch *launch, int parts) {
    const tn_reduce_params *params = launch->params;
    const tn_tensor *x = launch->inputs.values[0];
    bool in_order = launch->primitive == TN_PRIMITIVE_ARG_REDUCE;
    int64_t order[TN_MAX_RANK], results = 1;
    tn_stride_order(tn_shape_of(x), x->strides, order);
    for (int i = 0; i < launch->outputs.values[0]->rank; i++)
        job->result_strides[i] = 0;
    job->repeats = 1;
    job->input.data = tn_address(x);
    job->input.dtype = parts == 2 ? tn_real_dtype(x->dtype) : x->dtype;
    job->input.cast_dtype = params->cast == TN_CAST_NOTHING   ? job->input.dtype
                            : params->cast == TN_CAST_TO_BOOL ? TN_BOOL
                                                              : params->dtype;
    tn_lines_begin(&job->input.axes, (tn_line_axis){.size = 1});
    tn_lines_add(&job->input.axes, (tn_line_axis){parts, {1, 1}});
    for (int i = x->rank - 1; i >= 0; i--) {
        int axis = (int)order[i];
        int64_t size = x->shape[axis], step = x->strides[axis];
        bool reduced = params->axes >> axis & 1;
        int64_t result_step = reduced || step == 0 ? 0 : results;
        int dropped =
            params->keepdims ? 0 : __builtin_popcountll(params->axes & ((1ULL << axis) - 1));
        if (!reduced)
            job->result_strides[axis - dropped] = result_step;
        if (step == 0 && (!reduced || job->kind != TN_REDUCE_PROD)) {
            job->repeats *= reduced ? size : 1;
            continue;
        }
        if (reduced && step < 0 && !in_order) {
            job->input.data += (size - 1) * step * tn_itemsize(x->dtype);
            step = -step;
        }
        tn_lines_add(&job->input.axes, (tn_line_axis){size, {step * parts, result_step * parts}});
        results *= reduced ? 1 : size;
    }
    job->count = results * parts;
}

static bool is_reduced(const tn_line_axis *axis) {
    return axis->steps[1] == 0;
}

/* The axis for the next pass, or -1: the longest, which leaves the smallest temporary. Column
 * kernels need a center for each column, so with centers a reduced fastest axis goes first. */
static int choose_axis(const tn_lines *axes, bool centered) {
    if (centered && axes->rank > 0 && is_reduced(&axes->across[0]))
        return 0;
    int best = -1;
    for (int i = 0; i < axes->rank; i++)
        if (is_reduced(&axes->across[i]) &&
            (best < 0 || axes->across[i].size > axes->across[best].size))
            best = i;
    return best;
}

/* Sets the lines and the input of a pass over `values`. Returns the axis that it runs along. */
static int aim(tn_reduce_pass *pass, const operand *values, const char *centers) {
    const tn_lines *axes = &values->axes;
    int chosen = choose_axis(axes, centers != NULL);
    tn_lines_begin(&pass->lines, chosen < 0 ? axes->along : axes->across[chosen]);
    for (int i = 0; i < axes->rank; i++) {
        tn_line_axis axis = axes->across[i];
        axis.steps[1] = centers ? axis.steps[1] : 0;
        if (i != chosen)
            tn_lines_add(&pass->lines, axis);
    }
    pass->by_rows = pass->lines.rank == 0 || (chosen == 0 && pass->lines.along.steps[0] != 0);
    pass->x = values->data;
    pass->x_dtype = values->dtype;
    pass->cast_dtype = values->cast_dtype;
    pass->centers = centers;
    pass->indices = NULL;
    return chosen;
}

/* Describes what a pass along axis `chosen` of `values` has left. `left` may be `values`. */
static void describe_left(operand *left, const operand *values, int chosen,
                          const tn_reduce_pass *pass) {
    tn_lines axes;
    tn_lines_begin(&axes, values->axes.along);
    for (int i = 0; i < values->axes.rank; i++) {
        const tn_line_axis *axis = &values->axes.across[i];
        if (i != chosen)
            tn_lines_add(&axes, (tn_line_axis){axis->size, {axes.count, axis->steps[1]}});
    }
    tn_lines_add(&axes, (tn_line_axis){pass->chunks, {axes.count, 0}});
    *left = (operand){pass->y, pass->dtype, pass->dtype, axes};
}

static void *allocate_items(int64_t count, tn_dtype dtype) {
    size_t bytes;
    return tn_block_alloc(__builtin_mul_overflow(count, tn_itemsize(dtype), &bytes) ? SIZE_MAX
                                                                                    : bytes);
}

static void count_rows(const tn_reduce_block *block) {
    for (int64_t row = 0; row < block->rows; row++)
        ((int64_t *)block->y)[row] =
            TN_SIMD_PICK(tn_lookup_kernels)
                ->count_true((const char *)block->x + row * block->step, 0, block->width);
}

/* Sets the kernels and the chunks of a pass. Bools are counted without being widened. */
static void equip(tn_reduce_pass *pass, tn_reduce_kind kind, tn_dtype dtype) {
    static const tn_reducer counter = {.rows = count_rows};
    bool counts = kind == TN_REDUCE_SUM && pass->cast_dtype == TN_BOOL && dtype == TN_U64 &&
                  pass->by_rows && pass->lines.along.size >= WORTH_COUNTING;
    pass->kernels = counts ? &counter : reducer(kind, dtype);
    pass->read_dtype = counts ? TN_BOOL : dtype;
    pass->dtype = dtype;
    tn_plan_pass(pass);
}

/* Runs passes until the results are in `y`, and then scales them if they are sums. */
static tn_status run_passes(const reduction *job, tn_reduce_kind kind, const char *centers,
                            double divisor, char *y) {
    tn_reduce_kind merging = kind == TN_REDUCE_SQUARES ? TN_REDUCE_SUM : kind;
    tn_reduce_pass pass;
    pass.mergers = reducer(merging, job->dtype);
    operand left;
    for (const operand *values = &job->input;; values = &left) {
        int chosen = aim(&pass, values, values == &left ? NULL : centers);
        equip(&pass, values == &left ? merging : kind, job->dtype);
        int64_t count = pass.chunks * pass.lines.count;
        pass.y = count == job->count ? y : allocate_items(count, job->dtype);
        if (pass.y)
            tn_run_pass(&pass);
        if (values == &left)
            tn_block_free(left.data);
        if (!pass.y)
            return TN_ERROR_OUT_OF_MEMORY;
        if (count == job->count)
            break;
        describe_left(&left, values, chosen, &pass);
    }
    if (merging == TN_REDUCE_SUM && (divisor != 1 || job->repeats > 1))
        TN_SIMD_PICK(tn_reduce_kernels)->scale[job->dtype](y, job->count, job->repeats, divisor);
    return TN_OK;
}

/* Whether any or all of many values are true is mostly settled by the first few. So this tries ever
 * longer starts of the slowest axis, which adds little where they settle nothing. */
static tn_status reduce_to_verdict(reduction *job, char *y) {
    tn_lines *axes = &job->input.axes;
    tn_line_axis *slowest = &axes->across[axes->rank - 1];
    int64_t whole = slowest->size, slice = axes->count / whole;
    for (int64_t size = tn_pieces(FIRST_PROBE, slice);; size *= PROBE_GROWTH) {
        slowest->size = size > whole / PROBE_GROWTH ? whole : size;
        axes->count = slowest->size * slice;
        TN_TRY(run_passes(job, job->kind, NULL, 1, y));
        if (slowest->size == whole || (*y != 0) == (job->kind == TN_REDUCE_MAX))
            return TN_OK;
    }
}

static tn_status reduce_values(reduction *job, double divisor, char *y) {
    if (job->dtype == TN_BOOL && job->count == 1 && job->input.axes.rank > 0)
        return reduce_to_verdict(job, y);
    if (job->kind != TN_REDUCE_SQUARES)
        return run_passes(job, job->kind, NULL, divisor, y);
    char *means = allocate_items(job->count, job->dtype);
    if (!means)
        return TN_ERROR_OUT_OF_MEMORY;
    int64_t terms = job->input.axes.count / job->count * job->repeats;
    tn_status status = run_passes(job, TN_REDUCE_SUM, NULL, (double)terms, means);
    if (!status)
        status = run_passes(job, TN_REDUCE_SQUARES, means, divisor, y);
    tn_block_free(means);
    return status;
}

/* Finds the best of each chunk, and then the best chunk. */
static tn_status search_values(const reduction *job, const operand *values, int64_t *indices) {
    tn_reduce_pass pass;
    int chosen = aim(&pass, values, NULL);
    tn_dtype dtype = working_dtype(job->kind, values->dtype);
    if (tn_itemsize(dtype) < 4 && !pass.by_rows)
        dtype = TN_I32;
    else if (dtype == TN_BOOL)
        dtype = TN_I8; /* which makes every true byte 1 */
    pass.dtype = pass.read_dtype = dtype;
    pass.kernels = &TN_SIMD_PICK(tn_reduce_kernels)->search[dtype][job->kind];
    tn_plan_pass(&pass);
    int64_t count = pass.chunks * job->count;
    _Alignas(int64_t) char few[FEW_RESULTS * sizeof(int64_t)];
    pass.y = count <= FEW_RESULTS ? few : allocate_items(count, dtype);
    pass.indices = pass.y && pass.chunks > 1 ? allocate_items(count, TN_I64) : indices;
    tn_status status = pass.y && pass.indices ? TN_OK : TN_ERROR_OUT_OF_MEMORY;
    if (!status)
        tn_run_pass(&pass);
    if (!status && pass.chunks > 1) {
        operand left;
        describe_left(&left, values, chosen, &pass);
        status = search_values(job, &left, indices);
        for (int64_t i = 0; !status && i < job->count; i++)
            indices[i] = pass.indices[indices[i] * job->count + i];
    }
    if (pass.indices != indices)
        tn_block_free(pass.indices);
    if (pass.y != few)
        tn_block_free(pass.y);
    return status;
}

static tn_status compute(reduction *job, const tn_launch *launch, char *y) {
    if (launch->primitive == TN_PRIMITIVE_ARG_REDUCE)
        return search_values(job, &job->input, (int64_t *)y);
    return reduce_values(job, ((const tn_reduce_params *)launch->params)->divisor, y);
}

/* Computes results of `dtype`, conjugated or not, straight into the output if that is how it lies.
 */
static tn_status deliver(reduction *job, const tn_launch *launch, tn_dtype dtype, bool conj) {
    tn_tensor *output = launch->outputs.values[0];
    bool direct = output->dtype == dtype && output->conj == conj;
    for (int i = 0; i < output->rank; i++)
        direct &= output->shape[i] == 1 || output->strides[i] == job->result_strides[i];
    if (direct)
        return compute(job, launch, tn_address(output));
    tn_tensor *dense = tn_tensor_alloc(launch->op, TN_SHAPE(job->count), dtype, NULL);
    tn_tensor *results =
        dense ? tn_tensor_view(dense, tn_shape_of(output), job->result_strides, 0) : NULL;
    tn_status status = results ? compute(job, launch, tn_address(dense)) : TN_ERROR_OUT_OF_MEMORY;
    if (!status) {
        results->conj = conj;
        status = tn_cpu_copy(output, results);
    }
    tn_release(results);
    tn_release(dense);
    return status;
}

/* The results of no elements. */
static tn_status fill_identity(const tn_launch *launch) {
    const tn_reduce_params *params = launch->params;
    bool one = params->kind == TN_REDUCE_PROD || params->kind == TN_REDUCE_MIN;
    tn_program program;
    tn_program_begin(&program, params->dtype);
    tn_emit_store(&program,
                  tn_emit_constant(&program, one ? 1 : 0 / params->divisor, params->dtype));
    return tn_cpu_program(
        TN_PROGRAM_LAUNCH(launch->op, &program, (tn_tensors){NULL, 0}, launch->outputs));
}

/* A small dense tensor reduced to one value of its dtype needs no plan. Returns false for any other
 * launch. */
static bool reduce_directly(const tn_launch *launch) {
    const tn_reduce_params *params = launch->params;
    const tn_tensor *x = launch->inputs.values[0], *y = launch->outputs.values[0];
    if (y->count != 1 || x->count > SURELY_ONE_CHUNK || x->dtype != y->dtype || params->cast ||
        x->conj || params->kind == TN_REDUCE_SQUARES || !tn_is_dense(x))
        return false;
    tn_dtype dtype = working_dtype(params->kind, x->dtype);
    if (tn_itemsize(dtype) != tn_itemsize(x->dtype))
        return false;
    reducer(params->kind, dtype)
        ->rows(&(tn_reduce_block){tn_address(x), 1, x->count, .y = tn_address(y)});
    if (params->divisor != 1)
        TN_SIMD_PICK(tn_reduce_kernels)->scale[dtype](tn_address(y), 1, 1, params->divisor);
    return true;
}

/* Nor does counting its elements that are not 0. */
static bool count_directly(const tn_launch *launch) {
    const tn_reduce_params *params = launch->params;
    const tn_tensor *x = launch->inputs.values[0], *y = launch->outputs.values[0];
    if (y->count != 1 || x->count > SURELY_ONE_CHUNK || params->kind != TN_REDUCE_SUM ||
        y->dtype != TN_I64 || (x->dtype != TN_BOOL && params->cast != TN_CAST_TO_BOOL) ||
        !tn_is_dense(x))
        return false;
    char truths[SURELY_ONE_CHUNK];
    tn_convert(truths, TN_BOOL, tn_address(x), x->dtype, x->count);
    count_rows(&(tn_reduce_block){truths, 1, x->count, .y = tn_address(y)});
    return true;
}

/* Nor does searching it. */
static bool search_directly(const tn_launch *launch, tn_reduce_kind kind) {
    const tn_tensor *x = launch->inputs.values[0], *y = launch->outputs.values[0];
    tn_reduce_kernel *kernel = TN_SIMD_PICK(tn_reduce_kernels)->search[x->dtype][kind].rows;
    if (y->count != 1 || x->count > SURELY_ONE_CHUNK || !kernel || !tn_is_dense(x))
        return false;
    _Alignas(int64_t) char best[sizeof(int64_t)];
    kernel(&(tn_reduce_block){tn_address(x), 1, x->count, .y = best,
                              .indices = (int64_t *)tn_address(y)});
    return true;
}

/* The first true or false one of many dense bools is mostly near their start. Returns false if it
 * is not among the first few. */
static bool find_bool_early(const tn_launch *launch, tn_reduce_kind kind) {
    const tn_tensor *x = launch->inputs.values[0], *y = launch->outputs.values[0];
    if (x->dtype != TN_BOOL || y->count != 1 || !tn_is_dense(x))
        return false;
    const char *bools = tn_address(x);
    int64_t end = tn_least(x->count, FIRST_PROBE + x->count / PROBE_GROWTH), place = 0;
    for (; place + FIRST_PROBE < end; place += FIRST_PROBE)
        if (TN_SIMD_PICK(tn_lookup_kernels)->count_true(bools, place, place + FIRST_PROBE) !=
            (kind == TN_REDUCE_MAX ? 0 : FIRST_PROBE))
            break;
    while (place < end && (bools[place] != 0) != (kind == TN_REDUCE_MAX))
        place++;
    *(int64_t *)tn_address(y) = place;
    return place < end;
}

/* Products of values near 1 round with a bias, which adds up along a long axis. */
static tn_dtype result_dtype(const tn_launch *launch) {
    const tn_reduce_params *params = launch->params;
    if (params->kind != TN_REDUCE_PROD || !tn_isdtype(params->dtype, TN_KIND_INEXACT) ||
        launch->inputs.values[0]->count / launch->outputs.values[0]->count <= SURELY_ONE_CHUNK)
        return params->dtype;
    return tn_isdtype(params->dtype, TN_KIND_COMPLEX) ? TN_C128 : TN_F64;
}

tn_status tn_cpu_reduce(const tn_launch *launch) {
    const tn_reduce_params *params = launch->params;
    const tn_tensor *x = launch->inputs.values[0];
    if (x->count == 0)
        return fill_identity(launch);
    if (reduce_directly(launch) || count_directly(launch))
        return TN_OK;
    tn_dtype dtype = result_dtype(launch);
    bool is_complex = tn_isdtype(dtype, TN_KIND_COMPLEX);
    reduction job;
    job.kind = params->kind;
    job.dtype = working_dtype(params->kind, dtype);
    describe(&job, launch, is_complex && params->kind == TN_REDUCE_SUM ? 2 : 1);
    bool as_is = is_complex || (job.dtype == TN_U64 && dtype == TN_I64);
    return deliver(&job, launch, as_is ? dtype : job.dtype, is_complex && x->conj);
}

tn_status tn_cpu_arg_reduce(const tn_launch *launch) {
    reduction job;
    job.kind = ((const tn_reduce_params *)launch->params)->kind;
    if (search_directly(launch, job.kind) || find_bool_early(launch, job.kind))
        return TN_OK;
    describe(&job, launch, 1);
    return deliver(&job, launch, TN_I64, false);
}
