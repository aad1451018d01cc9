/* Makes an optimizer's state where its parameters are, and has it follow them when they move. */
#include "graph/place.h"
#include "core/memory.h"
#include "graph/trace.h"
#include "optim/optimizer.h"

#include <tenon/autograd.h>
#include <tenon/create.h>
#include <tenon/view.h>

#define OP "optimizer_step"

/* Gives `t` the `values`, or zeros for NULL, at once: were that recorded, each replay would do it
 * again. It takes over the reference to `t`, and gives it back unless it fails. */
static tn_tensor *fill_now(tn_tensor *t, tn_tensor *values) {
    if (!t || tn_is_meta(t))
        return t;
    tn_trace *trace = tn_this_thread.trace;
    tn_this_thread.trace = NULL;
    tn_scope_begin();
    tn_copy_from(t, values ? tn_astype(values, t->dtype) : tn_scalar_like(t, 0));
    tn_this_thread.trace = trace;
    if (tn_scope_end_status() == TN_OK)
        return t;
    tn_release(t);
    return NULL;
}

/* Likewise, for a meta tensor that is to become state on `device`. */
static tn_tensor *make_lasting(tn_tensor *t, tn_device device, tn_tensor *values) {
    if (t && tn_allocate_on(t, device)) {
        tn_release(t);
        return NULL;
    }
    if ((t = fill_now(t, values)) && t->storage)
        tn_make_lasting(t);
    return t;
}

static tn_status make_vector(tn_tensor **slot, const tn_group *group, const tn_bank *bank,
                             tn_dtype dtype, tn_tensor *values) {
    tn_tensor *t = tn_tensor_new(OP, TN_SHAPE(group->count), dtype, NULL);
    if (!(t = make_lasting(t, bank->device, values)))
        return tn_raised();
    tn_release(*slot);
    *slot = t;
    return TN_OK;
}

void tn_free_bank(tn_bank *bank) {
    for (int k = 0; k < TN_MAX_SCALARS; k++)
        tn_release(bank->scalars[k]);
    tn_release(bank->steps);
    tn_release(bank->moving);
    tn_free(bank->marks);
}

static tn_status fill_bank(const tn_method *method, const tn_group *group, tn_bank *bank) {
    if (!(bank->marks = tn_calloc((size_t)group->count, sizeof(bool))))
        return TN_ERROR_OUT_OF_MEMORY;
    for (int k = 0; k < method->scalar_count; k++)
        TN_TRY(make_vector(&bank->scalars[k], group, bank, bank->dtype, NULL));
    return make_vector(&bank->steps, group, bank, TN_F64, NULL);
}

static bool serves(const tn_bank *bank, const tn_tensor *parameter) {
    return bank->device == tn_device_of(parameter) && bank->dtype == tn_working_dtype(parameter);
}

/* The number of the bank that serves a parameter, made if need be; -1 after raising. */
static int bank_for(const tn_method *method, tn_group *group, const tn_tensor *parameter) {
    for (int b = 0; b < group->bank_count; b++)
        if (serves(&group->banks[b], parameter))
            return b;
    tn_bank bank = {.device = tn_device_of(parameter), .dtype = tn_working_dtype(parameter)};
    if (tn_reserve(&group->banks, &group->bank_capacity, (size_t)group->bank_count + 1,
                   sizeof bank) ||
        fill_bank(method, group, &bank)) {
        tn_free_bank(&bank);
        return -1;
    }
    group->banks[group->bank_count] = bank;
    return group->bank_count++;
}

static tn_tensor *new_entry_view(const tn_tensor *vector, int index) {
    return tn_tensor_view(vector, TN_NO_AXES, vector->strides, index);
}

/* What is to be kept at `place`, starting from `values` or from zeros. */
static tn_tensor *make_kept(const tn_group *group, int index, int bank, int place,
                            tn_tensor *values) {
    const tn_tensor *parameter = group->parameters[index];
    if (place == TN_KEPT_STEP) {
        tn_tensor *step = new_entry_view(group->banks[bank].steps, index);
        return values ? fill_now(step, values) : step;
    }
    int64_t order[TN_MAX_RANK];
    tn_stride_order(tn_shape_of(parameter), parameter->strides, order);
    tn_tensor *t =
        tn_tensor_new(OP, tn_shape_of(parameter), tn_compute_dtype(parameter->dtype), order);
    if (t)
        t->conj = parameter->conj; /* so that both have a view as real pairs, or neither */
    return make_lasting(t, tn_device_of(parameter), values);
}

tn_tensor *tn_kept_new(const tn_group *group, int index, int place) {
    return make_kept(group, index, group->states[index].bank, place, NULL);
}

void tn_free_parameter_state(tn_parameter_state *state) {
    for (int k = 0; k < TN_KEPT_COUNT; k++)
        tn_release(state->kept[k]);
    for (int k = 0; k < TN_MAX_SCALARS; k++)
        tn_release(state->scalars[k]);
}

static tn_status copy_state(const tn_method *method, const tn_group *group, int index,
                            tn_parameter_state *moved) {
    for (int k = 0; k < method->scalar_count; k++)
        if (!(moved->scalars[k] = new_entry_view(group->banks[moved->bank].scalars[k], index)))
            return TN_ERROR_OUT_OF_MEMORY;
    for (int k = 0; k < TN_KEPT_COUNT; k++) {
        tn_tensor *old = group->states[index].kept[k];
        if (old && !tn_is_meta(old) &&
            !(moved->kept[k] = make_kept(group, index, moved->bank, k, old)))
            return tn_raised();
    }
    return TN_OK;
}

tn_status tn_follow_parameter(const tn_method *method, tn_group *group, int index) {
    const tn_tensor *parameter = group->parameters[index];
    tn_parameter_state *state = &group->states[index];
    if (tn_compute_dtype(parameter->dtype) == parameter->dtype)
        tn_assign(&state->kept[TN_KEPT_MASTER], NULL);
    if (state->placed && serves(&group->banks[state->bank], parameter))
        return TN_OK;
    tn_parameter_state moved = {
        .placed = true, .keeper = state->keeper, .bank = bank_for(method, group, parameter)};
    tn_status status = moved.bank < 0 ? tn_raised() : copy_state(method, group, index, &moved);
    tn_free_parameter_state(status ? &moved : state);
    if (!status)
        *state = moved;
    return status;
}

tn_status tn_mark_moving(tn_group *group, int number, bool *any) {
    tn_bank *bank = &group->banks[number];
    bool changed = !bank->moving;
    *any = false;
    for (int i = 0; i < group->count; i++) {
        bool mark = tn_is_moving(group->parameters[i]) && group->states[i].bank == number;
        changed |= mark != bank->marks[i];
        *any |= bank->marks[i] = mark;
    }
    if (!changed)
        return TN_OK;
    /* A recorded step may hold the old vector, so that is never written. */
    tn_assign(&bank->moving, NULL);
    return make_vector(
        &bank->moving, group, bank, TN_BOOL,
        tn_from_data(bank->marks, (size_t)group->count, TN_SHAPE(group->count), TN_BOOL));
}
