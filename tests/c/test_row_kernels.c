/* The pointwise kernels' contract for every row and dtype, and their integer arithmetic. */
#include "backend/cpu/cast.h"
#include "backend/cpu/pointwise.h"
#include "support.h"

#include <string.h>

enum { MOST = 300, GUARD = 0xa5 };

typedef struct {
    _Alignas(16) unsigned char bytes[16 * (MOST + 1)];
} buffer;

static bool is_compute_dtype(tn_dtype dtype) {
    return tn_compute_dtype(dtype) == dtype;
}

TEST_CASE(a_row_has_a_kernel_for_each_of_its_dtypes_and_no_other) {
    for (tn_dtype dtype = 0; dtype < TN_DTYPE_COUNT; dtype++)
        for (tn_opcode row = 0; is_compute_dtype(dtype) && row < TN_ROW_COUNT; row++)
            assert_int_equal(tn_find_pointwise(row, dtype) != NULL,
                             tn_isdtype(dtype, tn_rows[row].kinds));
}

/* Floats are of many sizes, so that neighbouring lanes take different paths, and none is 0. */
static void fill(buffer *b, tn_dtype dtype, uint64_t seed) {
    tn_dtype part = tn_real_dtype(dtype);
    for (size_t i = 0; i < sizeof b->bytes / tn_dtype_size(part); i++) {
        seed = seed * 6364136223846793005 + 1442695040888963407;
        double value = ldexp((double)(seed >> 56) - 63.5, i % 23 ? -7 : 15);
        if (part == TN_F32)
            ((float *)b->bytes)[i] = (float)value;
        else if (part == TN_F64)
            ((double *)b->bytes)[i] = value;
        else
            for (size_t k = 0; k < tn_dtype_size(part); k++)
                b->bytes[i * tn_dtype_size(part) + k] =
                    seed >> 62 ? (uint8_t)(seed >> (24 + 4 * k)) : 0;
    }
}

static bool same_elements(const unsigned char *a, const unsigned char *b, int count,
                          tn_dtype dtype) {
    tn_dtype part = tn_real_dtype(dtype);
    size_t size = tn_dtype_size(part), bytes = (size_t)count * tn_dtype_size(dtype);
    if (memcmp(a, b, bytes) == 0)
        return true;
    for (size_t i = 0; i < bytes; i += size)
        if (memcmp(a + i, b + i, size) != 0 &&
            !(isnan(tn_number_to_double(tn_load_number(a + i, part))) &&
              isnan(tn_number_to_double(tn_load_number(b + i, part)))))
            return false;
    return true;
}

/* Runs of every length that end where the operands do must agree with one run over them all. */
static void check_runs(tn_opcode row, tn_dtype dtype, const buffer operands[3]) {
    static buffer whole, part;
    tn_pointwise_kernel *kernel = tn_find_pointwise(row, dtype);
    tn_dtype result = tn_row_dtype(row, dtype);
    size_t size = tn_dtype_size(dtype), result_size = tn_dtype_size(result);
    size_t x_size = tn_rows[row].form == TN_FORM_SELECT ? 1 : size;
    kernel(MOST, whole.bytes, operands[0].bytes, operands[1].bytes, operands[2].bytes);
    for (int count = 0; count <= (size == 1 ? 130 : 82); count++) {
        size_t start = (size_t)(MOST - count), end = (size_t)count * result_size;
        memset(part.bytes, GUARD, end + 64);
        kernel(count, part.bytes, operands[0].bytes + start * x_size,
               operands[1].bytes + start * size, operands[2].bytes + start * size);
        if (!same_elements(part.bytes, whole.bytes + start * result_size, count, result))
            fail_msg("%s of %d %s", tn_rows[row].name, count, tn_dtype_name(dtype));
        for (size_t i = end; i < end + 64; i++)
            if (part.bytes[i] != GUARD)
                fail_msg("%s of %d wrote past its end", tn_rows[row].name, count);
    }
    part = operands[0];
    if (x_size == result_size) {
        kernel(MOST, part.bytes, part.bytes, operands[1].bytes, operands[2].bytes);
        assert_true(same_elements(part.bytes, whole.bytes, MOST, result));
    }
}

TEST_CASE(a_result_depends_on_neither_count_nor_place) {
    static buffer operands[3];
    for (tn_dtype dtype = 0; dtype < TN_DTYPE_COUNT; dtype++) {
        if (!is_compute_dtype(dtype))
            continue;
        for (int i = 0; i < 3; i++)
            fill(&operands[i], dtype, (uint64_t)i + 1);
        for (tn_opcode row = 0; row < TN_ROW_COUNT; row++)
            if (tn_find_pointwise(row, dtype))
                check_runs(row, dtype, operands);
    }
}

