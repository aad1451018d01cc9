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
/** The blocks of Q8_0 or Q4_0 for floating-point values, which are first converted to f32. Their
 * last axis is a multiple of 32. The bytes are those that GGUF's own tools make. */
TN_API tn_tensor *tn_quantize(tn_tensor *x, tn_quant format);

/** tn_linear with a quantized weight, which is read as it is. `x` is [..., in], `blocks` holds
 * [out, in] values, and `bias` is [out] in the dtype of `x`, or NULL.
 *
 * Unless `x` is f64, each run of 32 of its values is first rounded to 8 bits, which moves each by
 * up to 1/254 of the run's largest magnitude. A row with an infinity gives NaN. Derivatives, by `x`
 * and the bias, are those of the product without that rounding. */
TN_API tn_tensor *tn_quantized_linear(tn_tensor *x, tn_tensor *blocks, tn_quant format,
                                      tn_tensor *bias);
/** tn_embedding with a quantized table, of which only the rows at `indices` are widened. */
TN_API tn_tensor *tn_quantized_embedding(tn_tensor *indices, tn_tensor *blocks, tn_quant format,
                                         tn_dtype dtype);

#endif
