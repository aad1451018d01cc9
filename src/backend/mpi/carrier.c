/* MPI is compiled against but not linked, so that a program which never joins does not need it. */
#include "backend/mpi/carrier.h"

#include <stdlib.h>
#include <tenon/distributed.h>

tn_world tn_the_world = {.size = 1, .local_size = 1};

static bool is_broken;

void tn_mpi_break(void) {
    is_broken = true;
}

static bool was_launched(void) {
    return getenv("OMPI_COMM_WORLD_SIZE") || getenv("PMIX_RANK") || getenv("PMI_RANK");
}

#ifdef TN_MPI_LIBRARY

#include "backend/gpu/driver.h"
#include "core/clock.h"
#include "core/memory.h"
#include "core/spawn.h"

#include <dlfcn.h>
#include <mpi.h>
#include <pthread.h>
#include <sched.h>
#include <string.h>
#include <unistd.h>

enum {
    YIELD_NANOSECONDS = 20000,   /* after which a wait offers its core to other processes */
    SPIN_NANOSECONDS = 50000000, /* after which even a thread in a hurry sleeps between looks */
    DOZE_NANOSECONDS = 50000,
    CROWDED_NANOSECONDS = 1000000,
    GUARD_NANOSECONDS = 10000000,
    PARCEL_BYTES = 1 << 20,
    TRAY_BYTES = 512 << 10 /* of all the parcels of a rank, in shared memory */
};

static void *library;

/* Open MPI's constants are the addresses of its variables. */
#ifdef OMPI_PREDEFINED_GLOBAL
#undef OMPI_PREDEFINED_GLOBAL
#define OMPI_PREDEFINED_GLOBAL(type, global) ((type)dlsym(RTLD_DEFAULT, #global))
#endif

#define FUNCTIONS(X)           \
    X(MPI_Initialized)         \
    X(MPI_Finalized)           \
    X(MPI_Init_thread)         \
    X(MPI_Query_thread)        \
    X(MPI_Finalize)            \
    X(MPI_Abort)               \
    X(MPI_Error_string)        \
    X(MPI_Comm_dup)            \
    X(MPI_Comm_split_type)     \
    X(MPI_Comm_set_errhandler) \
    X(MPI_Comm_rank)           \
    X(MPI_Comm_size)           \
    X(MPI_Iallgather)          \
    X(MPI_Win_allocate_shared) \
    X(MPI_Win_shared_query)    \
    X(MPI_Win_free)            \
    X(MPI_Ibarrier)            \
    X(MPI_Ibcast)              \
    X(MPI_Isend)               \
    X(MPI_Irecv)               \
    X(MPI_Test)

#define POINTER(name) __typeof__(name) *name;
static struct { FUNCTIONS(POINTER) } api;

static MPI_Comm everyone, this_host;
static MPI_Datatype byte_type;
static MPI_Request *requests; /* two for each rank */
static bool is_ours;          /* the program had not started MPI itself */

static MPI_Win window;
/* Each rank has two trays, used in turn, so that it fills one while the other is still read. */
static char *trays;
static int turn;
static _Thread_local const atomic_bool *hurry;

bool tn_dist_is_available(void) {
    return true;
}

static tn_status check(const char *op, int code) {
    if (code == MPI_SUCCESS)
        return TN_OK;
    char text[MPI_MAX_ERROR_STRING] = "";
    api.MPI_Error_string(code, text, &(int){0});
    is_broken = true;
    return tn_fail(TN_ERROR_BACKEND_FAILURE, op, "MPI failed: %s", text);
}

/* MPI's plug-ins look for its symbols globally. */
static tn_status load(const char *op) {
    library = dlopen(TN_MPI_LIBRARY, RTLD_LAZY | RTLD_GLOBAL);
    library = library ? library : dlopen(strrchr(TN_MPI_LIBRARY, '/') + 1, RTLD_LAZY | RTLD_GLOBAL);
    bool found = library != NULL;
#define FIND(name) found = found && tn_find_function(library, #name, &api.name);
    FUNCTIONS(FIND)
    return found ? TN_OK
                 : tn_fail(TN_ERROR_BACKEND_MISSING, op,
                           "a launcher started this process, but %s does not load; install it, or "
                           "build Tenon with the MPI that is here",
                           TN_MPI_LIBRARY);
}

static void *guard_start(void *is_over) {
    for (int64_t since = tn_clock(); !*(atomic_bool *)is_over;) {
        if ((double)(tn_clock() - since) > tn_the_world.timeout * 1e9) {
            dprintf(STDERR_FILENO,
                    "dist_init: a rank has waited %g s for the others to join; one has exited or "
                    "is stuck, or needs a longer timeout\n",
                    tn_the_world.timeout);
            _exit(EXIT_FAILURE);
        }
        nanosleep(&(struct timespec){0, GUARD_NANOSECONDS}, NULL);
    }
    return NULL;
}

