/* The thread pool. Each worker has a mailbox of one cache line. The caller offers a part in it, and
 * after doing its own takes back any offer that is still there, so a worker that is asleep or has
 * lost its core to another process delays nobody. */
#include "backend/cpu/threads.h"

#include "backend/cpu/cores.h"
#include "core/clock.h"
#include "core/counter.h"
#include "core/spawn.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

enum {
    MAX_THREADS = 1024,
    PART_NANOSECONDS = 1500,   /* the least work that repays handing it to another core */
    LATE_NANOSECONDS = 200000, /* longer than a worker with a core of its own takes to wake */
    SPIN_NANOSECONDS = 20000,  /* a waiting thread keeps its core for this long, if all have one, */
    YIELD_NANOSECONDS = 500000 /* offers it to others until this, and then sleeps */
};

typedef enum { IDLE, OFFERED, RUNNING } mailbox_state;

typedef struct {
    tn_part_fn *run;
    void *context;
    int64_t items;
    int parts;
    uint64_t float_mode;
} region;

typedef struct {
    _Alignas(128) _Atomic mailbox_state state;
    atomic_int sleepers;
    region work; /* the caller's to write while the state is IDLE */
    pthread_mutex_t lock;
    pthread_cond_t changed;
    pthread_t thread;
    int64_t late_since; /* when it began to miss its offers, or 0; the caller's */
} mailbox;

static mailbox mailboxes[MAX_THREADS]; /* by part; the first is not used */
static atomic_int thread_count;        /* 0 until it is first needed */
static atomic_int core_count;          /* usable ones, when that was set */
static atomic_bool pool_taken;
static int workers; /* guarded by pool_taken */

#ifdef __x86_64__
static uint64_t get_float_mode(void) {
    return _mm_getcsr() & ~(unsigned)_MM_EXCEPT_MASK;
}

static void set_float_mode(uint64_t mode) {
    _mm_setcsr((unsigned)mode);
}

static void relax(void) {
    _mm_pause();
}
#else
static uint64_t get_float_mode(void) {
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}

static void set_float_mode(uint64_t mode) {
    __asm__ volatile("msr fpcr, %0" : : "r"(mode));
}

static void relax(void) {
    __asm__ volatile("yield");
}
#endif

static bool spin_until(mailbox *box, mailbox_state wanted) {
    for (int i = 0; i < 64; i++) {
        if (atomic_load_explicit(&box->state, memory_order_acquire) == wanted)
            return true;
        relax();
    }
    return false;
}

static void sleep_until(mailbox *box, mailbox_state wanted) {
    pthread_mutex_lock(&box->lock);
    box->sleepers++;
    /* Any wake-up ends the sleep: if its offer has been taken back, the next is probably near. */
    if (box->state != wanted)
        pthread_cond_wait(&box->changed, &box->lock);
    box->sleepers--;
    pthread_mutex_unlock(&box->lock);
}

static void await(mailbox *box, mailbox_state wanted) {
    for (int64_t start = 0; !spin_until(box, wanted);) {
        int64_t time = tn_clock();
        if (!start) {
            start = time;
        } else if (time - start > YIELD_NANOSECONDS) {
            sleep_until(box, wanted);
            start = 0;
        } else if (time - start > SPIN_NANOSECONDS || thread_count > core_count) {
            sched_yield();
        }
    }
}

/* Both accesses are sequentially consistent, as in sleep_until, so one side sees the other's. */
static void announce(mailbox *box, mailbox_state state) {
    box->state = state;
    if (box->sleepers) {
        pthread_mutex_lock(&box->lock);
        pthread_mutex_unlock(&box->lock);
        pthread_cond_broadcast(&box->changed);
    }
}

static bool take_offer(mailbox *box, mailbox_state next) {
    mailbox_state offered = OFFERED;
    /* Looking first leaves the cache line with a worker that is running. */
    return box->state == OFFERED && atomic_compare_exchange_strong(&box->state, &offered, next);
}

/* The system may queue a worker on its caller's core, and leave it there for many milliseconds
 * while another is idle. Shutting it out of this core for a moment moves it. */
static void send_away(pthread_t worker) {
    int core = sched_getcpu();
    cpu_set_t allowed, others;
    if (core < 0 || pthread_getaffinity_np(worker, sizeof allowed, &allowed))
        return;
    others = allowed;
    CPU_CLR(core, &others);
    if (pthread_setaffinity_np(worker, sizeof others, &others) == 0)
        pthread_setaffinity_np(worker, sizeof allowed, &allowed);
}

