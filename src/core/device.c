/* Devices' names, and the one that new tensors are made on. */
#include "core/device.h"

#include "core/tensor.h"
#include "core/thread.h"

#include <string.h>

#define DECADE(kind, tens)                                                              \
    kind ":" #tens "0", kind ":" #tens "1", kind ":" #tens "2", kind ":" #tens "3",     \
        kind ":" #tens "4", kind ":" #tens "5", kind ":" #tens "6", kind ":" #tens "7", \
        kind ":" #tens "8", kind ":" #tens "9"
#define NUMBERED(kind) DECADE(kind, ), DECADE(kind, 1), DECADE(kind, 2), kind ":30", kind ":31"

static const char *const names[] = {"cpu",     "meta",           "pinned",
                                    "managed", NUMBERED("cuda"), NUMBERED("opencl")};
_Static_assert(sizeof names / sizeof *names == TN_DEVICE_LIMIT, "each device has a name");

const char *tn_device_name(tn_device device) {
    return (unsigned)device < TN_DEVICE_LIMIT ? names[device] : "unknown";
}

static bool is_of_kind(const char *name, const char *kind) {
    size_t length = strlen(kind);
    return strncmp(name, kind, length) == 0 && (name[length] == '\0' || name[length] == ':');
}

tn_status tn_find_device(const char *op, const char *name, tn_device *device) {
    TN_TRY(tn_check_pointer(op, "name", name));
    TN_TRY(tn_check_pointer(op, "device", device));
    for (tn_device known = TN_CPU; known < TN_DEVICE_LIMIT; known++)
        if (is_of_kind(names[known], name)) {
            *device = known;
            return TN_OK;
        }
    if (is_of_kind(name, "metal") || is_of_kind(name, "mps"))
        return tn_fail(TN_ERROR_BACKEND_MISSING, op,
                       "Metal is not supported; use 'opencl', which macOS has");
    return tn_fail(TN_ERROR_BACKEND_MISSING, op,
                   "there is no device '%.100s'; the names are 'cpu', 'cuda', 'opencl', 'pinned', "
                   "'managed' and 'meta', and a GPU's may end in a number from ':0' to ':%d'",
                   name, TN_MAX_GPUS - 1);
}

tn_status tn_device_named(const char *name, tn_device *device) {
    return tn_find_device("device_named", name, device);
}

tn_device tn_current_device(void) {
    return tn_this_thread.modes.device;
}

tn_device tn_preferred_device(const tn_tensor *x) {
    return x && x->preference ? (tn_device)(x->preference - 1) : TN_META;
}
