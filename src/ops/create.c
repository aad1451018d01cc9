/* New tensors with set values: constants, ranges and grids. */
#include "backend/cpu/cast.h"
#include "backend/cpu/pages.h"
#include "core/thread.h"
#include "graph/profile.h"
#include "kernel/emit.h"
#include "ops/program.h"
#include "ops/rules.h"
#include "ops/view.h"

#include <math.h>

enum { FEW_VALUES = 128 }; /* a loop makes so many in less time than a launch takes to check */

static bool may_skip_launch(void) {
    return tn_current_device() == TN_CPU && !tn_this_thread.trace && !tn_running_profile;
}

static bool suits_loop(int64_t count) {
    return count <= FEW_VALUES && may_skip_launch();
}

/* The inputs are a 0-d value and a tensor to be like. It is an op so that a vmap batches it. */
static tn_status infer_like(const tn_call *call, tn_tensor **outputs) {
    const tn_tensor *like = call->inputs.values[1];
    int64_t order[TN_MAX_RANK];
    tn_stride_order(tn_shape_of(like), like->strides, order);
    *outputs = tn_tensor_new(call->name, tn_shape_of(like), call->inputs.values[0]->dtype, order);
    return TN_OK;
}

static tn_status run_fill(const tn_call *call, tn_tensor *const *outputs) {
    return tn_run_copy(call->name, *outputs, call->inputs.values[0]);
}

static const tn_op like_op = {.infer = infer_like, .run = run_fill, .batch = tn_batch_broadcast};

/* The input is a 0-d value, and the attributes are the sizes. */
static tn_status infer_full(const tn_call *call, tn_tensor **outputs) {
    tn_ints shape = {call->attrs, (int)(call->attrs_size / sizeof(int64_t))};
    *outputs = tn_tensor_new(call->name, shape, call->inputs.values[0]->dtype, NULL);
    return TN_OK;
}

static const tn_op full_op = {.infer = infer_full, .run = run_fill, .creates = true};

static tn_tensor *few_zeros(const char *op, tn_ints shape, tn_dtype dtype) {
    tn_tensor *t = tn_tensor_alloc(op, shape, dtype, NULL);
    if (t && t->count)
        memset(tn_address(t), 0, (size_t)(t->count * tn_itemsize(dtype)));
    return tn_result(t);
}

/* NULL if the block that it gets is already backed by memory: that goes back, to be filled. */
static tn_tensor *untouched_zeros(const char *op, tn_ints shape, tn_dtype dtype) {
    tn_tensor *t = tn_tensor_alloc(op, shape, dtype, NULL);
    if (!t || tn_zero_untouched(tn_address(t), t->storage->bytes))
        return tn_result(t);
    tn_release(t);
    return NULL;
}

static tn_tensor *full(const char *op, tn_ints shape, tn_number value, tn_dtype dtype) {
    int64_t count;
    if (tn_check_shape(op, shape, dtype, &count))
        return tn_failure();
    bool zero = value.kind == TN_NUMBER_INT && value.i == 0;
    if (zero && suits_loop(count))
        return few_zeros(op, shape, dtype);
    bool huge = (size_t)(count * tn_itemsize(dtype)) >= TN_HUGE_BLOCK;
    tn_tensor *zeros = zero && huge && may_skip_launch() ? untouched_zeros(op, shape, dtype) : NULL;
    if (zeros)
        return zeros;
    tn_scope_begin();
    tn_tensor *element = tn_number_for(op, value, dtype);
    size_t bytes = (size_t)shape.count * sizeof(int64_t);
    return tn_scope_end_with(
        tn_apply(&(tn_call){&full_op, op, {&element, 1}, shape.values, bytes, 1}));
}

tn_tensor *tn_zeros(tn_ints shape, tn_dtype dtype) {
    return full("zeros", shape, tn_int(0), dtype);
}

