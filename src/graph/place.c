#include "graph/place.h"

#include "backend/cpu/cpu.h"
#include "backend/gpu/primitives.h"
#include "core/storage.h"
#include "graph/profile.h"

#include <string.h>

bool tn_is_host_value(const tn_tensor *t) {
    if (!t->storage || !tn_is_at_home(t))
        return false;
    return t->count ? tn_holds_one_value(t) : t->storage->bytes == (size_t)tn_itemsize(t->dtype);
}

static tn_status fail_apart(const char *op, tn_device a, tn_device b) {
    return tn_fail(TN_ERROR_DEVICE_MISMATCH, op,
                   "operands are on different devices, %s and %s; move one with to",
                   tn_device_name(a), tn_device_name(b));
}

/* Narrows a place, whose space is TN_META before the first operand, to one that also suits `t`. */
static tn_status include(const char *op, const tn_tensor *t, tn_place *place) {
    tn_device space = t->storage->device, so_far = place->space;
    if (t->preference && place->preference && t->preference != place->preference)
        return tn_fail(TN_ERROR_DEVICE_MISMATCH, op, "operands prefer different devices, %s and %s",
                       tn_device_name(place->preference - 1), tn_device_name(t->preference - 1));
    place->preference |= t->preference;
    if (so_far == TN_META || (!tn_is_shared_space(space) && tn_reaches(space, so_far)))
        place->space = space;
    else if (!tn_reaches(tn_device_for(so_far), space))
        return fail_apart(op, so_far, space);
    return TN_OK;
}

static tn_status choose_device(const char *op, tn_place *place) {
    place->space = place->space == TN_META ? TN_CPU : place->space;
    place->device =
        place->preference ? (tn_device)(place->preference - 1) : tn_device_for(place->space);
    if (tn_reaches(place->device, place->space))
        return TN_OK;
    return tn_fail(TN_ERROR_NO_COMPATIBLE_DEVICE, op,
                   "the preferred device, %s, cannot compute on %s memory; move the tensor with "
                   "to, or prefer another",
                   tn_device_name(place->device), tn_device_name(place->space));
}

tn_status tn_find_place(const char *op, tn_tensors inputs, tn_tensors targets, tn_place *place) {
    *place = (tn_place){.space = TN_META};
    for (int i = 0; i < targets.count; i++)
        TN_TRY(include(op, targets.values[i], place));
    for (int i = 0; i < inputs.count; i++)
        if (!tn_is_host_value(inputs.values[i]))
            TN_TRY(include(op, inputs.values[i], place));
    return choose_device(op, place);
}

void tn_use_space_of(tn_tensors operands) {
    tn_device space = TN_CPU;
    for (int i = 0; space != TN_META && i < operands.count; i++) {
        const tn_tensor *t = operands.values[i];
        if (t && (!t->storage || !tn_is_gpu(space)) && tn_device_of(t) != TN_CPU)
            space = tn_device_of(t);
    }
    tn_use_space(space);
}

tn_status tn_use_device(tn_device device) {
    if (device != TN_CPU)
        TN_TRY(tn_check_device(device));
    tn_use_space(device);
    return TN_OK;
}

tn_status tn_allocate_on(tn_tensor *t, tn_device space) {
    if (space == TN_CPU || space == TN_META)
        return tn_tensor_allocate(t, space);
    tn_storage *storage = tn_storage_bare((size_t)(t->count * tn_itemsize(t->dtype)), t->id);
    tn_status status = storage ? tn_gpu_allocate(storage, space) : TN_ERROR_OUT_OF_MEMORY;
    if (status)
        tn_storage_release(storage);
    else
        t->storage = storage;
    return status;
}

tn_tensor *tn_empty_on(tn_device device, tn_ints shape, tn_dtype dtype, tn_order order) {
    if (device != TN_CPU && tn_check_device(device))
        return tn_failure();
    int64_t reversed[TN_MAX_RANK];
    for (int i = 0; order == TN_COLUMN_MAJOR && i < shape.count && i < TN_MAX_RANK; i++)
        reversed[i] = shape.count - 1 - i;
    tn_tensor *t = tn_tensor_new("empty", shape, dtype, order == TN_COLUMN_MAJOR ? reversed : NULL);
    if (t && tn_allocate_on(t, device)) {
        tn_release(t);
        t = NULL;
    }
    return tn_result(t);
}

tn_tensor *tn_empty(tn_ints shape, tn_dtype dtype) {
    return tn_empty_on(tn_current_device(), shape, dtype, TN_ROW_MAJOR);
}

/* Where the CPU reaches the memory too, a GPU leaves it what it has no kernel for. */
static bool is_left_to_cpu(tn_device space, tn_primitive primitive) {
    return tn_is_shared_space(space) && !tn_gpu_has(primitive);
}

