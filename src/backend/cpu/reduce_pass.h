/* One pass of a reduction: it cuts every line into chunks of bounded length and reduces each. */
#ifndef TN_BACKEND_CPU_REDUCE_PASS_H
#define TN_BACKEND_CPU_REDUCE_PASS_H

#include "backend/cpu/lines.h"
#include "backend/cpu/reduce.h"

typedef struct {
    tn_lines lines; /* operand 0 is `x`, and operand 1 is `centers` */
    bool by_rows;   /* the lines run along the fastest axis */
    char *x;
    tn_dtype x_dtype, read_dtype, dtype; /* the kernels read the second and write the third */
    tn_dtype cast_dtype;                 /* that `x` passes through on its way to them */
    const tn_reducer *kernels;
    const tn_reducer *mergers; /* those that combine the results of `kernels` */
    const char *centers;       /* NULL unless the kernels measure from them */

    /* Dense: each line's result for the first chunk, then for the second, and so on. */
    char *y;
    int64_t *indices; /* NULL unless the kernels search */

    /* Set by tn_plan_pass. The chunks do not depend on the thread count. */
    int64_t chunk, chunks;
    bool staged; /* `x` reaches the kernels through a tile */
} tn_reduce_pass;

/* Needs the lines and the dtypes. */
void tn_plan_pass(tn_reduce_pass *pass);

void tn_run_pass(const tn_reduce_pass *pass);

#endif
