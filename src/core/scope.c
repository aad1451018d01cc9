/* Scopes: who owns a result, and which error is pending. */
#include "core/spare.h"
#include "core/tensor.h"
#include "core/thread.h"

#include <pthread.h>

TN_THREAD_LOCAL tn_thread tn_this_thread;

static void clean_up(void *state) {
    tn_thread *thread = state;
    while (thread->depth)
        tn_scope_end_status();
    tn_clear_error();
    tn_free(thread->owned);
    tn_free(thread->more_scopes);
    tn_drop_spares();
    *thread = (tn_thread){0};
}

static pthread_key_t exit_key;

__attribute__((constructor)) static void make_exit_key(void) {
    pthread_key_create(&exit_key, clean_up);
}

__attribute__((destructor)) static void drop_exit_key(void) {
    pthread_key_delete(exit_key);
}

void tn_clean_up_at_exit(tn_thread *thread) {
    if (!thread->cleans_up)
        thread->cleans_up = pthread_setspecific(exit_key, thread) == 0;
}

static TN_RARE tn_status grow(tn_thread *thread, void *array, size_t *capacity, size_t needed,
                              size_t size) {
    tn_clean_up_at_exit(thread);
    return tn_reserve(array, capacity, needed, size);
}

void tn_scope_begin(void) {
    tn_thread *thread = &tn_this_thread;
    bool full = thread->depth == TN_INLINE_SCOPES + thread->more_capacity;
    if (thread->lost_scopes || (full && grow(thread, &thread->more_scopes, &thread->more_capacity,
                                             thread->more_capacity + 1, sizeof(tn_scope)))) {
        thread->lost_scopes++;
        return;
    }
    *tn_scope_at(thread, thread->depth++) = (tn_scope){thread->owned_count, NULL, thread->modes};
}

/* Returns a reference to the scope's error, if it had one. */
static tn_tensor *close_scope(tn_thread *thread) {
    if (thread->depth == 0) {
        tn_fail(TN_ERROR_BAD_ARGUMENT, "scope_end", "no scope is open");
        return tn_retain(thread->last_error);
    }
    if (thread->lost_scopes) {
        thread->lost_scopes--;
        tn_fail_no_memory();
        return tn_retain(tn_innermost_scope(thread)->error);
    }
    size_t first = tn_innermost_scope(thread)->first;
    while (thread->owned_count > first)
        tn_release(thread->owned[--thread->owned_count]);
    tn_scope *scope = tn_scope_at(thread, --thread->depth);
    thread->modes = scope->outer_modes;
    return scope->error;
}

tn_status tn_scope_end(void) {
    tn_thread *thread = &tn_this_thread;
    tn_tensor *error = close_scope(thread);
    if (!error)
        return TN_OK;
    tn_status status = error->error->code;
    tn_assign(&thread->last_error, error);
    tn_release(error);
    return status;
}

/* A reference to a result that is to outlive the innermost scope. */
static void hold(tn_thread *thread, void *handle) {
    if (thread->depth && !thread->lost_scopes)
        tn_claim(handle);
    else
        tn_retain(handle);
}

/* Consumes the reference. */
static tn_status pass_outward(tn_tensor *error) {
    tn_status status = tn_raise(error);
    tn_release(error);
    return status;
}

tn_status tn_scope_end_with_all(void *const *handles, int count) {
    tn_thread *thread = &tn_this_thread;
    if (count > 0 && tn_check_pointer("scope_end_with_all", "handles", handles))
        count = 0;
    /* With room made now, handing the results outward cannot fail halfway. */
    size_t needed = thread->depth > 1 ? tn_innermost_scope(thread)->first + (size_t)count : 0;
    if (count > 0 && needed > thread->owned_capacity)
        grow(thread, &thread->owned, &thread->owned_capacity, needed, sizeof(void *));
    /* After an error the handles are not read, since a call that failed may not have set them. */
    if (!thread->depth || thread->lost_scopes || tn_innermost_scope(thread)->error)
        count = 0;
    for (int i = count - 1; i >= 0; i--)
        hold(thread, handles[i]);
    tn_tensor *error = close_scope(thread);
    for (int i = 0; i < count; i++)
        if (error)
            tn_release(handles[i]);
        else
            tn_give(handles[i]);
    return error ? pass_outward(error) : TN_OK;
}

tn_status tn_scope_end_with_tensors(tn_tensor **tensors, int count) {
    tn_status status = tn_scope_end_with_all((void *const *)tensors, count);
    for (int i = 0; status && tensors && i < count; i++)
        tensors[i] = NULL;
    return status;
}

tn_tensor *tn_scope_end_with(tn_tensor *t) {
    if (!t || t->error)
        tn_check_tensors("scope_end_with", TN_TENSORS(t));
    hold(&tn_this_thread, t);
    tn_tensor *error = close_scope(&tn_this_thread);
    if (!error)
        return tn_result(t);
    tn_release(t);
    pass_outward(error);
    return tn_failure();
}

void *tn_give(void *object) {
    tn_thread *thread = &tn_this_thread;
    if (!object || thread->depth == 0)
        return object;
    if (thread->owned_count == thread->owned_capacity &&
        grow(thread, &thread->owned, &thread->owned_capacity, thread->owned_count + 1,
             sizeof(void *))) {
        tn_release(object);
        return NULL;
    }
    thread->owned[thread->owned_count++] = object;
    return object;
}

void *tn_scope_alloc(size_t count, size_t size) {
    typedef struct {
        tn_object object;
        max_align_t items[];
    } array;
    bool fits = count <= PTRDIFF_MAX / size;
    array *memory = tn_give(tn_object_new(fits ? sizeof(array) + count * size : SIZE_MAX, NULL));
    return memory ? memory->items : NULL;
}

void *tn_claim(void *handle) {
    tn_thread *thread = &tn_this_thread;
    tn_scope *scope = tn_innermost_scope(thread);
    if (!scope)
        return handle;
    if (thread->owned_count == scope->first || thread->owned[thread->owned_count - 1] != handle)
        return tn_retain(handle);
    thread->owned_count--;
    return handle;
}
