/* What a small build has in place of LAPACK and the factorizations that call it. */
#include "backend/cpu/lapack.h"
#include "backend/cpu/linalg.h"

static int64_t no_space(const tn_linalg_job *job) {
    (void)job;
    return 0;
}

/* It never runs, since tn_lapack_begin comes first. */
const tn_linalg_kernels tn_large_linalg = {.space = no_space};

tn_status tn_lapack_begin(const char *op, int threads) {
    (void)threads;
    return tn_fail(TN_ERROR_BACKEND_MISSING, op,
                   "this needs LAPACK, which a small build of Tenon leaves out; build it without "
                   "TENON_SMALL");
}

void tn_lapack_end(void) {}
