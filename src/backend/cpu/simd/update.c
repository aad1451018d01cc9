/* Reads the optimizers' formulas as loops over vectors. They give the bits that programs give. */
#include "backend/cpu/update.h"

#include "backend/cpu/simd/lanes.h"
#include "backend/cpu/simd/math.h"

#include <float.h>

#define VALUE vf32
#define LEAST_NORMAL FLT_MIN
#define WORD1(name, a) name##_f32(a)
#define WORD2(name, a, b) name##_f32(a, b)
#define K(value) splat_f32((float)(value))

INLINE void update_lanes(tn_update update, int states, const tn_update_arrays *arrays,
                         const vf32 *s, int64_t i, int64_t lanes) {
    vf32 p = load_some_f32(arrays->parameter + i, lanes),
         g = load_some_f32(arrays->gradient + i, lanes);
    vf32 state[TN_MAX_STATES];
#pragma GCC unroll 4
    for (int k = 0; k < states; k++)
        state[k] = load_some_f32(arrays->states[k] + i, lanes);
#include "kernel/update.def"
    store_some_f32(arrays->parameter + i, p, lanes);
#pragma GCC unroll 4
    for (int k = 0; k < states; k++)
        store_some_f32(arrays->states[k] + i, state[k], lanes);
}

INLINE void update_range(tn_update update, int states, const tn_update_arrays *shared,
                         int64_t begin, int64_t end) {
    const tn_update_arrays arrays = *shared; /* a copy, which the stores cannot alias */
    vf32 scalars[TN_MAX_SCALARS];
    for (int k = 0; k < TN_MAX_SCALARS; k++)
        scalars[k] = splat_f32(arrays.scalars[k]);
    for (; begin + LANES(f32) <= end; begin += LANES(f32))
        update_lanes(update, states, &arrays, scalars, begin, LANES(f32));
    if (begin < end)
        update_lanes(update, states, &arrays, scalars, begin, end - begin);
}

#define LOOP(ID, states)                                                                \
    static void loop_##ID(const tn_update_arrays *arrays, int64_t begin, int64_t end) { \
        update_range(TN_UPDATE_##ID, states, arrays, begin, end);                       \
    }
TN_UPDATES(LOOP)

#define ENTRY(ID, states) [TN_UPDATE_##ID] = loop_##ID,
const tn_update_table TN_SIMD(tn_update_kernels) = {{TN_UPDATES(ENTRY)}};
