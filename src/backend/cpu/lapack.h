/* The system's LAPACK and BLAS, which are loaded when first needed. */
#ifndef TN_BACKEND_CPU_LAPACK_H
#define TN_BACKEND_CPU_LAPACK_H

#include "core/dtype.h"

/* Each routine's real name, and its complex one, without the letter of the dtype. A band is
 * always real, so the complex names of its two solvers are never called. */
#define TN_LAPACK_ROUTINES(X) \
    X(scal, scal)             \
    X(swap, swap)             \
    X(gemv, gemv)             \
    X(gemm, gemm)             \
    X(potrf, potrf)           \
    X(larfg, larfg)           \
    X(geqr2, geqr2)           \
    X(sytrd, hetrd)           \
    X(gebrd, gebrd)           \
    X(stedc, stedc)           \
    X(bdsdc, bdsqr)           \
    X(geev, geev)             \
    X(gees, gees)

#define TN_LAPACK_ID(name, complex_name) TN_LAPACK_##name,
typedef enum { TN_LAPACK_ROUTINES(TN_LAPACK_ID) TN_LAPACK_COUNT } tn_lapack_routine;
#undef TN_LAPACK_ID

/* Until the matching end, any thread may make calls, and each uses up to `threads` threads. */
tn_status tn_lapack_begin(const char *op, int threads);
void tn_lapack_end(void);

/* Calls a routine with Fortran's arguments, which are all pointers. */
void tn_lapack_call(tn_lapack_routine routine, tn_dtype dtype, const void *const *arguments,
                    size_t count);
#define TN_LAPACK(name, dtype, ...)                                        \
    tn_lapack_call(TN_LAPACK_##name, dtype, (const void *[]){__VA_ARGS__}, \
                   sizeof((const void *[]){__VA_ARGS__}) / sizeof(void *))

#endif
