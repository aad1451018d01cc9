/* The header that every counted handle starts with. */
#ifndef TN_CORE_OBJECT_H
#define TN_CORE_OBJECT_H

#include <stdatomic.h>
#include <tenon/scope.h>

typedef struct tn_object {
    atomic_long references;
    /* Releases what the object holds; may be NULL. Releases made from here are queued, so that no
     * chain of objects recurses. The object's own memory is freed afterwards. */
    void (*finalize)(void *object);
    struct tn_object *next_dead;
    size_t bytes; /* of its allocation */
} tn_object;

/* Whether nothing but the caller's reference keeps the object alive. */
static inline bool tn_is_sole_owner(const void *object) {
    return atomic_load(&((const tn_object *)object)->references) == 1;
}

/* A zeroed struct of `bytes` bytes that starts with a tn_object, with one reference that is the
 * caller's. NULL, and an error, when out of memory. */
void *tn_object_new(size_t bytes, void (*finalize)(void *object));

/* Hands the caller's reference to the innermost scope, as the last step of making a result. NULL
 * passes through. If the scope cannot grow, this releases the object, raises and returns NULL. */
void *tn_give(void *object);

/* Zeroed memory that lasts until the innermost scope, which must exist, ends. NULL after raising.
 */
void *tn_scope_alloc(size_t count, size_t size);

/* Ends a scope inside the library: returns its error and leaves that pending outside. */
static inline tn_status tn_scope_end_status(void) {
    return tn_scope_end_with_all(NULL, 0);
}

/* Ends a scope and hands one object outward; NULL if an error is pending in the scope. */
static inline void *tn_scope_end_with_object(void *object) {
    return tn_scope_end_with_all(&object, 1) ? NULL : object;
}

/* Ends a scope and hands several tensors outward; on an error it sets them all to NULL. */
tn_status tn_scope_end_with_tensors(tn_tensor **tensors, int count);

#endif
