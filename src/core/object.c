/* Reference counts. */
#include "core/error.h"
#include "core/spare.h"

#include <string.h>

void *tn_object_new(size_t bytes, void (*finalize)(void *object)) {
    tn_object *object = tn_spare_alloc(bytes);
    if (object) {
        memset(object, 0, bytes);
        object->bytes = bytes;
        atomic_init(&object->references, 1);
        object->finalize = finalize;
    }
    return object;
}

void *tn_retain(void *handle) {
    if (handle)
        atomic_fetch_add_explicit(&((tn_object *)handle)->references, 1, memory_order_relaxed);
    return handle;
}

/* Finalizers run from a queue, so a chain of any length is freed on a flat stack. */
static void destroy(tn_object *object) {
    tn_thread *thread = &tn_this_thread;
    object->next_dead = thread->dead;
    thread->dead = object;
    if (thread->finalizing)
        return;
    thread->finalizing = true;
    while ((object = thread->dead)) {
        thread->dead = object->next_dead;
        if (object->finalize)
            object->finalize(object);
        tn_spare_free(object, object->bytes);
    }
    thread->finalizing = false;
}

void tn_release(void *handle) {
    tn_object *object = handle;
    if (object && tn_drop_reference(&object->references))
        destroy(object);
}

void tn_assign(tn_tensor **slot, tn_tensor *t) {
    if (tn_check_pointer("assign", "slot", slot))
        return;
    tn_tensor *old = *slot;
    *slot = tn_retain(t);
    tn_release(old);
}
