/* What the ops of linear algebra share: their primitive as an op, and the notation of formulas.
 * The functions that return tensors leave their temporaries to the caller's scope. */
#ifndef TN_OPS_LINALG_ROUTINE_H
#define TN_OPS_LINALG_ROUTINE_H

#include "kernel/linalg.h"
#include "ops/rules.h"

#include <float.h>
#include <math.h>

/* Raises unless `x` holds matrices, square ones if asked. */
tn_status tn_check_axes_of_matrix(const char *op, tn_tensor *x, bool square);

/* The same, and unless LAPACK has their dtype. */
tn_status tn_check_matrices(const char *op, tn_tensor *x, bool square);

/* Raises unless `b` is a vector or matrices that can be the right side of `a`, and gives the dtype
 * of both together. */
tn_status tn_check_system(const char *op, tn_tensor *a, tn_tensor *b, bool square, tn_dtype *dtype);

/* Opens a scope for work on `x`: on its device, and in its own precision. */
void tn_linalg_begin(const tn_tensor *x);

/* Ends that scope, and stores each result through its pointer unless that is NULL. */
tn_status tn_linalg_end(tn_tensors results, tn_tensor **const *pointers);
#define TN_POINTERS(...) ((tn_tensor **const[]){__VA_ARGS__})
#define TN_NO_RESULTS(count) ((tn_tensors){NULL, count})

/* The parts of a descriptor whose attrs are tn_linalg_params. The inputs have one batch shape. */
tn_status tn_infer_linalg(const tn_call *call, tn_tensor **outputs);
void tn_batch_linalg(const tn_call *call, const bool *batched, int64_t size, tn_tensor **outputs);
unsigned tn_saves_first_input(const tn_call *call, const bool *wanted);
unsigned tn_saves_everything(const tn_call *call, const bool *wanted);
#define TN_LINALG_OP \
    .infer = tn_infer_linalg, .primitive = TN_PRIMITIVE_LINALG, .batch = tn_batch_linalg

/* Applies such an op. After an error, each output is that error. */
void tn_apply_linalg(const tn_op *op, const char *name, tn_linalg_params params, tn_tensors inputs,
                     tn_tensor **outputs, int count);
tn_tensor *tn_linalg_result(const tn_op *op, const char *name, tn_linalg_params params,
                            tn_tensors inputs);

/* A routine on inputs that are not differentiated. */
tn_tensor *tn_plain_routine(const char *name, tn_linalg_routine routine, tn_tensors inputs);
void tn_plain_factors(const char *name, tn_linalg_params params, tn_tensor *x, tn_tensor **outputs,
                      int count);

/* An op whose outputs copy its inputs from 1 on, which were computed from input 0 in any way, and
 * whose rules stand in for that way. Further inputs are for the rules to read. */
tn_status tn_infer_stand_in(const tn_call *call, tn_tensor **outputs);
tn_status tn_run_stand_in(const tn_call *call, tn_tensor *const *outputs);
#define TN_STAND_IN_OP .infer = tn_infer_stand_in, .run = tn_run_stand_in, .batch = tn_batch_linalg

/* `value`, which depends on `x` only by steps: as for tn_floor, its derivative is zero. */
tn_tensor *tn_stepwise(const char *name, tn_tensor *x, tn_tensor *value);

/* Whether an op on `x` would be differentiated, at any level. */
bool tn_is_differentiated(tn_tensor *x);

/* False only if the host can see that no flag is set, so that work for a rare case is saved. */
bool tn_may_have(tn_tensor *flags);

/* Raises `fault`, now or at each replay, for the first matrix in which `where` has a true entry. */
void tn_refuse(const char *name, tn_matrix_fault fault, tn_tensor *where);

/* `derivative`, which is an error to differentiate by way of `source` for each matrix in which
 * `where` has a true entry. */
tn_tensor *tn_first_order_only(const char *name, tn_tensor *derivative, tn_tensor *source,
                               tn_tensor *where);