tn_tensor *tn_ones(tn_ints shape, tn_dtype dtype) {
    return full("ones", shape, tn_int(1), dtype);
}

tn_tensor *tn_full_number(tn_ints shape, tn_number value, tn_dtype dtype) {
    return full("full", shape, value, dtype);
}

static tn_tensor *full_like(const char *op, tn_tensor *x, tn_number value, tn_dtype dtype) {
    TN_REQUIRE(op, x);
    tn_scope_begin();
    tn_tensor *element = tn_number_for(op, value, dtype);
    return tn_scope_end_with(tn_apply(TN_PLAIN_CALL(&like_op, op, element, tn_detach(x))));
}

tn_tensor *tn_zeros_like(tn_tensor *x) {
    return full_like("zeros_like", x, tn_int(0), tn_dtype_of(x));
}

tn_tensor *tn_ones_like(tn_tensor *x) {
    return full_like("ones_like", x, tn_int(1), tn_dtype_of(x));
}

tn_tensor *tn_full_like_number(tn_tensor *x, tn_number value, tn_dtype dtype) {
    return full_like("full_like", x, value, dtype);
}

/* Ends the caller's scope with a vector that holds `value` of a program, cast to `dtype`. */
static tn_tensor *end_with_vector(const char *op, int64_t count, tn_dtype dtype,
                                  tn_program *program, tn_register value, tn_tensors inputs) {
    tn_tensor *result = tn_result(tn_temporary(op, TN_SHAPE(count), dtype));
    if (!result->error) {
        tn_emit_store(program, CAST(value, dtype));
        tn_apply_program_into(op, program, inputs, &result);
    }
    return tn_scope_end_with(result);
}

/* A constant is a double, so a long integer is made from its halves. */
static tn_register emit_number(tn_program *program, tn_number value) {
    if (program->dtype == TN_F64 || value.i == (int32_t)value.i)
        return K(tn_number_to_double(value));
    return ADD(K((double)(value.i >> 32) * 0x1p32), K((double)(uint32_t)value.i));
}

static tn_tensor *short_progression(tn_number start, tn_number step, int64_t count, tn_dtype wide,
                                    tn_dtype dtype) {
    union {
        double floats[FEW_VALUES];
        uint64_t integers[FEW_VALUES];
    } values;
    double first = tn_number_to_double(start), stride = tn_number_to_double(step);
    for (int64_t i = 0; i < count; i++)
        if (wide == TN_F64)
            values.floats[i] = (double)i * stride + first;
        else
            values.integers[i] = (uint64_t)i * step.u + start.u;
    tn_tensor *result = tn_tensor_alloc("arange", TN_SHAPE(count), dtype, NULL);
    if (result && count)
        tn_convert(tn_address(result), dtype, &values, wide, count);
    return tn_result(result);
}

/* start + i * step, worked out in `wide`, which is i64 or f64. */
static tn_tensor *progression(tn_number start, tn_number step, int64_t count, tn_dtype wide,
                              tn_dtype dtype) {
    if (suits_loop(count))
        return short_progression(start, step, count, wide, dtype);
    tn_program code, *program = &code;
    tn_program_begin(program, wide);
    tn_register value = CAST(tn_emit_index(program), wide);
    if (tn_number_to_double(step) != 1)
        value = MUL(value, emit_number(program, step));
    if (tn_number_to_double(start) != 0 || tn_number_to_double(step) < 0) /* 0 + -0 is 0 */
        value = ADD(value, emit_number(program, start));
    tn_scope_begin();
    return end_with_vector("arange", count, dtype, program, value, (tn_tensors){NULL, 0});
}

static bool is_integer(tn_number value) {
    return value.kind == TN_NUMBER_INT || value.kind == TN_NUMBER_UINT;
}

static __int128_t widened(tn_number integer) {
    return integer.kind == TN_NUMBER_INT ? (__int128_t)integer.i : (__int128_t)integer.u;
}

