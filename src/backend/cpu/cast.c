/* Routes each cast through the kernels that exist, a cached chunk at a time. */
#include "backend/cpu/cast.h"

#include "backend/cpu/move.h"

#include <string.h>

enum { CHUNK = 256 };

static bool is_half(tn_dtype dtype) {
    return tn_compute_dtype(dtype) != dtype;
}

/* The dtype that a cast without a kernel goes to first. */
static tn_dtype first_stop(tn_dtype from, tn_dtype to) {
    if (tn_isdtype(from, TN_KIND_COMPLEX))
        return tn_real_dtype(from);
    if (tn_isdtype(to, TN_KIND_COMPLEX))
        return tn_real_dtype(to);
    /* One side is a 16-bit float. */
    return tn_isdtype(from, TN_KIND_INTEGER) && tn_itemsize(from) == 8 ? TN_F64 : TN_F32;
}

static void convert_in_steps(char *to, tn_dtype to_dtype, const char *from, tn_dtype from_dtype,
                             int64_t count) {
    _Alignas(64) double chunk[CHUNK];
    tn_dtype stop = first_stop(from_dtype, to_dtype);
    tn_cast_kernel *round_to_odd =
        is_half(to_dtype) ? TN_SIMD_PICK(tn_cast_kernels)->round_to_odd[from_dtype] : NULL;
    for (int64_t done = 0; done < count; done += CHUNK) {
        int64_t size = count - done < CHUNK ? count - done : CHUNK;
        const char *source = from + done * tn_itemsize(from_dtype);
        if (round_to_odd)
            round_to_odd(size, chunk, source);
        else
            tn_convert(chunk, stop, source, from_dtype, size);
        tn_convert(to + done * tn_itemsize(to_dtype), to_dtype, chunk, stop, size);
    }
}

static void take_real_parts(void *to, const void *from, int64_t size, int64_t count) {
    tn_find_mover(size)(to, from, &(tn_span){1, 0, 0}, &(tn_span){count, size, 2 * size});
}

void tn_convert(void *to, tn_dtype to_dtype, const void *from, tn_dtype from_dtype, int64_t count) {
    tn_cast_kernel *direct = TN_SIMD_PICK(tn_cast_kernels)->direct[from_dtype][to_dtype];
    if (count == 0)
        return;
    if (from_dtype == to_dtype)
        memcpy(to, from, (size_t)(count * tn_itemsize(to_dtype)));
    else if (direct)
        direct(count, to, from);
    else if (to_dtype == tn_real_dtype(from_dtype))
        take_real_parts(to, from, tn_itemsize(to_dtype), count);
    else
        convert_in_steps(to, to_dtype, from, from_dtype, count);
}
