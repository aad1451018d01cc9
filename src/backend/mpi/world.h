/* The ranks as a whole, and the collectives that they run on main memory. */
#ifndef TN_BACKEND_MPI_WORLD_H
#define TN_BACKEND_MPI_WORLD_H

#include "backend/mpi/carrier.h"
#include "kernel/collective.h"

/* tn_dist_init, unless that has been called. Without it each rank would go on as a world of one. */
tn_status tn_join_world(void);

/* Raises, on every rank, unless all are on the same errand. */
tn_status tn_agree(const char *op, const tn_errand *errand);

/* Moves the data of a collective that the ranks have agreed on. */
tn_status tn_run_collective(const char *op, const tn_collective *what, char *data, int64_t count,
                            tn_dtype dtype);

/* After a failure, lets the collectives that this thread has only started run out, so that their
 * memory can be freed. It reports none of their errors. */
void tn_abandon_collectives(void);

#endif