static tn_number narrowed(__int128_t value) {
    return value < 0 ? tn_int((int64_t)value) : tn_uint((uint64_t)value);
}

/* Raises if `dtype` is an integer type that cannot hold the two ends of a range. */
static tn_status check_ends(const char *op, tn_number first, tn_number last, tn_dtype dtype) {
    uint64_t element;
    if (!tn_isdtype(dtype, TN_KIND_INTEGER))
        return TN_OK;
    TN_TRY(tn_store_number(op, &element, dtype, first));
    return tn_store_number(op, &element, dtype, last);
}

static tn_tensor *fail_zero_step(void) {
    return tn_error_tensor(TN_ERROR_BAD_ARGUMENT, "arange", "the step cannot be 0");
}

static tn_tensor *fail_too_long(void) {
    return tn_error_tensor(TN_ERROR_OVERFLOW, "arange", "the number of values overflows 64 bits");
}

static tn_tensor *integer_range(tn_number start, tn_number stop, tn_number step, tn_dtype dtype) {
    __int128_t first = widened(start), stride = widened(step), span = widened(stop) - first;
    if (stride == 0)
        return fail_zero_step();
    __int128_t count = (span + stride - (stride > 0 ? 1 : -1)) / stride;
    if (count > INT64_MAX)
        return fail_too_long();
    if (count <= 0)
        return tn_empty(TN_SHAPE(0), dtype);
    if (!tn_isdtype(dtype, TN_KIND_INTEGER))
        return progression(start, step, (int64_t)count, TN_F64, dtype);
    if (check_ends("arange", start, narrowed(first + (count - 1) * stride), dtype))
        return tn_failure();
    return progression(tn_int(start.i), tn_int(step.i), (int64_t)count, TN_I64, dtype); /* wraps */
}

/* (stop - start) / parts, even where the difference overflows. */
static double divided_span(double start, double stop, double parts) {
    return isinf(stop - start) ? stop / parts - start / parts : (stop - start) / parts;
}

static tn_tensor *float_range(double start, double stop, double step, tn_dtype dtype) {
    if (!isfinite(start) || !isfinite(stop) || !isfinite(step))
        return tn_error_tensor(TN_ERROR_BAD_ARGUMENT, "arange",
                               "start %g, stop %g and step %g must be finite", start, stop, step);
    if (step == 0)
        return fail_zero_step();
    bool runs = step > 0 ? start < stop : start > stop;
    double count = runs ? fmax(1, ceil(divided_span(start, stop, step))) : 0;
    if (count >= 0x1p63)
        return fail_too_long();
    if (runs && check_ends("arange", tn_float(trunc(start)),
                           tn_float(trunc(start + (count - 1) * step)), dtype))
        return tn_failure();
    return progression(tn_float(start), tn_float(step), (int64_t)count, TN_F64, dtype);
}

tn_tensor *tn_arange_numbers(tn_number start, tn_number stop, tn_number step, tn_dtype dtype) {
    if (tn_check_dtype("arange", dtype, TN_KIND_NUMERIC))
        return tn_failure();
    if (start.kind == TN_NUMBER_COMPLEX || stop.kind == TN_NUMBER_COMPLEX ||
        step.kind == TN_NUMBER_COMPLEX)
        return tn_error_tensor(TN_ERROR_UNEXPECTED_DTYPE, "arange",
                               "start, stop and step must be real; use linspace");
    if (is_integer(start) && is_integer(stop) && is_integer(step))
        return integer_range(start, stop, step, dtype);
    return float_range(tn_number_to_double(start), tn_number_to_double(stop),
                       tn_number_to_double(step), dtype);
}