/* Returns whether the worker had yet to start. */
static bool take_back(mailbox *box) {
    if (!take_offer(box, IDLE)) {
        if (box->late_since)
            box->late_since = 0;
        return false;
    }
    int64_t time = tn_clock();
    if (!box->late_since) {
        box->late_since = time;
    } else if (time - box->late_since > LATE_NANOSECONDS) {
        send_away(box->thread);
        box->late_since = 0;
    }
    return true;
}

static void run_part(const region *work, int part) {
    int64_t share = work->items / work->parts, extra = work->items % work->parts;
    int64_t begin = share * part + (part < extra ? part : extra);
    work->run(work->context, begin, begin + share + (part < extra), part);
}

static void *serve(void *argument) {
    mailbox *box = argument;
    tn_this_thread.counting = TN_COUNTS_SHARED;
    for (;;) {
        await(box, OFFERED);
        if (!take_offer(box, RUNNING))
            continue;
        if (get_float_mode() != box->work.float_mode)
            set_float_mode(box->work.float_mode);
        run_part(&box->work, (int)(box - mailboxes));
        announce(box, IDLE);
    }
    return NULL;
}

static bool start_worker(mailbox *box) {
    box->state = IDLE;
    box->sleepers = 0;
    box->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    box->changed = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    bool started = tn_spawn(&box->thread, serve, box);
    if (started) {
        pthread_setname_np(box->thread, "tenon");
        pthread_detach(box->thread);
    }
    return started;
}

static void forget_workers(void) {
    workers = 0;
    pool_taken = false;
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(NULL, NULL, forget_workers);
}

/* Takes the pool and returns how many of `wanted` workers it has, or leaves it and returns 0. */
static int hire(int wanted) {
    if (wanted < 1 || atomic_exchange_explicit(&pool_taken, true, memory_order_acquire))
        return 0;
    while (workers < wanted && start_worker(&mailboxes[workers + 1]))
        workers++;
    int hired = workers < wanted ? workers : wanted;
    if (!hired)
        atomic_store_explicit(&pool_taken, false, memory_order_release);
    return hired;
}

void tn_parallel(int parts, int64_t items, tn_part_fn *run, void *context) {
    if (parts <= 1) {
        run(context, 0, items, 0);
        return;
    }
    region work = {run, context, items, parts, get_float_mode()};
    int threads = tn_get_num_threads();
    tn_counting counting = tn_share_counters();
    int hired = hire((parts < threads ? parts : threads) - 1);
    for (int part = 1; part <= hired; part++) {
        mailboxes[part].work = work;
        announce(&mailboxes[part], OFFERED);
    }
    for (int part = 0; part < parts; part++)
        if (part == 0 || part > hired || take_back(&mailboxes[part]))
            run_part(&work, part);
    for (int part = 1; part <= hired; part++)
        await(&mailboxes[part], IDLE);
    tn_this_thread.counting = counting;
    if (hired)
        atomic_store_explicit(&pool_taken, false, memory_order_release);
}

static _Thread_local bool keeps_to_one_thread;

void tn_keep_to_one_thread(bool on) {
    keeps_to_one_thread = on;
}

int tn_parts(int64_t items, double nanoseconds) {
    if (items < 2 || !(nanoseconds >= 2 * PART_NANOSECONDS) || keeps_to_one_thread)
        return 1;
    int parts = tn_get_num_threads();
    if (nanoseconds < (double)parts * PART_NANOSECONDS)
        parts = (int)(nanoseconds / PART_NANOSECONDS);
    return items < parts ? (int)items : parts;
}

static int default_thread_count(void) {
    const char *text = getenv("TENON_NUM_THREADS");
    char *end = NULL;
    long count = text ? strtol(text, &end, 10) : 0;
    core_count = tn_usable_cores();
    if (count < 1 || *end)
        count = core_count;
    return count < MAX_THREADS ? (int)count : MAX_THREADS;
}

int tn_get_num_threads(void) {
    int count = thread_count;
    if (count)
        return count;
    atomic_compare_exchange_strong(&thread_count, &count, default_thread_count());
    return thread_count;
}

tn_status tn_set_num_threads(int count) {
    if (count < 1 || count > MAX_THREADS)
        return tn_fail(TN_ERROR_BAD_ARGUMENT, "set_num_threads",
                       "the count must be from 1 to %d, not %d", MAX_THREADS, count);
    core_count = tn_usable_cores();
    thread_count = count;
    return TN_OK;
}

int tn_threads_at_once(void) {
    int threads = tn_get_num_threads(), cores = core_count;
    return threads < cores ? threads : cores;
}
