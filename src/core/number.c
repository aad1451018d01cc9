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
    int digits = bits & ((1 << fraction) - 1);
    double value = exponent == top ? (digits ? NAN : INFINITY)
                   : exponent == 0 ? ldexp(digits, 1 - top / 2 - fraction)
                                   : ldexp(digits + (1 << fraction), exponent - top / 2 - fraction);
    return bits & 0x8000 ? -value : value;
}

/* Rounds once, to nearest and ties to even. A long double holds any 64-bit integer. */
static uint16_t encode_short_float(long double value, int fraction) {
    int top = 0x7fff >> fraction, infinity = top << fraction, bits = infinity;
    if (isnan(value)) {
        bits |= 1 << (fraction - 1);
    } else if (isfinite(value)) {
        int exponent = value == 0 ? 1 : ilogbl(value) + top / 2;
        exponent = exponent < 1 ? 1 : exponent;
        long double digits = nearbyintl(ldexpl(fabsl(value), fraction + top / 2 - exponent));
        bits = ((exponent - 1) << fraction) + (int)digits;
        bits = bits > infinity ? infinity : bits;
    }
    return (uint16_t)(signbit(value) ? bits | 0x8000 : bits);
}

tn_number tn_load_number(const void *element, tn_dtype dtype) {
    element_bits bits = {.f64 = {0, 0}};
    memcpy(&bits, element, (size_t)tn_itemsize(dtype));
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

static long double real_part(tn_number value) {
    return value.kind == TN_NUMBER_INT    ? (long double)value.i
           : value.kind == TN_NUMBER_UINT ? (long double)value.u
                                          : value.real;
}

static tn_status integer_bits(const char *op, tn_dtype dtype, long double value, uint64_t *bits) {
    bool is_signed = tn_isdtype(dtype, TN_KIND_SIGNED);
    int width = dtype == TN_BOOL ? 1 : 8 * (int)tn_itemsize(dtype) - is_signed;
    long double limit = 2 * (long double)((uint64_t)1 << (width - 1));
    if (value >= (is_signed ? -limit : 0) && value < limit) {
        *bits = is_signed ? (uint64_t)(int64_t)value : (uint64_t)value;
        if (value == (is_signed ? (long double)(int64_t)*bits : (long double)*bits))
            return TN_OK;
    }
    return tn_fail(TN_ERROR_OVERFLOW, op, "%s cannot hold %.*Lg; convert the tensor with astype",
                   tn_dtype_name(dtype), value == floorl(value) ? 20 : 15, value);
}

tn_status tn_store_number(const char *op, void *element, tn_dtype dtype, tn_number value) {
    long double real = real_part(value);
    double imag = value.kind == TN_NUMBER_COMPLEX ? value.imag : 0;
    if (imag != 0 && !tn_isdtype(dtype, TN_KIND_COMPLEX))
        return tn_fail(TN_ERROR_UNEXPECTED_DTYPE, op, "%s cannot hold the complex number %Lg%+gi",
                       tn_dtype_name(dtype), real, imag);
    element_bits bits;
    if (tn_real_dtype(dtype) == TN_F32)
        bits = (element_bits){.f32 = {(float)real, (float)imag}};
    else if (tn_real_dtype(dtype) == TN_F64)
        bits = (element_bits){.f64 = {(double)real, imag}};
    else if (tn_isdtype(dtype, TN_KIND_FLOAT))
        bits.u16 = encode_short_float(real, fraction_bits(dtype));
    else
        TN_TRY(integer_bits(op, dtype, real, &bits.u64));
    memcpy(element, &bits, (size_t)tn_itemsize(dtype));
    return TN_OK;
}
