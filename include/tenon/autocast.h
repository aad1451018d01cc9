/* Mixed precision: products in 16 bits, on weights that stay in f32. */
#ifndef TENON_AUTOCAST_H
#define TENON_AUTOCAST_H

#include <tenon/dtype.h>

/** Has this thread's matrix products, convolutions and attention cast their f32 and 16-bit operands
 * to `dtype`, which is TN_BF16 or TN_F16, until the innermost scope ends or it is set again. TN_F32
 * turns that off. While it is on, losses give f32, and a pointwise op or a concat of 16-bit floats
 * with f32 ones works in f32. Each gradient has the dtype of its own tensor. */
TN_API tn_status tn_set_autocast(tn_dtype dtype);
/** The dtype that this thread's products are cast to; TN_F32 if they are not. */
TN_API tn_dtype tn_get_autocast(void);

#endif
