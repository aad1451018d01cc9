/* Plain numbers, and single elements of any dtype. */
#include "core/dtype.h"
#include "core/error.h"

#include <math.h>
#include <string.h>

typedef union {
    int8_t i8;
    int16_t i16;
    int32_t i32;
    int64_t i64;
    uint8_t u8;
    uint16_t u16;
    uint32_t u32;
    uint64_t u64;
    float f32[2];
    double f64[2];
} element_bits;

tn_number tn_int(int64_t value) {
    return (tn_number){.kind = TN_NUMBER_INT, .i = value};
}

tn_number tn_uint(uint64_t value) {
    return (tn_number){.kind = TN_NUMBER_UINT, .u = value};
}

tn_number tn_float(double value) {
    return (tn_number){.kind = TN_NUMBER_FLOAT, .real = value};
}

tn_number tn_complex_number(double real, double imag) {
    return (tn_number){.kind = TN_NUMBER_COMPLEX, .real = real, .imag = imag};
}

double tn_number_to_double(tn_number value) {
    return value.kind == TN_NUMBER_INT    ? (double)value.i
           : value.kind == TN_NUMBER_UINT ? (double)value.u
                                          : value.real;
}

/* The two 16-bit floats differ only in how many bits the fraction has. */
static int fraction_bits(tn_dtype dtype) {
    return dtype == TN_F16 ? 10 : 7;
}

static double decode_short_float(uint16_t bits, int fraction) {
    int top = 0x7fff >> fraction, exponent = (bits & 0x7fff) >> fraction;
    int digits = (bits & ((1 << fraction) - 1)) + (exponent ? 1 << fraction : 0);
    element_bits unit = {.u64 = (uint64_t)(1023 + (exponent ? exponent : 1) - top / 2 - fraction)
                                << 52};
    double value = exponent < top ? digits * unit.f64[0] : digits == 1 << fraction ? INFINITY : NAN;
    return bits & 0x8000 ? -value : value;
}

/* Rounds to nearest, and ties to even. */
static uint16_t encode_short_float(double value, int fraction) {
    uint64_t wide = (element_bits){.f64 = {value}}.u64, one = (uint64_t)1 << 52;
    int top = 0x7fff >> fraction, infinity = top << fraction, sign = (int)(wide >> 48 & 0x8000);
    if (isnan(value))
        return (uint16_t)(sign | infinity | 1 << (fraction - 1));
    int exponent = (int)(wide >> 52 & 0x7ff) - 1023 + top / 2;
    int dropped = 52 - fraction + (exponent < 1 ? 1 - exponent : 0);
    if (dropped > 53)
        return (uint16_t)sign;
    uint64_t digits = wide % one + one;
    digits = (digits + ((uint64_t)1 << (dropped - 1)) - 1 + (digits >> dropped & 1)) >> dropped;
    int bits = (exponent < 1 ? 0 : (exponent - 1) << fraction) + (int)digits;
    return (uint16_t)(sign | (bits > infinity ? infinity : bits));
}

tn_number tn_load_number(const void *element, tn_dtype dtype) {
    element_bits bits = {.f64 = {0, 0}};
    tn_copy_element(&bits, element, dtype);
    switch (dtype) {
    case TN_BOOL:
        return tn_int(bits.u8 != 0);
    case TN_I8:
        return tn_int(bits.i8);
    case TN_I16:
        return tn_int(bits.i16);
    case TN_I32:
        return tn_int(bits.i32);
    case TN_I64:
        return tn_int(bits.i64);
    case TN_F16:
    case TN_BF16:
        return tn_float(decode_short_float(bits.u16, fraction_bits(dtype)));
    case TN_F32:
        return tn_float(bits.f32[0]);
    case TN_F64:
        return tn_float(bits.f64[0]);
    case TN_C64:
        return tn_complex_number(bits.f32[0], bits.f32[1]);
    case TN_C128:
        return tn_complex_number(bits.f64[0], bits.f64[1]);
    default:
        return tn_uint(bits.u64); /* little-endian, so the narrow ones too */
    }
}

static bool is_integer(tn_number value) {
    return value.kind == TN_NUMBER_INT || value.kind == TN_NUMBER_UINT;
}

static bool is_negative_integer(tn_number value) {
    return value.kind == TN_NUMBER_INT && value.i < 0;
}

/* A double that rounds to a narrower float as the real part itself does. Of the bits that a long
 * integer loses, it keeps whether any was set. */
static double for_narrowing(tn_number value) {
    if (!is_integer(value))
        return value.real;
    uint64_t size = is_negative_integer(value) ? -value.u : value.u;
    if (size >> 53 && size % 2048)
        size = (size - size % 2048) | 2048;
    return is_negative_integer(value) ? -(double)size : (double)size;
}

/* Whether an integer dtype, or bool, holds the real part exactly. */
static bool find_integer(tn_dtype dtype, tn_number value, uint64_t *bits) {
    if (!is_integer(value)) {
        double real = value.real;
        if (!(real >= -0x1p63 && real < 0x1p64))
            return false;
        value = real < 0 ? tn_int((int64_t)real) : tn_uint((uint64_t)real);
        if (tn_number_to_double(value) != real)
            return false;
    }
    bool is_signed = tn_isdtype(dtype, TN_KIND_SIGNED);
    int width = dtype == TN_BOOL ? 1 : 8 * (int)tn_itemsize(dtype) - is_signed;
    *bits = value.u;
    if (is_negative_integer(value))
        return is_signed && ~value.u >> width == 0;
    return width == 64 || value.u >> width == 0;
}

static TN_RARE tn_status fail_to_hold(const char *op, tn_dtype dtype, tn_number value) {
    long double real = value.kind == TN_NUMBER_INT    ? (long double)value.i
                       : value.kind == TN_NUMBER_UINT ? (long double)value.u
                                                      : value.real;
    if (value.kind == TN_NUMBER_COMPLEX && value.imag != 0)
        return tn_fail(TN_ERROR_UNEXPECTED_DTYPE, op, "%s cannot hold the complex number %Lg%+gi",
                       tn_dtype_name(dtype), real, value.imag);
    return tn_fail(TN_ERROR_OVERFLOW, op, "%s cannot hold %.*Lg; convert the tensor with astype",
                   tn_dtype_name(dtype), real == floorl(real) ? 20 : 15, real);
}

tn_status tn_store_number(const char *op, void *element, tn_dtype dtype, tn_number value) {
    double imag = value.kind == TN_NUMBER_COMPLEX ? value.imag : 0;
    if (imag != 0 && !tn_isdtype(dtype, TN_KIND_COMPLEX))
        return fail_to_hold(op, dtype, value);
    element_bits bits;
    if (tn_real_dtype(dtype) == TN_F32)
        bits = (element_bits){.f32 = {(float)for_narrowing(value), (float)imag}};
    else if (tn_real_dtype(dtype) == TN_F64)
        bits = (element_bits){.f64 = {tn_number_to_double(value), imag}};
    else if (tn_isdtype(dtype, TN_KIND_FLOAT))
        bits.u16 = encode_short_float(for_narrowing(value), fraction_bits(dtype));
    else if (!find_integer(dtype, value, &bits.u64))
        return fail_to_hold(op, dtype, value);
    tn_copy_element(element, &bits, dtype);
    return TN_OK;
}
