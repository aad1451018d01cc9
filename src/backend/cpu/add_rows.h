/* The one kind of SCATTER that adds 16-bit floats: whole rows, as in an embedding's gradient. It
 * needs no f32 copy of the table. */
#ifndef TN_BACKEND_CPU_ADD_ROWS_H
#define TN_BACKEND_CPU_ADD_ROWS_H

#include "kernel/index.h"

/* Whether a scatter is of that kind: a row-major table with long rows, one index along its first
 * axis, and a row of values for each entry of that. */
bool tn_suits_half_rows(const tn_lookup *lookup, const tn_tensor *table, const tn_tensor *index,
                        const tn_tensor *values);

tn_status tn_add_to_half_rows(const tn_launch *launch);

#endif
