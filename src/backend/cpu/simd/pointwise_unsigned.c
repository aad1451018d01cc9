/* The pointwise kernels for unsigned integers. */
#define T u8
#define U u8
#include "backend/cpu/simd/integer_rows.h"

#define T u16
#define U u16
#include "backend/cpu/simd/integer_rows.h"

#define T u32
#define U u32
#include "backend/cpu/simd/integer_rows.h"

#define T u64
#define U u64
#include "backend/cpu/simd/integer_rows.h"