tn_status tn_launch_device(const tn_launch *launch, tn_device *device) {
    tn_device target = launch->outputs.values[0]->storage->device;
    if (launch->primitive == TN_PRIMITIVE_COLLECTIVE) {
        *device = TN_CPU;
        return TN_OK;
    }
    if (launch->primitive == TN_PRIMITIVE_TRANSFER) {
        tn_device source = launch->inputs.values[0]->storage->device;
        *device = tn_is_gpu(target) ? target : tn_is_gpu(source) ? source : TN_CPU;
        return TN_OK;
    }
    tn_place place = {.space = TN_META};
    for (int i = 0; i < launch->outputs.count; i++)
        TN_TRY(include(launch->op, launch->outputs.values[i], &place));
    for (int i = 0; i < launch->inputs.count; i++) {
        const tn_tensor *input = launch->inputs.values[i];
        if (tn_is_gpu(target) ? !tn_is_at_home(input) : !tn_is_host_value(input))
            TN_TRY(include(launch->op, input, &place));
    }
    TN_TRY(choose_device(launch->op, &place));
    *device = is_left_to_cpu(place.space, launch->primitive) ? TN_CPU : place.device;
    return TN_OK;
}

tn_status tn_reach_from_host(const char *op, const tn_tensor *t) {
    tn_device space = t->storage->device;
    if (tn_is_gpu(space))
        return tn_fail(TN_ERROR_NO_COMPATIBLE_DEVICE, op,
                       "the host cannot reach the memory of %s; first move the tensor to the cpu",
                       tn_device_name(space));
    return tn_is_shared_space(space) ? tn_synchronize(space) : TN_OK;
}

static tn_status reach_all(const char *op, tn_tensors tensors) {
    for (int i = 0; i < tensors.count; i++)
        TN_TRY(tn_reach_from_host(op, tensors.values[i]));
    return TN_OK;
}

static tn_status transfer(const tn_tensor *target, const tn_tensor *source) {
    return tn_gpu_transfer(target->storage->device, tn_address(target), source->storage->device,
                           tn_address(source),
                           (size_t)(target->count * tn_itemsize(target->dtype)));
}

tn_status tn_run_on(tn_device device, const tn_launch *launch) {
    if (launch->primitive == TN_PRIMITIVE_COLLECTIVE)
        return tn_run_at_home(launch);
    if (device == TN_CPU) {
        TN_TRY(reach_all(launch->op, launch->inputs));
        TN_TRY(reach_all(launch->op, launch->outputs));
        return tn_run_at_home(launch);
    }
    if (launch->primitive == TN_PRIMITIVE_TRANSFER)
        return transfer(launch->outputs.values[0], launch->inputs.values[0]);
    tn_gpu *gpu = tn_gpu_open(device);
    return gpu ? tn_gpu_run(gpu, launch) : tn_raised();
}

tn_status tn_run_at_home(const tn_launch *launch) {
    int64_t start = tn_event_start();
    tn_status status = tn_cpu_backend.primitives[launch->primitive](launch);
    if (start)
        tn_event_end(start, launch->op, launch->primitive, tn_shape_of(launch->outputs.values[0]),
                     1);
    return status;
}

tn_status tn_read_element(const tn_tensor *t, int64_t offset, tn_number *value) {
    const char *address = t->storage->data + offset * tn_itemsize(t->dtype);
    double copy[2];
    if (tn_is_gpu(t->storage->device)) {
        TN_TRY(tn_gpu_transfer(TN_CPU, (char *)copy, t->storage->device, address,
                               (size_t)tn_itemsize(t->dtype)));
        address = (const char *)copy;
    } else {
        TN_TRY(tn_reach_from_host("item", t));
    }
    *value = tn_load_number(address, t->dtype);
    value->imag = t->conj ? -value->imag : value->imag;
    return TN_OK;
}

static tn_status find_primitive(const char *op, const char *kind, tn_primitive *primitive) {
    TN_TRY(tn_check_pointer(op, "kind", kind));
    for (*primitive = 0; *primitive < TN_PRIMITIVE_COUNT; ++*primitive)
        if (strcmp(kind, tn_primitive_name(*primitive)) == 0)
            return TN_OK;
#define NAME(ID, name) ", " #name
    return tn_fail(TN_ERROR_NAME_NOT_FOUND, op, "'%.100s' is no kind of op; there are %s", kind,
                   &TN_PRIMITIVES(NAME)[2]);
#undef NAME
}

tn_devices tn_compute_devices(tn_tensor *x, const char *kind) {
    static const tn_devices none;
    static const tn_device both[] = {TN_CUDA, TN_CPU};
    const char *op = "compute_devices";
    tn_primitive primitive;
    if (tn_check_tensors(op, TN_TENSORS(x)) || find_primitive(op, kind, &primitive))
        return none;
    tn_device space = tn_device_of(x);
    if (tn_is_shared_space(space)) {
        int skipped = is_left_to_cpu(space, primitive);
        return (tn_devices){both + skipped, 2 - skipped};
    }
    tn_devices present = space == TN_CPU ? (tn_devices){both + 1, 1} : tn_list_devices();
    for (int i = 0; i < present.count; i++)
        if (present.values[i] == space)
            return (tn_devices){present.values + i, 1};
    return (tn_devices){both, 0};
}