/* MPI_Init_thread waits for every rank, with no limit and no way to make it return. So at the
 * timeout a second thread ends the process, as MPI does on its own failures there. */
static tn_status start_in_time(const char *op, int *level) {
    atomic_bool is_over = false;
    pthread_t guard;
    if (!tn_spawn(&guard, guard_start, &is_over))
        return tn_fail_no_memory();
    int code = api.MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, level);
    is_over = true;
    pthread_join(guard, NULL);
    return check(op, code);
}

static tn_status start(const char *op, tn_world *world) {
    int started = 0, level = 0;
    TN_TRY(check(op, api.MPI_Initialized(&started)));
    is_ours |= !started;
    TN_TRY(started ? check(op, api.MPI_Query_thread(&level)) : start_in_time(op, &level));
    world->allows_threads = level >= MPI_THREAD_SERIALIZED;
    byte_type = MPI_BYTE;
    TN_TRY(check(op, api.MPI_Comm_dup(MPI_COMM_WORLD, &everyone)));
    TN_TRY(check(op, api.MPI_Comm_set_errhandler(everyone, MPI_ERRORS_RETURN)));
    TN_TRY(check(
        op, api.MPI_Comm_split_type(everyone, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &this_host)));
    api.MPI_Comm_rank(everyone, &world->rank);
    api.MPI_Comm_size(everyone, &world->size);
    api.MPI_Comm_rank(this_host, &world->local_rank);
    api.MPI_Comm_size(this_host, &world->local_size);
    requests = tn_calloc(2 * (size_t)world->size, sizeof(MPI_Request));

    return requests ? TN_OK : TN_ERROR_OUT_OF_MEMORY;
}

/* The ranks' parts of a window lie side by side. */
static tn_status share_memory(const char *op, tn_world *world) {
    MPI_Aint bytes = (MPI_Aint)2 * TRAY_BYTES;
    TN_TRY(check(op, api.MPI_Win_allocate_shared(bytes, 1, MPI_INFO_NULL, everyone, (void *)&trays,
                                                 &window)));
    TN_TRY(check(op, api.MPI_Win_shared_query(window, 0, &bytes, &(int){0}, (void *)&trays)));
    world->shares_memory = true;
    world->parcel_bytes = TRAY_BYTES / world->size / TN_ALIGNMENT * TN_ALIGNMENT;
    return TN_OK;
}

tn_status tn_mpi_join(bool may_share_memory) {
    const char *op = "dist_init";
    tn_world *world = &tn_the_world;
    if (!was_launched())
        return TN_OK;
    TN_TRY(load(op));
    TN_TRY(start(op, world));
    world->parcel_bytes = PARCEL_BYTES;
    if (may_share_memory && world->size > 1 && world->size == world->local_size)
        TN_TRY(share_memory(op, world));
    world->joined = true;
    return TN_OK;
}

static bool has_ended(void) {
    int ended = 0;
    api.MPI_Finalized(&ended);
    return ended;
}

bool tn_mpi_is_usable(void) {
    return !is_broken && !has_ended();
}

void tn_mpi_leave(int status) {
    if (has_ended())
        return;
    if (status || is_broken) {
        fflush(NULL);
        api.MPI_Abort(MPI_COMM_WORLD, status ? status : EXIT_FAILURE);
    } else if (is_ours) {
        if (trays)
            api.MPI_Win_free(&window);
        api.MPI_Finalize();
    }
}

void tn_mpi_doze_until(const atomic_bool *flag) {
    hurry = flag;
}

static tn_status check_usable(const char *op) {
    return tn_mpi_is_usable() ? TN_OK
                              : tn_fail(TN_ERROR_BACKEND_FAILURE, op,
                                        "MPI has ended or failed; start the job again");
}

/* A yield that takes long has found a busy process on this core. A sleeper gets its core back
 * sooner than that, so for a while all waits sleep. */
static void pause_after(int64_t waited) {
    static int64_t crowded_until;
    bool can_doze = hurry && !*hurry;
    if (waited < YIELD_NANOSECONDS && !can_doze)
        return;
    int64_t now = tn_clock();
    if (!can_doze && now < crowded_until && waited < 3L * DOZE_NANOSECONDS)
        return; /* the other rank may be dozing, and they would take turns at that */
    if (can_doze || waited > SPIN_NANOSECONDS || now < crowded_until) {
        nanosleep(&(struct timespec){0, DOZE_NANOSECONDS}, NULL);
        return;
    }
    sched_yield();
    if (tn_clock() - now > CROWDED_NANOSECONDS)
        crowded_until = now + SPIN_NANOSECONDS;
}

