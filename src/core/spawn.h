/* Starting a thread of the library's own. */
#ifndef TN_CORE_SPAWN_H
#define TN_CORE_SPAWN_H

#include <pthread.h>
#include <signal.h>
#include <stdbool.h>

/* It inherits a full signal mask, so that the program's handlers run on the program's threads. */
static inline bool tn_spawn(pthread_t *thread, void *(*run)(void *), void *context) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bool started = pthread_create(thread, NULL, run, context) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return started;
}

#endif
