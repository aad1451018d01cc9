/* The files in this folder define the primitive words of the op table, as functions of vectors
 * named <row>_<dtype>. Each is a template, included once for each element type T; these are the
 * names that they are written in. */
#ifndef TN_BACKEND_CPU_SIMD_WORDS_TEMPLATE_H
#define TN_BACKEND_CPU_SIMD_WORDS_TEMPLATE_H

#include "backend/cpu/simd/masks.h"

#define JOIN_NOW(a, b) a##b
#define JOIN(a, b) JOIN_NOW(a, b)

/* The vector of T, the type of a comparison of two if T is floating-point, and a function's name
 * for T. */
#define V JOIN(v, T)
#define MASK OP(MASK)
#define OP(name) TN_PASTE(name, T)

#define MASK_f32 vi32
#define MASK_f64 vi64

#define SPLAT(value) OP(splat)((T)(value))
#define IF(condition, yes, no) OP(select)(condition, yes, no)
#define FMA(a, b, c) OP(fma)(a, b, c)

/* The first where T is f32, and the second where it is f64. */
#define BY_WIDTH(single, twice) OP(BY_WIDTH)(single, twice)
#define BY_WIDTH_f32(single, twice) single
#define BY_WIDTH_f64(single, twice) twice

/* An x86 intrinsic for the floating-point T. */
#define PACKED(name) BY_WIDTH(X86(name##_ps), X86(name##_pd))

/* For a word too long to copy into each loop that uses it. */
#define OUTLINE static __attribute__((noinline, unused))

#endif
