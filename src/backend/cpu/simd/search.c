/* The table of binary searches. Each lane looks for one value, without branches. */
#include "backend/cpu/search.h"

#include "backend/cpu/simd/lanes.h"

#define TOGETHER 4

/* Lane i of gather_iN(row, places) is row[places[i]]. */
#if VECTOR_BYTES == 64
#define GATHER_INTO(v, bits) \
    (v) = (vi##bits)_mm512_i##bits##gather_epi##bits((__m512i)places, row, (bits) / 8)
#else
#define GATHER_INTO(v, bits)                                            \
    UNROLLED for (int i = 0; i < LANES(i##bits); i++) {                 \
        i##bits entry;                                                  \
        memcpy(&entry, (const i##bits *)row + places[i], sizeof entry); \
        (v)[i] = entry;                                                 \
    }
#endif
#define GATHER(bits)                                                   \
    INLINE vi##bits gather_i##bits(const void *row, vi##bits places) { \
        vi##bits entries = {0};                                        \
        GATHER_INTO(entries, bits);                                    \
        return entries;                                                \
    }
GATHER(32)
GATHER(64)

#define T f32
#define I i32
#include "backend/cpu/simd/bisect_type.h"

#define T f64
#define I i64
#include "backend/cpu/simd/bisect_type.h"

#define T i32
#define I i32
#include "backend/cpu/simd/bisect_type.h"

#define T i64
#define I i64
#include "backend/cpu/simd/bisect_type.h"

#define T u64
#define I i64
#include "backend/cpu/simd/bisect_type.h"

const tn_search_kernels TN_SIMD(tn_search_kernels) = {{
    [TN_F32] = search_f32,
    [TN_F64] = search_f64,
    [TN_I32] = search_i32,
    [TN_I64] = search_i64,
    [TN_U64] = search_u64,
}};
