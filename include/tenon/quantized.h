/* Weights that are kept quantized, in the block formats of GGUF files.
 *
 * A quantized tensor is a u8 tensor of blocks, together with their format. Its last axis is the
 * bytes of one row, a whole number of blocks, and its other axes are those of the values. So views,
 * lookups, modules, devices and compiled functions carry it as they do any other tensor. */
#ifndef TENON_QUANTIZED_H
#define TENON_QUANTIZED_H

#include <tenon/tensor.h>

typedef enum {
    TN_NOT_QUANTIZED,
    TN_Q4_0,
    TN_Q4_1,
    TN_Q5_0,
    TN_Q5_1,
    TN_Q8_0,
    TN_Q4_K,
    TN_Q5_K,
    TN_Q6_K,
    TN_QUANT_LIMIT
} tn_quant;

/** The format's name, such as "Q4_K"; NULL for a value that is no format. */
TN_API const char *tn_quant_name(tn_quant format);
/** The format of such a name, or TN_NOT_QUANTIZED. */
TN_API tn_quant tn_quant_named(const char *name);
/** The values in one block: 32 or 256; 0 for a value that is no format. */
TN_API int tn_quant_block_values(tn_quant format);
/** The bytes in one block; 0 for a value that is no format. */
TN_API int tn_quant_block_bytes(tn_quant format);

/** The values that the u8 `blocks` stand for, worked out in f32 and converted to a floating-point
 * `dtype`. The last axis of `blocks` is the bytes of a row, and that of the result is its values.
 */
TN_API tn_tensor *tn_dequantize(tn_tensor *blocks, tn_quant format, tn_dtype dtype);

#endif
