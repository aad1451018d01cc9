/* Turning elements as files store them into those of a dtype, in place. */
#ifndef TN_IO_ENCODING_H
#define TN_IO_ENCODING_H

#include "core/dtype.h"

typedef struct tn_float8 tn_float8;

/* The 8-bit float that safetensors calls so, or NULL. */
const tn_float8 *tn_float8_named(const char *name);

/* Widens the bytes at the start of `data` to bf16, which holds all their values. */
void tn_widen_float8(const tn_float8 *type, void *data, int64_t count);

/* Reverses the bytes of each element, or of each part of a complex one. */
void tn_swap_bytes(void *data, int64_t count, tn_dtype dtype);

/* Makes each byte that is not 0 a 1. */
void tn_settle_bools(void *data, int64_t count);

#endif
