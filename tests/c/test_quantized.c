/* Quantized products, by each set of kernels, against the widened weights. */
#include "backend/cpu/isa.h"
#include "support.h"

/* Random bytes, but with a small exponent wherever a format may have a scale. */
static tn_tensor *random_blocks(tn_quant format, int64_t rows, int64_t width) {
    int64_t bytes = tn_quant_block_bytes(format), count = width / tn_quant_block_values(format);
    tn_tensor *blocks = tn_randint(TN_SHAPE(rows, count * bytes), 0, 256, TN_U8, NULL);
    uint8_t *block = tn_write_begin(blocks);
    for (int64_t i = 0; i < rows * count; i++, block += bytes) {
        block[format == TN_Q6_K ? bytes - 1 : 1] &= 0x87;
        block[3] &= 0x87;
    }
    tn_write_end(blocks);
    return blocks;
}

/* Values that rounding to 8 bits leaves as they are, with another scale in each run. */
static tn_tensor *whole_steps(int64_t rows, int64_t width) {
    tn_tensor *steps = tn_randint(TN_SHAPE(rows, width / 32, 32), -127, 128, TN_I32, NULL);
    tn_fill_(tn_select(steps, 2, 7), -127);
    tn_tensor *scales = tn_uniform(TN_SHAPE(rows, width / 32, 1), 0.001, 0.01, TN_F32, NULL);
    return tn_flatten(tn_multiply(tn_astype(steps, TN_F32), scales), 1, 2);
}

static void check_product(tn_quant format, int64_t rows, int64_t out, int64_t width) {
    tn_scope_begin();
    tn_tensor *blocks = random_blocks(format, out, width), *x = whole_steps(rows, width);
    tn_tensor *bias = rows % 2 ? noise(TN_F32, TN_SHAPE(out), 1) : NULL;
    tn_tensor *expected = tn_linear(x, tn_dequantize(blocks, format, TN_F32), bias);
    const bool has_byte_dots = tn_has_byte_dots;
    for (int dots = 0; dots <= has_byte_dots; dots++) {
        tn_has_byte_dots = dots;
        assert_close(tn_quantized_linear(x, blocks, format, bias), expected, 2e-5);
    }
    assert_ok(tn_scope_end());
}

TEST_CASE(every_format) {
    for (tn_quant format = TN_Q4_0; format < TN_QUANT_LIMIT; format++) {
        check_product(format, 1, 33, 512);
        check_product(format, 2, 3, 256);
        check_product(format, 7, 37, 1024);
    }
}

TEST_CASE(bands_and_threads) {
    int threads = tn_get_num_threads();
    for (int count = 1; count <= 3; count++) {
        tn_set_num_threads(count);
        check_product(TN_Q8_0, 389, 70, 32);
        check_product(TN_Q4_0, 30, 200, 96);
    }
    tn_set_num_threads(threads);
}

/* The largest products, which would overflow sums of 16 bits. */
TEST_CASE(extreme_codes) {
    const bool has_byte_dots = tn_has_byte_dots;
    for (int dots = 0; dots <= has_byte_dots; dots++) {
        tn_has_byte_dots = dots;
        for (int i = 0; i < 3; i++) {
            tn_quant format = i ? TN_Q8_0 : TN_Q4_0;
            tn_tensor *block =
                tn_full(TN_SHAPE(1, tn_quant_block_bytes(format)), (255 >> (i > 0)) + i / 2, TN_U8);
            tn_copy_from(tn_narrow(block, 1, 0, 2), TENSOR(TN_U8, TN_SHAPE(2), 0, 0x3c));
            tn_tensor *x = tn_full(TN_SHAPE(32), -127, TN_F32);
            assert_values(tn_quantized_linear(x, block, format, NULL), 1e-6,
                          -127.0 * 32 *
                              (i == 0   ? 7
                               : i == 1 ? 127
                                        : -128));
        }
    }
}

TEST_CASE(quantizing) {
    tn_tensor *x = tn_arange(-16, 16, 1, TN_F32);
    /* The scale is -16 / -8, and a code is x / 2 + 8.5, cut to a whole number up to 15. */
    assert_values(tn_quantize(x, TN_Q4_0), 0, 0, 0x40, 0x80, 0x91, 0x91, 0xa2, 0xa2, 0xb3, 0xb3,
                  0xc4, 0xc4, 0xd5, 0xd5, 0xe6, 0xe6, 0xf7, 0xf7, 0xf8);
    x = tn_zeros(TN_SHAPE(32), TN_F32);
    tn_copy_from(tn_narrow(x, 0, 26, 6),
                 TENSOR(TN_F32, TN_SHAPE(6), 0.5, -0.5, 2.5, -2.4, 127, -126.5));
    assert_values(tn_narrow(tn_quantize(x, TN_Q8_0), 0, 27, 7), 0, 0, 1, 255, 3, 254, 127, 129);
}

static void run_layers(tn_tensor *blocks) {
    tn_module *net = tn_nn_sequential(
        TN_MODULES(tn_nn_quantized_embedding(blocks, TN_Q4_0, TN_F16),
                   tn_nn_quantized_linear(blocks, TN_Q4_0, tn_ones(TN_SHAPE(3), TN_F16))));
    tn_tensor *y = tn_forward(net, tn_full(TN_NO_AXES, 1, TN_I64));
    if (!tn_pending_error())
        assert_values(y, 0, 129, 129, 129);
}

TEST_CASE(layers_with_each_allocation_failing) {
    tn_tensor *blocks = tn_quantize(tn_full(TN_SHAPE(3, 32), 2, TN_F32), TN_Q4_0);
    FAIL_EACH_ALLOCATION()
        run_layers(blocks);
    assert_fails(tn_nn_quantized_linear(blocks, TN_Q8_0, NULL), TN_ERROR_SHAPE_MISMATCH,
                 "multiple of 34");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED_TEST(every_format),
        SCOPED_TEST(bands_and_threads),
        SCOPED_TEST(extreme_codes),
        SCOPED_TEST(quantizing),
        SCOPED_TEST(layers_with_each_allocation_failing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
