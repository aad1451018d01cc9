/* The layouts of quantized blocks, and three primitives whose parameter is the tn_quant.
 *
 * TN_PRIMITIVE_DEQUANTIZE: u8 blocks [..., bytes] to floating-point values [..., values].
 * TN_PRIMITIVE_QUANTIZE: the reverse, for Q8_0 and Q4_0.
 * TN_PRIMITIVE_QUANTIZED_LINEAR: x [..., k], the blocks of [n, k] values and perhaps a bias [n], to
 * [..., n], as tn_quantized_linear describes. k is not 0.
 *
 * A block holds a small integer, its code, for each value. Blocks lie at any address, so every
 * field is bytes; `scale`, `offset` and `min_scale` are little-endian f16. */
#ifndef TN_KERNEL_QUANTIZED_H
#define TN_KERNEL_QUANTIZED_H

#include <tenon/quantized.h>

/* Each format, the name of its block, and the values in that. */
#define TN_QUANTS(X)   \
    X(Q4_0, q4_0, 32)  \
    X(Q4_1, q4_1, 32)  \
    X(Q5_0, q5_0, 32)  \
    X(Q5_1, q5_1, 32)  \
    X(Q8_0, q8_0, 32)  \
    X(Q4_K, q4_k, 256) \
    X(Q5_K, q5_k, 256) \
    X(Q6_K, q6_k, 256)

/* Kernels work in slices: so many adjacent values of a row. */
enum { TN_SLICE_VALUES = 32 };

/* In blocks of 32, low[i] has four bits of code i, and above them four of code i + 16. Bit i of
 * `high` is the fifth of code i. */

/* scale * (code - 8) */
typedef struct {
    uint8_t scale[2], low[16];
} tn_block_q4_0;

/* scale * code + offset */
typedef struct {
    uint8_t scale[2], offset[2], low[16];
} tn_block_q4_1;

/* scale * (code - 16) */
typedef struct {
    uint8_t scale[2], high[4], low[16];
} tn_block_q5_0;

/* scale * code + offset */
typedef struct {
    uint8_t scale[2], offset[2], high[4], low[16];
} tn_block_q5_1;

/* scale * code, which is signed */
typedef struct {
    uint8_t scale[2], codes[32];
} tn_block_q8_0;

/* Eight groups of 32, each with a 6-bit factor and minimum in `groups`: see tn_unpack_group. A
 * value is scale * factor * code - min_scale * minimum. low[k][i] has four bits of code i of group
 * 2k, and above them four of group 2k + 1. */
typedef struct {
    uint8_t scale[2], min_scale[2], groups[12], low[4][32];
} tn_block_q4_k;

/* The same, where bit g of high[i] is the fifth of code i of group g. */
typedef struct {
    uint8_t scale[2], min_scale[2], groups[12], high[32], low[4][32];
} tn_block_q5_k;

/* scale * factor * (code - 32), with a factor for each 16 values. In half h, low[h][i] has four
 * bits of code i, and above them four of code i + 64. high[h][i] has the top two bits of codes i,
 * i + 32, i + 64 and i + 96, from its lowest. */
typedef struct {
    uint8_t low[2][64], high[2][32];
    int8_t factors[16];
    uint8_t scale[2];
} tn_block_q6_k;

typedef struct {
    int factor, minimum;
} tn_quant_group;

/* The first four groups have the low six bits of a byte each. The others share the last four bytes,
 * and the top bits of the first eight. */
static inline tn_quant_group tn_unpack_group(const uint8_t groups[12], int g) {
    if (g < 4)
        return (tn_quant_group){groups[g] & 63, groups[g + 4] & 63};
    return (tn_quant_group){(groups[g + 4] & 15) | (groups[g - 4] >> 6 << 4),
                            (groups[g + 4] >> 4) | (groups[g] >> 6 << 4)};
}

/* Raises unless `blocks` is u8 with rows of whole blocks of a format. */
tn_status tn_check_blocks(const char *op, const tn_tensor *blocks, tn_quant format);
/* The same, and unless it is a matrix. */
tn_status tn_check_block_matrix(const char *op, const tn_tensor *blocks, tn_quant format);

/* The values in a row of blocks that have passed that check. */
int64_t tn_row_values(const tn_tensor *blocks, tn_quant format);

#endif
