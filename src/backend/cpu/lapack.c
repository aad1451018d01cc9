/* Loads the library that CMake found. Linking it instead would cost every program its start-up
 * time and its threads. */
#include "backend/cpu/lapack.h"

#include "backend/cpu/threads.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

/* The library must call its own BLAS, not one that NumPy or PyTorch has made global. The
 * sanitizers refuse that flag. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__) || !defined(RTLD_DEEPBIND)
#define OWN_SYMBOLS 0
#elif defined(__has_feature)
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
#define OWN_SYMBOLS 0
#endif
#endif
#ifndef OWN_SYMBOLS
#define OWN_SYMBOLS RTLD_DEEPBIND
#endif

enum { DTYPES = 4, MOST_ARGUMENTS = 18 };

#define SIX(type) type, type, type, type, type, type
typedef void routine_fn(SIX(uintptr_t), SIX(uintptr_t), SIX(uintptr_t));

static routine_fn *routines[TN_LAPACK_COUNT][DTYPES];
static int (*get_threads)(void); /* these two are OpenBLAS's, and NULL with another library */
static void (*set_threads)(int);
static char load_error[256];

/* The thread count is the whole process's, so callers who want different ones take turns. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t idle = PTHREAD_COND_INITIALIZER;
static int users, waiters, threads_in_use, threads_before;

static void forget_users(void) {
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    idle = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    users = waiters = 0;
}

static bool find_routines(void *library) {
#define NAMES(name, complex_name) {#name, #complex_name},
    static const char *const names[][2] = {TN_LAPACK_ROUTINES(NAMES)};
    for (int i = 0; i < TN_LAPACK_COUNT; i++) {
        for (int type = 0; type < DTYPES; type++) {
            char symbol[16];
            snprintf(symbol, sizeof symbol, "%c%s_", "sdcz"[type], names[i][type / 2]);
            if (!(routines[i][type] = (routine_fn *)dlsym(library, symbol)))
                return false;
        }
    }
    return true;
}

/* Another machine may keep the library in another folder. */
static void *open_library(void) {
    const int flags = RTLD_NOW | RTLD_LOCAL | OWN_SYMBOLS;
    void *library = dlopen(TN_LAPACK_LIBRARY, flags);
    if (library)
        return library;
    snprintf(load_error, sizeof load_error, "%s", dlerror());
    return dlopen(basename(TN_LAPACK_LIBRARY), flags);
}

static void load(void) {
    void *library = open_library();
    if (!library)
        return;
    if (!find_routines(library)) {
        snprintf(load_error, sizeof load_error, "%s", dlerror());
        return;
    }
    *load_error = 0;
    get_threads = (int (*)(void))dlsym(library, "openblas_get_num_threads");
    set_threads = get_threads ? (void (*)(int))dlsym(library, "openblas_set_num_threads") : NULL;
    pthread_atfork(NULL, NULL, forget_users);
}

tn_status tn_lapack_begin(const char *op, int threads) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    if (*load_error)
        return tn_fail(TN_ERROR_BACKEND_MISSING, op, "LAPACK did not load (%s); install OpenBLAS",
                       load_error);
    if (!set_threads)
        return TN_OK;
    /* OpenBLAS's threads spin as they wait for each other, so each needs a core. */
    threads = threads < tn_threads_at_once() ? threads : tn_threads_at_once();
    pthread_mutex_lock(&lock);
    /* Joining while another waits could keep that one out for ever. */
    for (bool queue = waiters > 0; users && (queue || threads != threads_in_use); queue = false) {
        waiters++;
        pthread_cond_wait(&idle, &lock);
        waiters--;
    }
    if (users++ == 0) {
        threads_before = get_threads();
        set_threads(threads_in_use = threads);
    }
    pthread_mutex_unlock(&lock);
    return TN_OK;
}

void tn_lapack_end(void) {
    if (!set_threads)
        return;
    pthread_mutex_lock(&lock);
    if (--users == 0) {
        set_threads(threads_before);
        pthread_cond_broadcast(&idle);
    }
    pthread_mutex_unlock(&lock);
}

/* After its arguments Fortran takes the length of each text, which is always 1 here. It ignores
 * any ones beyond those, so one prototype serves every routine. */
void tn_lapack_call(tn_lapack_routine routine, tn_dtype dtype, const void *const *arguments,
                    size_t count) {
    uintptr_t a[MOST_ARGUMENTS];
    for (size_t i = 0; i < MOST_ARGUMENTS; i++)
        a[i] = i < count ? (uintptr_t)arguments[i] : 1;
    routines[routine][dtype - TN_F32](a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9],
                                      a[10], a[11], a[12], a[13], a[14], a[15], a[16], a[17]);
}