static void check_narrow(tn_opcode row, tn_dtype dtype, const buffer operands[3]) {
    static buffer wide[3], exact, expected, actual;
    bool selects = tn_rows[row].form == TN_FORM_SELECT;
    tn_instruction instruction = {row, tn_row_dtype(row, dtype), {0}, 0};
    tn_pointwise_kernel *kernel =
        tn_find_narrow(&instruction, selects ? TN_BOOL : dtype, dtype, dtype);
    if (!kernel)
        return;
    for (int k = 0; k < 3; k++)
        tn_convert(wide[k].bytes, TN_F32, operands[k].bytes, dtype, MOST);
    tn_find_pointwise(row, TN_F32)(MOST, exact.bytes, selects ? operands[0].bytes : wide[0].bytes,
                                   wide[1].bytes, wide[2].bytes);
    tn_convert(expected.bytes, instruction.dtype, exact.bytes, tn_row_dtype(row, TN_F32), MOST);
    for (int count = 0; count <= MOST; count++) {
        size_t end = (size_t)count * tn_dtype_size(instruction.dtype);
        actual.bytes[end] = GUARD;
        kernel(count, actual.bytes, operands[0].bytes, operands[1].bytes, operands[2].bytes);
        if (!same_elements(actual.bytes, expected.bytes, count, instruction.dtype) ||
            actual.bytes[end] != GUARD)
            fail_msg("%s of %d %s", tn_rows[row].name, count, tn_dtype_name(dtype));
    }
}

TEST_CASE(a_kernel_for_sixteen_bit_floats_rounds_what_that_for_f32_gives) {
    static buffer operands[3];
    for (int i = 0; i < 3; i++)
        fill(&operands[i], TN_U16, (uint64_t)i + 1);
    for (tn_opcode row = 0; row < TN_ROW_COUNT; row++) {
        check_narrow(row, TN_F16, operands);
        check_narrow(row, TN_BF16, operands);
    }
}

TEST_CASE(where_and_comparisons_move_bools_for_every_size_of_element) {
    static buffer condition, x, z, y;
    fill(&condition, TN_U8, 1);
    for (tn_dtype dtype = TN_I8; dtype < TN_DTYPE_COUNT; dtype++) {
        if (!is_compute_dtype(dtype))
            continue;
        size_t size = tn_dtype_size(dtype);
        memset(x.bytes, 0x11, sizeof x.bytes);
        memset(z.bytes, 0x22, sizeof z.bytes);
        tn_find_pointwise(TN_OP_where, dtype)(MOST, y.bytes, condition.bytes, x.bytes, z.bytes);
        for (size_t i = 0; i < MOST * size; i++)
            assert_int_equal(y.bytes[i], condition.bytes[i / size] ? 0x11 : 0x22);
        tn_find_pointwise(TN_OP_equal, dtype)(MOST, z.bytes, x.bytes, y.bytes, NULL);
        for (size_t i = 0; i < MOST; i++)
            assert_int_equal(z.bytes[i], condition.bytes[i] != 0);
    }
}

TEST_CASE(any_nonzero_byte_is_true) {
    static const struct {
        tn_opcode row;
        uint8_t expected[4];
    } tables[] = {{TN_OP_add, {0, 1, 1, 1}},           {TN_OP_multiply, {0, 0, 0, 1}},
                  {TN_OP_maximum, {0, 1, 1, 1}},       {TN_OP_minimum, {0, 0, 0, 1}},
                  {TN_OP_bitwise_and, {0, 0, 0, 1}},   {TN_OP_bitwise_xor, {0, 1, 1, 0}},
                  {TN_OP_logical_or, {0, 1, 1, 1}},    {TN_OP_bitwise_invert, {1, 1, 0, 0}},
                  {TN_OP_equal, {1, 0, 0, 1}},         {TN_OP_less, {0, 1, 0, 0}},
                  {TN_OP_greater_equal, {1, 0, 1, 1}}, {TN_OP_isfinite, {1, 1, 1, 1}}};
    const uint8_t x[] = {0, 0, 128, 2}, z[] = {0, 255, 0, 4};
    for (size_t i = 0; i < sizeof tables / sizeof *tables; i++) {
        uint8_t y[4];
        tn_find_pointwise(tables[i].row, TN_BOOL)(4, y, x, z, NULL);
        assert_memory_equal(y, tables[i].expected, 4);
    }
}

/* Wide enough for any integer's value, signed or not. */
__extension__ typedef __int128 exact;

static exact floor_quotient(exact x, exact z) {
    return z == 0 ? 0 : x / z - (x % z != 0 && (x < 0) != (z < 0));
}