/* MPI moves data only while it is being called. */
static tn_status finish(const char *op, int count) {
    int64_t since = tn_clock();
    for (int i = 0; i < count;) {
        int done = 0;
        TN_TRY(check(op, api.MPI_Test(&requests[i], &done, MPI_STATUS_IGNORE)));
        if (done) {
            i++;
            continue;
        }
        int64_t waited = tn_clock() - since;
        if ((is_broken = (double)waited > tn_the_world.timeout * 1e9))
            return tn_fail(TN_ERROR_BACKEND_FAILURE, op,
                           "rank %d has waited %g s for the others; one is stuck or cut off, or "
                           "needs a longer timeout",
                           tn_the_world.rank, tn_the_world.timeout);
        pause_after(waited);
    }
    return TN_OK;
}

tn_status tn_mpi_gather(const char *op, const void *mine, void *all, int bytes, bool local) {
    TN_TRY(check_usable(op));
    TN_TRY(check(op, api.MPI_Iallgather(mine, bytes, byte_type, all, bytes, byte_type,
                                        local ? this_host : everyone, requests)));
    return finish(op, 1);
}

tn_status tn_mpi_broadcast(const char *op, void *data, int bytes, int root) {
    TN_TRY(check_usable(op));
    TN_TRY(check(op, api.MPI_Ibcast(data, bytes, byte_type, root, everyone, requests)));
    tn_the_world.bytes_sent += root == tn_the_world.rank ? bytes : 0;
    return finish(op, 1);
}

static char *place_on_tray(int from, int to) {
    return trays + (ptrdiff_t)(2 * from + turn) * TRAY_BYTES +
           (ptrdiff_t)to * tn_the_world.parcel_bytes;
}

static tn_status exchange_in_memory(const char *op, tn_parcel *parcels, bool alike) {
    int self = tn_the_world.rank;
    turn = !turn;
    for (int step = 1; step < tn_the_world.size; step++) {
        int peer = (self + step) % tn_the_world.size;
        tn_parcel *parcel = &parcels[peer];
        if (step == 1 || !alike)
            memcpy(place_on_tray(self, alike ? 0 : peer), parcel->out, (size_t)parcel->out_bytes);
        parcel->in = place_on_tray(peer, alike ? 0 : self);
        tn_the_world.bytes_sent += parcel->out_bytes;
    }
    atomic_thread_fence(memory_order_release);
    TN_TRY(check(op, api.MPI_Ibarrier(everyone, requests)));
    TN_TRY(finish(op, 1));
    atomic_thread_fence(memory_order_acquire);
    return TN_OK;
}

/* Each rank starts with its next neighbour, so that not all write to one at once. It offers its
 * parcel before it accepts the other's, or else the answer would queue behind that one's data. */
tn_status tn_mpi_exchange(const char *op, tn_parcel *parcels, bool alike) {
    TN_TRY(check_usable(op));
    if (trays)
        return exchange_in_memory(op, parcels, alike);
    int count = 0;
    for (int step = 1; step < tn_the_world.size; step++) {
        int peer = (tn_the_world.rank + step) % tn_the_world.size;
        const tn_parcel *parcel = &parcels[peer];
        TN_TRY(check(op, api.MPI_Isend(parcel->out, parcel->out_bytes, byte_type, peer, 0, everyone,
                                       &requests[count++])));
        TN_TRY(check(op, api.MPI_Irecv(parcel->in, parcel->in_bytes, byte_type, peer, 0, everyone,
                                       &requests[count++])));
        tn_the_world.bytes_sent += parcel->out_bytes;
    }
    return finish(op, count);
}

#else /* The world is never joined, so nothing is ever sent. */

bool tn_dist_is_available(void) {
    return false;
}

tn_status tn_mpi_join(bool may_share_memory) {
    (void)may_share_memory;
    return was_launched() ? tn_fail(TN_ERROR_BACKEND_MISSING, "dist_init",
                                    "a launcher started this process, but Tenon was built without "
                                    "MPI; build it where MPI is installed, and without TENON_SMALL")
                          : TN_OK;
}

bool tn_mpi_is_usable(void) {
    return false;
}

void tn_mpi_leave(int status) {
    (void)status;
}

void tn_mpi_doze_until(const atomic_bool *flag) {
    (void)flag;
}

static tn_status fail_without_mpi(const char *op) {
    return tn_fail(TN_ERROR_BACKEND_MISSING, op, "Tenon was built without MPI");
}

tn_status tn_mpi_gather(const char *op, const void *mine, void *all, int bytes, bool local) {
    (void)mine, (void)all, (void)bytes, (void)local;
    return fail_without_mpi(op);
}

tn_status tn_mpi_broadcast(const char *op, void *data, int bytes, int root) {
    (void)data, (void)bytes, (void)root;
    return fail_without_mpi(op);
}

tn_status tn_mpi_exchange(const char *op, tn_parcel *parcels, bool alike) {
    (void)parcels, (void)alike;
    return fail_without_mpi(op);
}

#endif
