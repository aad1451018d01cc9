/* The primitive COLLECTIVE. Collectives run one after another. Those that are only started are left
 * to a courier thread, and whoever waits for them does the rest itself. */
#include "backend/mpi/world.h"

#include "backend/cpu/cpu.h"
#include "backend/cuda/nccl.h"
#include "core/memory.h"
#include "core/spawn.h"

#include <string.h>

typedef struct job {
    struct job *next;
    const char *op;
    tn_collective what;
    int64_t count;
    tn_dtype dtype;
    tn_device space;
    char *home;  /* the data, in `space` */
    char *local; /* the same in main memory: a copy, if that is another space */
} job;

static struct {
    pthread_mutex_t lock;
    pthread_cond_t offered, finished;
    job *first, *last, *next; /* those before `next` have been taken */
    bool busy, has_courier;
    atomic_bool awaited;
    tn_status status; /* of the first that failed, after which none is run */
    const char *op;
    char message[512]; /* without the op */
} queue = {.lock = PTHREAD_MUTEX_INITIALIZER,
           .offered = PTHREAD_COND_INITIALIZER,
           .finished = PTHREAD_COND_INITIALIZER};

static _Thread_local bool has_started;

static size_t bytes_of(const job *j) {
    return (size_t)(j->count * tn_itemsize(j->dtype));
}

/* Called with the lock, which it lets go of meanwhile. */
static void run_next(void) {
    const job *j = queue.next;
    queue.next = j->next;
    if (queue.status)
        return;
    queue.busy = true;
    pthread_mutex_unlock(&queue.lock);
    tn_scope_begin();
    if (tn_agree(j->op, &j->what.errand) == TN_OK)
        tn_run_collective(j->op, &j->what, j->local, j->count, j->dtype);
    tn_status status = tn_scope_end();
    pthread_mutex_lock(&queue.lock);
    if ((queue.status = status)) {
        const char *message = tn_last_error()->message, *colon = strstr(message, ": ");
        queue.op = j->op;
        (void)snprintf(queue.message, sizeof queue.message, "%s", colon ? colon + 2 : message);
    }
    queue.busy = false;
    pthread_cond_signal(&queue.finished);
}

static void *courier(void *unused) {
    tn_mpi_doze_until(&queue.awaited);
    pthread_mutex_lock(&queue.lock);
    for (;;) {
        if (queue.next && !queue.awaited && !queue.busy)
            run_next();
        else
            pthread_cond_wait(&queue.offered, &queue.lock);
    }
    return unused;
}

/* Without a courier, jobs run when they are awaited. */
static bool start_courier(void) {
    pthread_t thread;
    bool started = tn_spawn(&thread, courier, NULL);
    if (started)
        pthread_detach(thread);
    return started;
}

static void free_job(job *j) {
    if (j->local != j->home)
        tn_block_free(j->local);
    tn_free(j);
}

static tn_status fetch(job *j) {
    if (j->space == TN_CPU)
        return TN_OK;
    if (!(j->local = tn_block_alloc(bytes_of(j))))
        return TN_ERROR_OUT_OF_MEMORY;
    return tn_gpu_transfer(TN_CPU, j->local, j->space, j->home, bytes_of(j));
}

/* Within one host the work is all copying. With no core to spare, a courier would only take turns
 * with the computation and spoil its cache. */
static bool is_worth_a_courier(const job *j) {
    return j->what.only_starts && tn_the_world.allows_threads &&
           (!tn_the_world.shares_memory || j->space != TN_CPU ||
            tn_get_num_threads() < tn_the_world.cores);
}

static tn_status append(const job *wanted) {
    job *j = tn_malloc(sizeof *j);
    if (!j)
        return TN_ERROR_OUT_OF_MEMORY;
    *j = *wanted;
    tn_status status = fetch(j);
    if (status) {
        free_job(j);
        return status;
    }
    has_started = true;
    pthread_mutex_lock(&queue.lock);
    *(queue.first ? &queue.last->next : &queue.first) = j;
    queue.last = j;
    queue.next = queue.next ? queue.next : j;
    queue.awaited = !j->what.only_starts;
    if (is_worth_a_courier(j)) {
        queue.has_courier = queue.has_courier || start_courier();
        pthread_cond_signal(&queue.offered);
    }
    pthread_mutex_unlock(&queue.lock);
    return TN_OK;
}

/* Runs all jobs to their end, and frees them. With `deliver`, GPUs get their results. */
static tn_status finish_jobs(bool deliver) {
    pthread_mutex_lock(&queue.lock);
    queue.awaited = true;
    while (queue.busy || queue.next)
        if (queue.busy)
            pthread_cond_wait(&queue.finished, &queue.lock);
        else
            run_next();
    tn_status status = queue.status;
    if (status && deliver)
        tn_fail(status, queue.op, "%s", queue.message);
    for (job *j; (j = queue.first); free_job(j)) {
        queue.first = j->next;
        if (!status && deliver && j->local != j->home)
            status = tn_gpu_transfer(j->space, j->home, TN_CPU, j->local, bytes_of(j));
    }
    queue.status = TN_OK;
    pthread_mutex_unlock(&queue.lock);
    return status;
}

static tn_status wait_for_all(bool deliver) {
    has_started = false;
    tn_status status = finish_jobs(deliver), joined = tn_nccl_wait();
    return status ? status : joined;
}

void tn_abandon_collectives(void) {
    if (has_started)
        wait_for_all(false);
}

/* NCCL cannot tell that ranks disagree, so the hosts settle that first. */
static tn_status offer_to_nccl(const job *j, bool *taken) {
    tn_errand errand = j->what.errand;
    errand.digest = tn_digest(errand.digest, TN_CUDA);
    TN_TRY(finish_jobs(true));
    TN_TRY(tn_agree(j->op, &errand));
    has_started = true;
    return tn_nccl_start(j->op, &j->what, j->space, j->home, j->count, j->dtype, taken);
}

static tn_status start(const tn_launch *launch) {
    job j = {.op = launch->op, .what = *(const tn_collective *)launch->params};
    const tn_tensor *t = launch->outputs.count > 1 ? launch->outputs.values[1] : NULL;
    if (t && t->count) {
        j.count = t->count;
        j.dtype = t->dtype;
        j.space = t->storage->device;
        j.local = j.home = tn_address(t);
    }
    bool taken = false;
    TN_TRY(tn_is_cuda(j.space) ? offer_to_nccl(&j, &taken) : TN_OK);
    return taken ? TN_OK : append(&j);
}

tn_status tn_cpu_collective(const tn_launch *launch) {
    const tn_collective *what = launch->params;
    tn_status status = what->kind == TN_COLLECTIVE_WAIT ? TN_OK : start(launch);
    if (status)
        tn_abandon_collectives();
    return status || what->only_starts ? status : wait_for_all(true);
}
