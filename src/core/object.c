/* Reference counts. */
#include "core/counter.h"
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
        tn_counter_add(&((tn_object *)handle)->references, 1);
    return handle;
}

/* Finalizers run from a queue, so a chain of any length is freed on a flat stack. */
static __attribute__((noinline)) void destroy(tn_object *object) {
    tn_thread *thread = &tn_this_thread;
    if (thread->finalizing) {
        object->next_dead = thread->dead;
        thread->dead = object;
        return;
    }
    thread->finalizing = true;
    for (;; thread->dead = object->next_dead) {
        if (object->finalize)
            object->finalize(object);
        tn_spare_free(object, object->bytes);
        if (!(object = thread->dead))
            break;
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
