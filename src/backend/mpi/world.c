/* Joining the other ranks, checking that they do the same thing, and leaving them. */
#include "backend/mpi/world.h"

#include "backend/cpu/cores.h"
#include "core/integer.h"
#include "core/memory.h"

#include <math.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define INIT "dist_init"

static atomic_bool has_begun;
static tn_errand *errands; /* the latest of each rank */
static pid_t member;       /* the process that joined, as against its forks */

static tn_status compare_errands(const char *op, const tn_errand *errand, int *dissenter) {
    errands[tn_the_world.size] = *errand; /* MPI may still read it after a timeout */
    TN_TRY(tn_mpi_gather(op, &errands[tn_the_world.size], errands, sizeof *errand, false));
    for (*dissenter = tn_the_world.size - 1; *dissenter > 0; --*dissenter)
        if (memcmp(&errands[*dissenter], errands, sizeof *errand) != 0)
            break;
    return TN_OK;
}

tn_status tn_agree(const char *op, const tn_errand *errand) {
    if (getpid() != member)
        return tn_fail(TN_ERROR_BACKEND_FAILURE, op, "a forked child is no rank");
    int other = 0;
    TN_TRY(compare_errands(op, errand, &other));
    if (other == 0)
        return TN_OK;
    if (strcmp(errands[0].text, errands[other].text) == 0)
        return tn_fail(TN_ERROR_SHAPE_MISMATCH, op,
                       "ranks 0 and %d are both at %s, but their tensors differ in shape, layout "
                       "or kind of device",
                       other, errand->text);
    return tn_fail(TN_ERROR_SHAPE_MISMATCH, op,
                   "the ranks disagree: rank 0 is at %s, and rank %d is at %s", errands[0].text,
                   other, errands[other].text);
}

/* A rank that fails takes the job with it. One that is merely done answers the others' collectives,
 * which so fail and do not hang, until they are done too. */
static void leave(int status, void *unused) {
    (void)unused;
    if (getpid() != member)
        return;
    tn_the_world.timeout = INFINITY;
    for (int other = 1; status == 0 && other && tn_mpi_is_usable();)
        compare_errands("exit", &(tn_errand){.text = "its exit"}, &other);
    tn_mpi_leave(status);
}

#ifndef __GLIBC__
static void leave_without_status(void) {
    leave(0, NULL);
}
#define on_exit(function, argument) atexit(leave_without_status)
#endif

/* Each rank's cores are divided by the number of ranks that may run on any of them. */
static tn_status share_cores(void) {
    cpu_set_t mine, common, *all = tn_calloc((size_t)tn_the_world.local_size, sizeof mine);
    if (!all)
        return TN_ERROR_OUT_OF_MEMORY;
    if (sched_getaffinity(0, sizeof mine, &mine))
        memset(&mine, 0xff, sizeof mine);
    tn_status status = tn_mpi_gather(INIT, &mine, all, sizeof mine, true);
    int sharers = 0;
    for (int i = 0; i < tn_the_world.local_size; i++) {
        CPU_AND(&common, &mine, &all[i]);
        sharers += CPU_COUNT(&common) > 0;
    }
    tn_free(all);
    TN_TRY(status);
    int quota = tn_quota_cores("/proc/self/cgroup", "/sys/fs/cgroup");
    int threads =
        (int)tn_least(tn_usable_cores() / (sharers ? sharers : 1), quota / tn_the_world.local_size);
    tn_the_world.cores = threads > 1 ? threads : 1;
    bool was_set = getenv("TENON_NUM_THREADS") || tn_get_num_threads() != tn_usable_cores();
    return was_set ? TN_OK : tn_set_num_threads(tn_the_world.cores);
}

static tn_status join(const tn_dist_options *options) {
    TN_TRY(tn_mpi_join(options->shared_memory));
    if (!tn_the_world.joined)
        return TN_OK;
    errands = tn_calloc((size_t)tn_the_world.size + 1, sizeof *errands);
    if (!errands || on_exit(leave, NULL)) {
        tn_the_world.joined = false;
        return tn_fail_no_memory();
    }
    member = getpid();
    return share_cores();
}

tn_status tn_dist_init(const tn_dist_options *options) {
    const tn_dist_options settings = options ? *options : *TN_DIST();
    double timeout = settings.timeout;
    if (!(timeout > 0))
        return tn_fail(TN_ERROR_BAD_ARGUMENT, INIT, "the timeout is %g, but must be above 0",
                       timeout);
    tn_the_world.timeout = timeout;
    TN_TRY(has_begun || tn_the_world.joined ? TN_OK : join(&settings));
    has_begun = true;
    return TN_OK;
}

tn_status tn_join_world(void) {
    return has_begun ? TN_OK : tn_dist_init(NULL);
}

int tn_dist_rank(void) {
    tn_join_world();
    return tn_the_world.rank;
}

int tn_dist_world_size(void) {
    tn_join_world();
    return tn_the_world.size;
}

int tn_dist_local_rank(void) {
    tn_join_world();
    return tn_the_world.local_rank;
}

int64_t tn_dist_bytes_sent(void) {
    return tn_the_world.bytes_sent;
}
