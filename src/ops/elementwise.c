/* The pointwise functions that are not one row of the op table. */
#include "kernel/emit.h"
#include "ops/program.h"

#include <math.h>
#include <tenon/tenon.h>

/* The least or the greatest value of the dtype of `x`: a bound that holds nothing back. */
static tn_tensor *open_bound(tn_tensor *x, bool upper) {
    if (tn_isdtype(x->dtype, TN_KIND_FLOAT))
        return tn_scalar_like(x, upper ? INFINITY : -INFINITY);
    uint64_t all_bits = UINT64_MAX >> (64 - 8 * tn_dtype_size(x->dtype));
    if (tn_isdtype(x->dtype, TN_KIND_UNSIGNED))
        return tn_scalar_like(x, upper ? all_bits : 0);
    int64_t most = (int64_t)(all_bits >> 1);
    return tn_scalar_like(x, upper ? most : -most - 1);
}

/* Checks that `x` has one of `kinds`, and `other` the same dtype. */
static tn_status check_pair(const char *op, tn_tensor *x, tn_tensor *other, unsigned kinds) {
    TN_TRY(tn_check_tensors(op, TN_TENSORS(x, other)));
    TN_TRY(tn_check_same_dtype(op, x->dtype, other->dtype));
    return tn_check_dtype(op, x->dtype, kinds);
}

/* A row on operands of one dtype, with errors that name `op`. */
static tn_tensor *apply_row_as(const char *op, tn_opcode code, tn_tensors operands) {
    tn_program program;
    tn_register loaded[3] = {0};
    tn_program_begin(&program, operands.values[0]->dtype);
    for (int i = 0; i < operands.count; i++)
        loaded[i] = tn_emit_load(&program, i, program.dtype);
    tn_emit_store(&program, tn_emit(&program, code, loaded[0], loaded[1], loaded[2]));
    return tn_apply_program(op, &program, operands);
}

tn_tensor *tn_clip(tn_tensor *x, tn_tensor *min, tn_tensor *max) {
    if (check_pair("clip", x, min ? min : x, TN_KIND_REAL) ||
        check_pair("clip", x, max ? max : x, TN_KIND_REAL))
        return tn_failure();
    tn_scope_begin();
    min = min ? min : open_bound(x, false);
    max = max ? max : open_bound(x, true);
    return tn_scope_end_with(apply_row_as("clip", TN_OP_clamp, TN_TENSORS(x, min, max)));
}

tn_tensor *tn_nextafter(tn_tensor *x1, tn_tensor *x2) {
    if (check_pair("nextafter", x1, x2, TN_KIND_FLOAT))
        return tn_failure();
    tn_opcode code = x1->dtype == TN_F16    ? TN_OP_next_f16
                     : x1->dtype == TN_BF16 ? TN_OP_next_bf16
                                            : TN_OP_next_float;
    return apply_row_as("nextafter", code, TN_TENSORS(x1, x2));
}

/* abs(a - b) as a floating-point value. Integers are subtracted first, exactly. */
static tn_register emit_distance(tn_program *program, tn_register a, tn_register b,
                                 tn_dtype dtype) {
    if (tn_isdtype(dtype, TN_KIND_INEXACT))
        return ABS(SUB(a, b));
    return CAST(SUB(CAST(MAX(a, b), TN_U64), CAST(MIN(a, b), TN_U64)), TN_F64);
}

static void emit_isclose(tn_program *program, tn_dtype a_dtype, tn_dtype b_dtype,
                         const tn_isclose_options *options) {
    bool inexact = tn_isdtype(a_dtype, TN_KIND_INEXACT);
    tn_program_begin(program, inexact ? tn_compute_dtype(tn_real_dtype(a_dtype)) : TN_F64);
    tn_register a = tn_emit_load(program, 0, a_dtype);
    tn_register b = tn_emit_load(program, 1, b_dtype);
    tn_register distance = emit_distance(program, a, b, a_dtype);
    tn_register size = ABS(inexact ? b : CAST(b, TN_F64));
    tn_register near = LE(distance, ADD(K(options->atol), MUL(K(options->rtol), size)));
    tn_register close = OR(EQ(a, b), AND(near, AND(ISFINITE(a), ISFINITE(b))));
    tn_emit_store(program, options->equal_nan ? OR(close, AND(ISNAN(a), ISNAN(b))) : close);
}

tn_tensor *tn_isclose(tn_tensor *x1, tn_tensor *x2, const tn_isclose_options *options) {
    TN_REQUIRE("isclose", x1, x2);
    tn_isclose_options chosen = options ? *options : *TN_ISCLOSE();
    if (!(chosen.rtol >= 0 && chosen.atol >= 0))
        return tn_error_tensor(TN_ERROR_BAD_ARGUMENT, "isclose",
                               "tolerances must be 0 or more, but rtol is %g and atol is %g",
                               chosen.rtol, chosen.atol);
    if (tn_real_dtype(x1->dtype) != tn_real_dtype(x2->dtype) &&
        tn_check_same_dtype("isclose", x1->dtype, x2->dtype))
        return tn_failure();
    tn_program program;
    emit_isclose(&program, x1->dtype, x2->dtype, &chosen);
    return tn_apply_program("isclose", &program, TN_TENSORS(x1, x2));
}
