/* The files in this folder define the primitive words of the op table, as functions named
 * <row>_<dtype>, with the values of their namesakes in backend/cpu/simd/words. Each is included
 * once for each type T; these are the names that they are written in. */
#ifndef WORDS_TEMPLATE_CL
#define WORDS_TEMPLATE_CL

#define OP(name) PASTE(name##_, T)

/* The first where T is f32, and the second where it is f64. */
#define BY_WIDTH(single, twice) OP(BY_WIDTH)(single, twice)
#define BY_WIDTH_f32(single, twice) single
#define BY_WIDTH_f64(single, twice) twice

/* A floating-point literal as a T. */
#define K(literal) BY_WIDTH(PASTE(literal, f), literal)
#define EPSILON BY_WIDTH(0x1p-23f, 0x1p-52)
/* Between this and its reciprocal, sums of squares neither overflow nor underflow. */
#define LARGE BY_WIDTH(0x1p50f, 0x1p400)
#define LN2 K(0.693147180559945309417)
#define HALF_PI K(1.57079632679489661923)

/* The complex type whose parts are T, a function's name for it, and a value. */
#define C BY_WIDTH(c64, c128)
#define COP(name) PASTE(name##_, C)
#define COMPLEX(re, im) COP(make)(re, im)

/* 1 / x to within 1 ULP, where both are normal. */
INLINE f32 rough_reciprocal_f32(f32 x) {
#if CUDA
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
#else
    return 1 / x;
#endif
}

/* The greater, or NaN if either is. Of two zeros it may give either. */
INLINE f32 greatest_f32(f32 x, f32 z) {
#if CUDA && __CUDA_ARCH__ >= 800
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(z));
    return x;
#else
    return x < z || z != z ? z : x;
#endif
}

#if HAS_F64
INLINE f64 rough_reciprocal_f64(f64 x) {
    return 1 / x;
}

INLINE f64 greatest_f64(f64 x, f64 z) {
    return x < z || z != z ? z : x;
}
#endif

#endif