/* a^-1 b and b a^-1, for one triangle of `a`. They have one dtype. */
tn_tensor *tn_left_divide(const char *name, tn_tensor *a, tn_tensor *b, bool upper, bool unit);
tn_tensor *tn_right_divide(const char *name, tn_tensor *b, tn_tensor *a, bool upper, bool unit);
/* a^-1 b, and a^-1, for any square `a`. */
tn_tensor *tn_solve_for(const char *name, tn_tensor *a, tn_tensor *b);
tn_tensor *tn_invert(const char *name, tn_tensor *a);

#define MATRIX_AXES TN_AXES(-2, -1)

static inline bool is_complex(const tn_tensor *x) {
    return tn_isdtype(x->dtype, TN_KIND_COMPLEX);
}

static inline double epsilon_of(const tn_tensor *x) {
    return tn_real_dtype(x->dtype) == TN_F32 ? FLT_EPSILON : DBL_EPSILON;
}

/* A real number in the precision of `x`. */
static inline tn_tensor *number(tn_tensor *x, double value) {
    return x->error ? x : tn_scalar(value, tn_real_dtype(x->dtype));
}

static inline tn_tensor *scale(tn_tensor *x, double factor) {
    return tn_multiply(x, number(x, factor));
}

static inline tn_tensor *times_i(tn_tensor *x) {
    return tn_multiply(x, tn_from_number(tn_complex_number(0, 1), tn_complex_dtype(x->dtype)));
}

static inline tn_tensor *identity_like(tn_tensor *x) {
    return x->error ? x : tn_eye(tn_size(x, -1), tn_size(x, -1), 0, x->dtype);
}

static inline tn_tensor *adjoint(tn_tensor *x) {
    return tn_matrix_transpose(is_complex(x) ? tn_conj(x) : x);
}

static inline tn_tensor *hermitian_part(tn_tensor *x) {
    return scale(tn_add(x, adjoint(x)), 0.5);
}

static inline tn_tensor *skew_part(tn_tensor *x) {
    return scale(tn_subtract(x, adjoint(x)), 0.5);
}

static inline tn_tensor *product_of_three(tn_tensor *a, tn_tensor *b, tn_tensor *c) {
    return tn_matmul(tn_matmul(a, b), c);
}

static inline tn_tensor *diagonal_of(tn_tensor *x) {
    return tn_diagonal(x, 0, -2, -1);
}

/* Vectors as rows, which scale the columns of a matrix, or as columns. */
static inline tn_tensor *as_row(tn_tensor *values) {
    return tn_unsqueeze(values, -2);
}

static inline tn_tensor *as_column(tn_tensor *values) {
    return tn_unsqueeze(values, -1);
}

static inline tn_tensor *as_1_by_1(tn_tensor *scalars) {
    return tn_expand_dims(scalars, MATRIX_AXES);
}

static inline tn_tensor *diagonal_matrix(tn_tensor *values) {
    return tn_multiply(identity_like(values), as_row(values));
}

static inline tn_tensor *first_rows(tn_tensor *x, int64_t count) {
    return tn_size(x, -2) == count ? x : tn_narrow(x, -2, 0, count);
}

static inline tn_tensor *first_columns(tn_tensor *x, int64_t count) {
    return tn_size(x, -1) == count ? x : tn_narrow(x, -1, 0, count);
}

/* The greatest modulus in each matrix, as [..., 1, 1] and without a derivative. */
static inline tn_tensor *largest_entry(tn_tensor *x) {
    return tn_max(tn_abs(tn_detach(x)), MATRIX_AXES, true);
}

/* Seed `i` of a reverse rule, or zeros. */
static inline tn_tensor *seed_or_zeros(const tn_rule *rule, int i) {
    const tn_tensor *output = rule->outputs[i];
    return rule->seeds[i] ? rule->seeds[i] : tn_zeros(tn_shape(output), output->dtype);
}

#endif
