/* What every other header is written with: handles, lists of integers, numbers and options. */
#ifndef TENON_BASE_H
#define TENON_BASE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define TN_LINKAGE extern "C"
#else
#define TN_LINKAGE
#endif

#ifdef __GNUC__
#define TN_API TN_LINKAGE __attribute__((visibility("default")))
#define TN_MUST_USE __attribute__((warn_unused_result))
#define TN_RARE __attribute__((cold))
#define TN_PRINTF(string, first) __attribute__((format(printf, string, first)))
#else
#define TN_API TN_LINKAGE
#define TN_MUST_USE
#define TN_RARE
#define TN_PRINTF(string, first)
#endif

/** The most axes that a tensor can have. */
#define TN_MAX_RANK 64

/** A strided view of shared storage, a meta tensor (no storage), or an error. */
typedef struct tn_tensor tn_tensor;

/** A borrowed list of integers, passed by value: a shape, some axes, some counts. */
typedef struct {
    const int64_t *values;
    int count;
} tn_ints;

/** A list written in place. It lives until the end of the enclosing block. */
#define TN_INTS(...)                           \
    ((tn_ints){(const int64_t[]){__VA_ARGS__}, \
               (int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t))})
#define TN_SHAPE(...) TN_INTS(__VA_ARGS__)
#define TN_AXES(...) TN_INTS(__VA_ARGS__)
/** The shape of a 0-d tensor, or no axes. */
#define TN_NO_AXES ((tn_ints){NULL, 0})
/** Every axis, where a function takes a list of axes. */
#define TN_ALL_AXES ((tn_ints){NULL, -1})

/** A borrowed list of tensors, passed by value. */
typedef struct {
    tn_tensor *const *values;
    int count;
} tn_tensors;

#define TN_TENSORS(...)                              \
    ((tn_tensors){(tn_tensor *const[]){__VA_ARGS__}, \
                  (int)(sizeof((tn_tensor *[]){__VA_ARGS__}) / sizeof(tn_tensor *))})

typedef enum { TN_NUMBER_INT, TN_NUMBER_UINT, TN_NUMBER_FLOAT, TN_NUMBER_COMPLEX } tn_number_kind;

/** A plain number that keeps all 64 bits of an integer. TN_NUMBER makes one from a C value. */
typedef struct {
    tn_number_kind kind;
    union {
        int64_t i;
        uint64_t u;
        double real;
    };
    double imag;
} tn_number;

/** A signed integer as a number. */
TN_API tn_number tn_int(int64_t value);
/** An unsigned integer as a number. */
TN_API tn_number tn_uint(uint64_t value);
/** A real value as a number. */
TN_API tn_number tn_float(double value);
/** A complex value as a number. */
TN_API tn_number tn_complex_number(double real, double imag);

static inline tn_number tn_same_number(tn_number value) {
    return value;
}

/** Any C integer or floating-point value, or a tn_number, as a tn_number. */
/* clang-format off */
#define TN_NUMBER(value)                                           \
    _Generic((value), tn_number: tn_same_number,                   \
             float: tn_float, double: tn_float, long double: tn_float, \
             unsigned long: tn_uint, unsigned long long: tn_uint,  \
             default: tn_int)(value)

/* A pointer to an options struct, which lives until the end of the enclosing block. Each options
 * macro lists its defaults and then the caller's fields, which override them. The pragmas keep that
 * free of warnings; GCC takes them only between statements. */
#ifdef __GNUC__
#define TN_OPTIONS(type, ...)                                                    \
    (__extension__({ _Pragma("GCC diagnostic push")                              \
                     _Pragma("GCC diagnostic ignored \"-Woverride-init\"") 0; }) \
     + &(const type){__VA_ARGS__}                                                \
     + __extension__({ _Pragma("GCC diagnostic pop") 0; }))
#else
#define TN_OPTIONS(type, ...) (&(const type){__VA_ARGS__})
#endif
/* clang-format on */

#endif
