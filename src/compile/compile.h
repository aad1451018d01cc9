/* For code that looks into a compiled function. */
#ifndef TN_COMPILE_COMPILE_H
#define TN_COMPILE_COMPILE_H

#include "compile/plan.h"

/* The plan that was used last, as a result. NULL after raising, as it does if there is none. */
tn_compiled_plan *tn_latest_plan(const char *op, tn_function *f);

#endif
