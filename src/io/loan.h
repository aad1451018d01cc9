/* Memory that Tenon shares with code that knows nothing of versions, such as NumPy.
 *
 * A borrower's write moves no version, so a storage never has a writable loan and a saved value at
 * once: a loan is read-only while a node has saved the storage, and a node saves a copy while a
 * loan is writable. */
#ifndef TN_IO_LOAN_H
#define TN_IO_LOAN_H

#include "core/tensor.h"

typedef struct {
    tn_tensor *view; /* with no history */
    bool writable;
} tn_loan;

/* Lends the storage of a tensor that has passed tn_check_readable. */
tn_status tn_loan_begin(tn_loan *loan, tn_tensor *t);
void tn_loan_end(tn_loan *loan);

/* A row-major copy of elements at any address, with `strides` in bytes (NULL for row-major). With
 * `swap` their bytes are in the other order. */
tn_tensor *tn_copy_foreign(const char *op, const char *data, tn_ints shape, const int64_t *strides,
                           tn_dtype dtype, bool swap);

#endif
