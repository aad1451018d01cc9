#include "graph/profile.h"

#include <pthread.h>
#include <stdlib.h>

#define MOST_EVENTS 2000000

_Atomic(tn_profile *) tn_running_profile;

/* Guards the running profile's events, and its end. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void forget_profile(void) {
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    tn_running_profile = NULL;
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(NULL, NULL, forget_profile);
}

static bool make_room(tn_profile *profile) {
    if (profile->count < profile->capacity)
        return true;
    size_t capacity = 2 * profile->capacity + 1024;
    capacity = capacity < MOST_EVENTS ? capacity : MOST_EVENTS;
    tn_event *events =
        capacity > profile->count ? realloc(profile->events, capacity * sizeof *events) : NULL;
    if (events) {
        profile->events = events;
        profile->capacity = capacity;
    }
    return events != NULL;
}

static void add_event(tn_event event) {
    pthread_mutex_lock(&lock);
    tn_profile *profile = tn_running_profile;
    if (profile && make_room(profile))
        profile->events[profile->count++] = event;
    else if (profile)
        profile->dropped++;
    pthread_mutex_unlock(&lock);
}

static void add_gpu_span(const tn_span *span) {
    add_event((tn_event){*span, 0, 1});
}

void tn_event_end(int64_t start, const char *op, tn_primitive primitive, tn_ints shape,
                  int beside) {
    static atomic_int thread_count;
    static _Thread_local int thread;
    thread = thread ? thread : ++thread_count;
    tn_span span = tn_span_of(op, tn_primitive_name(primitive), TN_CPU, shape);
    span.start = start;
    span.time = tn_clock() - start;
    add_event((tn_event){span, thread, beside});
}

tn_status tn_profile_end(tn_profile *profile) {
    TN_TRY(tn_check_pointer("profile_end", "profile", profile));
    if (tn_running_profile == profile)
        tn_gpu_observe(NULL);
    pthread_mutex_lock(&lock);
    if (tn_running_profile == profile)
        tn_running_profile = NULL;
    profile->end = profile->end ? profile->end : tn_clock();
    pthread_mutex_unlock(&lock);
    return TN_OK;
}

static void finalize_profile(void *object) {
    tn_profile_end(object);
    free(((tn_profile *)object)->events);
}

tn_profile *tn_profile_begin(void) {
    tn_profile *profile = tn_object_new(sizeof *profile, finalize_profile), *none = NULL;
    if (!profile)
        return NULL;
    profile->start = tn_clock();
    if (atomic_compare_exchange_strong(&tn_running_profile, &none, profile)) {
        tn_gpu_observe(add_gpu_span);
        return tn_give(profile);
    }
    tn_release(profile);
    tn_fail(TN_ERROR_BAD_ARGUMENT, "profile_begin", "another profile is running; end that first");
    return NULL;
}