static exact power(exact x, exact z) {
    if (z < 0)
        return x == 1 || x == -1 ? (z % 2 ? x : 1) : 0;
    if (z == 0)
        return 1;
    uint64_t root = (uint64_t)power(x, z / 2);
    return root * root * (z % 2 ? (uint64_t)x : 1);
}

/* What a row gives before it wraps. */
static exact integer_row(tn_opcode row, exact x, exact z, int bits) {
    bool long_shift = z < 0 || z >= bits;
    /* clang-format off */
    switch (row) {
    case TN_OP_negative:            return -x;
    case TN_OP_abs:                 return x < 0 ? -x : x;
    case TN_OP_sign:                return (x > 0) - (x < 0);
    case TN_OP_relu:                return x < 0 ? 0 : x;
    case TN_OP_add:                 return x + z;
    case TN_OP_subtract:            return x - z;
    case TN_OP_multiply:            return (uint64_t)x * (uint64_t)z;
    case TN_OP_floor_divide:        return floor_quotient(x, z);
    case TN_OP_remainder:           return z == 0 ? 0 : x - z * floor_quotient(x, z);
    case TN_OP_pow:                 return power(x, z);
    case TN_OP_maximum:             return x > z ? x : z;
    case TN_OP_minimum:             return x < z ? x : z;
    case TN_OP_bitwise_left_shift:  return long_shift ? 0 : (uint64_t)x << z;
    case TN_OP_bitwise_right_shift: return x >> (long_shift ? 100 : z);
    case TN_OP_signbit:             return x < 0;
    case TN_OP_less:                return x < z;
    default:                        return x >= z;
    }
    /* clang-format on */
}

static exact read_integer(const buffer *b, tn_dtype dtype, size_t i) {
    tn_number number = tn_load_number(b->bytes + i * tn_dtype_size(dtype), dtype);
    return number.kind == TN_NUMBER_UINT ? (exact)number.u : (exact)number.i;
}

TEST_CASE(integers_wrap_and_never_trap) {
    static const tn_opcode rows[] = {TN_OP_negative,
                                     TN_OP_abs,
                                     TN_OP_sign,
                                     TN_OP_relu,
                                     TN_OP_add,
                                     TN_OP_subtract,
                                     TN_OP_multiply,
                                     TN_OP_floor_divide,
                                     TN_OP_remainder,
                                     TN_OP_pow,
                                     TN_OP_maximum,
                                     TN_OP_minimum,
                                     TN_OP_bitwise_left_shift,
                                     TN_OP_bitwise_right_shift,
                                     TN_OP_signbit,
                                     TN_OP_less,
                                     TN_OP_greater_equal};
    static buffer x, z, y;
    for (tn_dtype dtype = TN_I8; dtype <= TN_U64; dtype++) {
        size_t size = tn_dtype_size(dtype);
        int bits = 8 * (int)size;
        int64_t most = INT64_MAX >> (64 - bits);
        const int64_t edges[] = {0,
                                 1,
                                 -1,
                                 2,
                                 -2,
                                 3,
                                 -7,
                                 7,
                                 bits - 1,
                                 bits,
                                 bits + 1,
                                 most,
                                 most - 1,
                                 -most,
                                 -most - 1,
                                 most / 3,
                                 0x0123456789abcdef};
        const size_t n = sizeof edges / sizeof *edges;
        for (size_t i = 0; i < n * n; i++) {
            memcpy(x.bytes + i * size, &edges[i / n], size);
            memcpy(z.bytes + i * size, &edges[i % n], size);
        }
        for (size_t r = 0; r < sizeof rows / sizeof *rows; r++) {
            size_t result_size = tn_dtype_size(tn_row_dtype(rows[r], dtype));
            tn_find_pointwise(rows[r], dtype)((int64_t)(n * n), y.bytes, x.bytes, z.bytes, NULL);
            for (size_t i = 0; i < n * n; i++) {
                exact expected = integer_row(rows[r], read_integer(&x, dtype, i),
                                             read_integer(&z, dtype, i), bits);
                if (memcmp(y.bytes + i * result_size, &expected, result_size) != 0)
                    fail_msg("%s of %s edges %zu and %zu", tn_rows[rows[r]].name,
                             tn_dtype_name(dtype), i / n, i % n);
            }
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_row_has_a_kernel_for_each_of_its_dtypes_and_no_other),
        cmocka_unit_test(a_result_depends_on_neither_count_nor_place),
        cmocka_unit_test(a_kernel_for_sixteen_bit_floats_rounds_what_that_for_f32_gives),
        cmocka_unit_test(where_and_comparisons_move_bools_for_every_size_of_element),
        cmocka_unit_test(any_nonzero_byte_is_true),
        cmocka_unit_test(integers_wrap_and_never_trap),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
