#include "backend/opencl/signals.h"

#include <pthread.h>
#include <signal.h>
#include <stddef.h>

/* Not SIGFPE, by which PoCL lets a kernel divide by 0. */
static const int signals[] = {SIGHUP,  SIGINT,  SIGQUIT, SIGILL,  SIGTRAP, SIGABRT, SIGBUS, SIGUSR1,
                              SIGSEGV, SIGUSR2, SIGPIPE, SIGTERM, SIGXCPU, SIGXFSZ, SIGSYS};
enum { SIGNAL_COUNT = sizeof signals / sizeof *signals };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct sigaction saved[SIGNAL_COUNT];
static int callers;

void tn_save_signal_handlers(void) {
    pthread_mutex_lock(&lock);
    if (callers++ == 0)
        for (int i = 0; i < SIGNAL_COUNT; i++)
            sigaction(signals[i], NULL, &saved[i]);
    pthread_mutex_unlock(&lock);
}

void tn_restore_signal_handlers(void) {
    pthread_mutex_lock(&lock);
    if (--callers == 0)
        for (int i = 0; i < SIGNAL_COUNT; i++)
            sigaction(signals[i], &saved[i], NULL);
    pthread_mutex_unlock(&lock);
}
