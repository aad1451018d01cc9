/* What a back end implements: one function for each primitive. */
#ifndef TN_KERNEL_BACKEND_H
#define TN_KERNEL_BACKEND_H

#include "core/tensor.h"

/* Each primitive's parameters and operands are described in the header named beside it. */
#define TN_PRIMITIVES(X)                                     \
    X(PROGRAM, program)                   /* program.h */    \
    X(RAW, raw)                           /* raw.h */        \
    X(TRANSFER, transfer)                 /* below */        \
    X(COLLECTIVE, collective)             /* collective.h */ \
    X(REDUCE, reduce)                     /* reduce.h */     \
    X(ARG_REDUCE, arg_reduce)             /* reduce.h */     \
    X(SCAN, scan)                         /* reduce.h */     \
    X(SORT, sort)                         /* sort.h */       \
    X(SEARCH, search)                     /* sort.h */       \
    X(GATHER, gather)                     /* index.h */      \
    X(SCATTER, scatter)                   /* index.h */      \
    X(NONZERO, nonzero)                   /* index.h */      \
    X(RANDOM, random)                     /* random.h */     \
    X(MATMUL, matmul)                     /* matmul.h */     \
    X(DEQUANTIZE, dequantize)             /* quantized.h */  \
    X(QUANTIZE, quantize)                 /* quantized.h */  \
    X(QUANTIZED_LINEAR, quantized_linear) /* quantized.h */  \
    X(LINALG, linalg)                     /* linalg.h */     \
    X(FFT, fft)                           /* fft.h */        \
    X(ATTENTION, attention)               /* attention.h */  \
    X(NORM, norm)                         /* norm.h */       \
    X(CONV, conv)                         /* conv.h */       \
    X(POOL, pool)                         /* conv.h */

/* TRANSFER copies its one input to its one output, in another memory space. They have one dtype
 * and one dense layout, and are not conjugated. */

#define TN_PRIMITIVE_ID(ID, name) TN_PRIMITIVE_##ID,
typedef enum { TN_PRIMITIVES(TN_PRIMITIVE_ID) TN_PRIMITIVE_COUNT } tn_primitive;
#undef TN_PRIMITIVE_ID

static inline const char *tn_primitive_name(tn_primitive primitive) {
#define TN_PRIMITIVE_NAME(ID, name) #name,
    static const char *const names[] = {TN_PRIMITIVES(TN_PRIMITIVE_NAME)};
#undef TN_PRIMITIVE_NAME
    return names[primitive];
}

/* One run of a primitive. Shapes and dtypes have been checked, every operand has storage, and some
 * output has elements. Inputs have any layout and may be conjugated. A launch is all that a trace
 * keeps, so `params` holds no pointers and the primitive reads nothing else. */
typedef struct {
    tn_primitive primitive;
    const char *op; /* for errors; static */
    const void *params;
    size_t params_size;
    tn_tensors inputs;
    tn_tensors outputs;
} tn_launch;

typedef tn_status tn_primitive_fn(const tn_launch *launch);

typedef struct {
    tn_primitive_fn *primitives[TN_PRIMITIVE_COUNT];
    /* Does ahead of time what depends only on a launch's parameters and layouts, and on which of
     * its addresses are equal. `*prepared` is for tn_free, or stays NULL if there is nothing to do.
     */
    tn_status (*prepare)(const tn_launch *launch, void **prepared);
    /* Runs that, given the first element of each output and then of each input. */
    tn_status (*run_prepared)(const void *prepared, char *const *addresses);
} tn_backend;

#endif
