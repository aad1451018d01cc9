/* The little of MPI that Tenon uses: it carries bytes between ranks. One thread at a time calls
 * these. After any of them has failed, the rest raise. */
#ifndef TN_BACKEND_MPI_CARRIER_H
#define TN_BACKEND_MPI_CARRIER_H

#include "core/error.h"

#include <stdatomic.h>

typedef struct {
    bool joined; /* a launcher started this process, and MPI is running */
    bool allows_threads;
    bool shares_memory; /* all ranks are on one host, and parcels go through memory that all see */
    int cores;          /* this rank's share of those of its host */
    int parcel_bytes;   /* the most that one may hold */
    int rank, size, local_rank, local_size;
    _Atomic double timeout;
    atomic_llong bytes_sent;
} tn_world;

extern tn_world tn_the_world;

/* Loads and starts MPI, if a launcher started this process. */
tn_status tn_mpi_join(bool may_share_memory);

/* Whether MPI can still be called. */
bool tn_mpi_is_usable(void);

/* Makes it unusable, after a failure that leaves the other ranks in the middle of a transfer. */
void tn_mpi_break(void);

/* Ends MPI. A status other than 0 ends the other ranks too. */
void tn_mpi_leave(int status);

/* While `*flag` is false, this thread sleeps between its looks at a transfer. */
void tn_mpi_doze_until(const atomic_bool *flag);

/* Fills `all` with the `mine` of each rank, or with `local` of each rank of this host. */
tn_status tn_mpi_gather(const char *op, const void *mine, void *all, int bytes, bool local);

tn_status tn_mpi_broadcast(const char *op, void *data, int bytes, int root);

/* What goes to one other rank, and what comes from it. */
typedef struct {
    const char *out;
    char *in;
    int out_bytes, in_bytes;
} tn_parcel;

/* There is a parcel for each rank, and this rank's is not looked at. With `alike`, all have the
 * same `out`. Each `in` may be changed, to where the bytes can be read until the next exchange. */
tn_status tn_mpi_exchange(const char *op, tn_parcel *parcels, bool alike);

#endif
