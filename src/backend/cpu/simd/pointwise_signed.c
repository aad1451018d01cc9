/* The pointwise kernels for signed integers. */
#define T i8
#define U u8
#include "backend/cpu/simd/integer_rows.h"

#define T i16
#define U u16
#include "backend/cpu/simd/integer_rows.h"

#define T i32
#define U u32
#include "backend/cpu/simd/integer_rows.h"

#define T i64
#define U u64
#include "backend/cpu/simd/integer_rows.h"