/* Each half is measured from its own end, which makes both ends exact. */
tn_tensor *tn_linspace_numbers(tn_number start, tn_number stop, int64_t count, bool endpoint,
                               tn_dtype dtype) {
    const char *op = "linspace";
    if (count < 0)
        return tn_error_tensor(TN_ERROR_BAD_ARGUMENT, op, "there cannot be %lld values",
                               (long long)count);
    double from = tn_number_to_double(start), to = tn_number_to_double(stop);
    double steps = fmax(1, (double)(count - endpoint));
    tn_number step = tn_complex_number(divided_span(from, to, steps),
                                       divided_span(start.imag, stop.imag, steps));
    if (tn_check_dtype(op, dtype, TN_KIND_NUMERIC) ||
        check_ends(op, tn_float(floor(from)), tn_float(floor(endpoint ? to : to - step.real)),
                   dtype))
        return tn_failure();
    tn_dtype wide = tn_isdtype(dtype, TN_KIND_COMPLEX) ? TN_C128 : TN_F64;
    tn_program code, *program = &code;
    tn_program_begin(program, TN_F64);
    tn_register first = tn_emit_load(program, 0, wide), last = tn_emit_load(program, 1, wide);
    tn_register stride = tn_emit_load(program, 2, wide);
    /* Only a program without an index is run unplanned. */
    bool few = suits_loop(count);
    tn_register i = few ? tn_emit_load(program, 3, TN_F64) : CAST(tn_emit_index(program), TN_F64);
    tn_register early = LT(i, K(steps / 2)), away = WHERE(early, i, SUB(i, K(steps)));
    bool finite = isfinite(step.real) && isfinite(step.imag);
    tn_register value =
        ADD(WHERE(early, first, last), finite ? MUL(away, stride) : CHAIN(away, stride));
    if (tn_isdtype(dtype, TN_KIND_INTEGER))
        value = FLOOR(value);
    tn_scope_begin();
    tn_tensor *inputs[4];
    const tn_number numbers[3] = {start, stop, step};
    for (int k = 0; k < 3; k++)
        inputs[k] = tn_number_for(op, numbers[k], wide);
    if (few)
        inputs[3] = short_progression(tn_int(0), tn_int(1), count, TN_F64, TN_F64);
    return end_with_vector(op, count, dtype, program, value, (tn_tensors){inputs, 3 + few});
}

tn_tensor *tn_eye(int64_t rows, int64_t columns, int64_t k, tn_dtype dtype) {
    tn_scope_begin();
    tn_tensor *matrix = full("eye", TN_SHAPE(rows, columns), tn_int(0), dtype);
    tn_fill_(tn_diagonal(matrix, k, 0, 1), 1);
    return tn_scope_end_with(matrix);
}

tn_status tn_meshgrid(tn_tensors vectors, tn_grid_indexing indexing, tn_tensor **grids) {
    const char *op = "meshgrid";
    TN_TRY(tn_check_rank(op, vectors.count));
    TN_TRY(tn_check_tensors(op, vectors));
    if (vectors.count)
        TN_TRY(tn_check_pointer(op, "grids", grids));
    for (int i = 0; i < vectors.count; i++)
        if (vectors.values[i]->rank > 1)
            return tn_fail(TN_ERROR_WRONG_RANK, op, "tensor %d has shape %s, and is no vector", i,
                           TN_SHAPE_TEXT(vectors.values[i]));
    bool exchanged = indexing == TN_GRID_XY && vectors.count > 1;
    tn_scope_begin();
    for (int i = 0; i < vectors.count; i++) {
        tn_tensor *vector = vectors.values[i];
        tn_map map;
        tn_map_begin(&map, tn_shape(vector));
        for (int axis = 0; axis < vectors.count; axis++) {
            int owner = exchanged && axis < 2 ? 1 - axis : axis;
            bool runs = owner == i && vector->rank == 1;
            tn_map_add(&map, runs ? 0 : -1, vectors.values[owner]->count, runs);
        }
        grids[i] = tn_apply_map(op, vector, &map);
    }
    return tn_scope_end_with_tensors(grids, vectors.count);
}
