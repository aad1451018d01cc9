/* Eigenvalues and eigenvectors. With p the tangent in the basis of the vectors, the values move by
 * its diagonal, and the vectors by the rest of it over the gaps. */
#include "ops/linalg/basis.h"

static const tn_linalg_params *params_of(const tn_rule *rule) {
    return rule->call->attrs;
}

static bool is_hermitian(const tn_rule *rule) {
    return params_of(rule)->routine == TN_LINALG_EIGH;
}

/* Takes out of each column of `x` what would change the length of that unit vector. */
static tn_tensor *keeping_length(tn_tensor *vectors, tn_tensor *x) {
    return tn_subtract(x, tn_multiply(vectors, tn_real(column_dots(vectors, x))));
}

static void eigen_jvp(const tn_rule *rule, tn_tensor **tangents) {
    tn_tensor *v = rule->outputs[1], *da = rule->seeds[0];
    if (v->count == 0)
        return;
    if (!is_hermitian(rule))
        tn_refuse_defective(rule->call->name, rule->outputs[0], v);
    tn_tensor *p = is_hermitian(rule) ? hermitian_part(product_of_three(adjoint(v), da, v))
                                      : tn_solve_for(rule->call->name, v, tn_matmul(da, v));
    p = tn_once_at_repeats(rule, p, true);
    tangents[0] = diagonal_of(p);
    tn_spectrum spectrum = tn_spectrum_of(rule->outputs[0], params_of(rule)->broadening);
    tn_tensor *dv = tn_matmul(v, tn_multiply(p, spectrum.inverse_gaps));
    if (!is_hermitian(rule))
        dv = keeping_length(v, dv);
    tangents[1] = is_complex(v) ? tn_add(dv, tn_multiply(v, tn_phase_tangent(v, dv))) : dv;
}

/* The gradient for p that comes from the vectors. */
static tn_tensor *through_vectors(const tn_rule *rule) {
    tn_tensor *v = rule->outputs[1], *gv = rule->seeds[1];
    if (is_complex(v))
        gv = tn_add(gv, tn_phase_gradient(v, column_dots(v, gv)));
    tn_tensor *turn = is_hermitian(rule) ? skew_part(tn_matmul(adjoint(v), gv))
                                         : tn_matmul(adjoint(v), keeping_length(v, gv));
    tn_spectrum spectrum = tn_spectrum_of(rule->outputs[0], params_of(rule)->broadening);
    if (params_of(rule)->broadening == 0)
        tn_refuse_mixing(rule->call->name, &spectrum, turn, largest_entry(rule->seeds[1]),
                         rule->seeds[0]);
    return tn_multiply(turn, tn_conj(spectrum.inverse_gaps));
}

static void eigen_vjp(const tn_rule *rule, tn_tensor **grads) {
    tn_tensor *v = rule->outputs[1], *by_values = rule->seeds[0];
    if (v->count == 0)
        return;
    if (!is_hermitian(rule))
        tn_refuse_defective(rule->call->name, rule->outputs[0], v);
    tn_tensor *right = rule->seeds[1]
                           ? tn_matmul(tn_add_terms(through_vectors(rule),
                                                    by_values ? diagonal_matrix(by_values) : NULL),
                                       adjoint(v))
                           : tn_multiply(as_column(by_values), adjoint(v));
    tn_tensor *gradient = is_hermitian(rule) ? tn_matmul(v, right)
                                             : tn_solve_for(rule->call->name, adjoint(v), right);
    grads[0] = tn_once_at_repeats(rule, gradient, rule->seeds[1] != NULL);
}

#define EIGEN_RULES .saves = tn_saves_outputs, .vjp = eigen_vjp, .jvp = eigen_jvp

static void in_chosen_basis(const tn_call *call, tn_tensor **outputs) {
    static const tn_op rules = {TN_STAND_IN_OP, EIGEN_RULES};
    tn_factor_in_chosen_basis(call, &rules, outputs);
}

/* The vectors are computed only if a derivative will need them. */
static void values_by_vectors(const tn_call *call, tn_tensor **outputs) {
    static const tn_op op = {TN_LINALG_OP, EIGEN_RULES};
    tn_tensor *parts[2];
    tn_apply_linalg(&op, call->name, *(const tn_linalg_params *)call->attrs, call->inputs, parts,
                    2);
    outputs[0] = parts[0];
}

static tn_tensor *eigenvalues(const char *name, tn_linalg_routine routine, tn_tensor *x) {
    static const tn_op op = {TN_LINALG_OP, .expand = values_by_vectors};
    if (tn_check_matrices(name, x, true))
        return tn_failure();
    return tn_linalg_result(&op, name, (tn_linalg_params){.routine = routine}, TN_TENSORS(x));
}

static tn_status eigenpairs(const char *name, tn_linalg_routine routine, tn_tensor *x,
                            tn_tensor **const *pointers, const tn_vectors_options *options) {
    static const tn_op op = {TN_LINALG_OP, .expand = in_chosen_basis};
    tn_linalg_begin(x);
    tn_tensor *parts[2] = {0};
    tn_linalg_params params = {.routine = routine, .broadening = options ? options->broadening : 0};
    if (!tn_check_matrices(name, x, true) &&
        !tn_check_factors(name, TN_FACTORS_REDUCED, params.broadening))
        tn_apply_linalg(&op, name, params, TN_TENSORS(x), parts, 2);
    return tn_linalg_end((tn_tensors){parts, 2}, pointers);
}

tn_status tn_linalg_eigh(tn_tensor *x, tn_tensor **values, tn_tensor **vectors,
                         const tn_vectors_options *options) {
    return eigenpairs("eigh", TN_LINALG_EIGH, x, TN_POINTERS(values, vectors), options);
}

tn_tensor *tn_linalg_eigvalsh(tn_tensor *x) {
    return eigenvalues("eigvalsh", TN_LINALG_EIGH, x);
}

tn_status tn_linalg_eig(tn_tensor *x, tn_tensor **values, tn_tensor **vectors,
                        const tn_vectors_options *options) {
    return eigenpairs("eig", TN_LINALG_EIG, x, TN_POINTERS(values, vectors), options);
}

tn_tensor *tn_linalg_eigvals(tn_tensor *x) {
    return eigenvalues("eigvals", TN_LINALG_EIG, x);
}
