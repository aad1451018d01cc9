/* Quicksort for one type of key, with sorting networks for the short ranges. The includer defines
 * T, a signed integer type; U, the unsigned one; FLOAT, the float of that size; LOWEST and HIGHEST.
 */
#define F(name) TN_PASTE(name, T)
#define V VECTOR_OF(T)
#define VU VECTOR_OF(U)
#define NETWORK_KEYS (NETWORK_VECTORS * LANES(T))

INLINE V F(swap_lanes)(V v, int distance) {
    return F(shuffle)(v, v, F(numbers)() ^ (T)distance);
}

/* The lanes of `clear` whose number lacks `bit`, and the others of `set`. */
INLINE V F(by_lane_bit)(int bit, V clear, V set) {
    V numbers = F(numbers)();
    return F(shuffle)(clear, set, numbers + (((numbers & (T)bit) != 0) & LANES(T)));
}

/* Orders each key at place p with the one at p ^ `mask`. The place of lane l in vector i is
 * l * count + i, so the short distances, which are the most frequent, need no shuffles. */
INLINE void F(exchange)(V *v, int count, int mask) {
    int lane_mask = mask / count, lane_bit = lane_mask & ~(lane_mask >> 1);
    UNROLLED for (int i = 0; i < count; i++) {
        int j = i ^ (mask % count);
        if (j < i)
            continue;
        V other = lane_mask ? F(swap_lanes)(v[j], lane_mask) : v[j];
        V low = F(lower)(v[i], other), high = F(higher)(v[i], other);
        v[j] = lane_mask ? F(swap_lanes)(F(by_lane_bit)(lane_bit, high, low), lane_mask) : high;
        v[i] = lane_mask ? F(by_lane_bit)(lane_bit, low, high) : low;
    }
}

/* A bitonic network, and then the interleaving that puts the places in the order of memory. */
INLINE void F(sort_vectors)(V *v, int count) {
    UNROLLED for (int level = 1; level <= __builtin_ctz((unsigned)(count * LANES(T))); level++) {
        F(exchange)(v, count, (1 << level) - 1);
        UNROLLED for (int step = 2; step <= 8; step++) {
            if (step <= level)
                F(exchange)(v, count, 1 << (level - step));
        }
    }
    V in_turn = (F(numbers)() >> 1) + (F(numbers)() & 1) * LANES(T);
    UNROLLED for (int round = 0; round < __builtin_ctz((unsigned)count); round++) {
        V zipped[NETWORK_VECTORS];
        UNROLLED for (int i = 0; i < count; i++) {
            zipped[i] =
                F(shuffle)(v[i / 2], v[(i + count) / 2], in_turn + (T)(i % 2 * LANES(T) / 2));
        }
        UNROLLED for (int i = 0; i < count; i++) {
            v[i] = zipped[i];
        }
    }
}

/* The lanes of vector `i` that `count` keys fill. */
INLINE int F(lanes_filled)(int count, int i) {
    int lanes = count - i * LANES(T);
    return lanes < 0 ? 0 : lanes < LANES(T) ? lanes : LANES(T);
}

/* Sorts keys that need more than half of `vectors`. */
INLINE void F(sort_in_registers)(T *to, const T *from, int count, int vectors) {
    V v[NETWORK_VECTORS];
    UNROLLED for (int i = 0; i < vectors; i++) {
        int lanes = i < vectors / 2 ? LANES(T) : F(lanes_filled)(count, i);
        v[i] = i < vectors / 2
                   ? F(load)(from + i * LANES(T))
                   : F(select)(F(numbers)() < (T)lanes, F(load_part)(from + i * LANES(T), lanes),
                               F(splat)(HIGHEST));
    }
    F(sort_vectors)(v, vectors);
    UNROLLED for (int i = 0; i < vectors; i++) {
        if (i < vectors / 2)
            F(store)(to + i * LANES(T), v[i]);
        else
            F(store_part)(to + i * LANES(T), v[i], F(lanes_filled)(count, i));
    }
}

/* Sorts at most NETWORK_KEYS. `to` may be `from`. */
static void F(sort_short)(T *to, const T *from, int count) {
    if (count <= LANES(T))
        F(sort_in_registers)(to, from, count, 1);
    else if (count <= 2 * LANES(T))
        F(sort_in_registers)(to, from, count, 2);
    else if (count <= 4 * LANES(T))
        F(sort_in_registers)(to, from, count, 4);
    else if (NETWORK_VECTORS > 8 && count <= 8 * LANES(T))
        F(sort_in_registers)(to, from, count, 8);
    else
        F(sort_in_registers)(to, from, count, NETWORK_VECTORS);
}

/* Separates `count` vectors. All are loaded first, so that no load waits for a store's address. */
INLINE void F(separate_vectors)(T **low, T **high, const T *from, int count, V pivot) {
    V v[4];
    UNROLLED for (int k = 0; k < count; k++) {
        v[k] = F(load)(from + k * LANES(T));
    }
    UNROLLED for (int k = 0; k < count; k++) {
        int above = F(separate)(*low, *high, v[k], pivot);
        *low += LANES(T) - above;
        *high -= above;
    }
}

/* The odd keys go first. The gap is then whole vectors, so its two ends never overlap in part. */
INLINE T *F(partition_vectors)(T *low, T *high, const T *from, V pivot) {
    const T *end = from + (high - low);
    int odd = (int)((high - low) % LANES(T));
    V first = F(select)(F(numbers)() < (T)odd, F(load)(from), pivot);
    int above = F(separate)(low, high, first, pivot);
    low += odd - above;
    high -= above;
    for (from += odd; end - from >= 4 * LANES(T); from += 4 * LANES(T))
        F(separate_vectors)(&low, &high, from, 4, pivot);
    for (; from < end; from += LANES(T))
        F(separate_vectors)(&low, &high, from, 1, pivot);
    return low;
}

/* Copies the keys up to `pivot` to the start of `to`, and the rest to its end. Returns how many are
 * at the start. Each step may write anywhere in the gap between the two. */
static int64_t F(partition)(T *to, const T *from, int64_t count, T pivot) {
    T *low = to, *high = to + count;
    if (count >= 2 * LANES(T))
        return F(partition_vectors)(low, high, from, F(splat)(pivot)) - to;
    for (int64_t i = 0; i < count; i++) {
        T key = from[i];
        *low = high[-1] = key;
        low += key <= pivot;
        high -= key > pivot;
    }
    return low - to;
}

/* A value below the range's upper bound: the median of a sample, while samples are trusted. */
static T F(choose_pivot)(const T *keys, const tn_key_range *range) {
    if (range->samples_left <= 0 || range->count <= NETWORK_KEYS)
        return (T)((range->lowest & range->highest) + ((range->lowest ^ range->highest) >> 1));
    T sample[NETWORK_KEYS];
    int size = range->count > 64 * NETWORK_KEYS ? NETWORK_KEYS : LANES(T) > 8 ? LANES(T) : 8;
    int64_t step = range->count / size;
    for (int i = 0; i < size; i++)
        sample[i] = keys[i * step + step / 2];
    F(sort_short)(sample, sample, size);
    return sample[size / 2] < range->highest ? sample[size / 2] : (T)(range->highest - 1);
}

static tn_key_range F(split)(const tn_sort_space *space, tn_key_range *range) {
    if (range->count == 0 || range->lowest == range->highest)
        return (tn_key_range){.begin = range->begin + range->count};
    const T *from = (const T *)space->buffers[range->buffer] + range->begin;
    T pivot = F(choose_pivot)(from, range);
    range->buffer ^= 1;
    range->samples_left--;
    int64_t count =
        F(partition)((T *)space->buffers[range->buffer] + range->begin, from, range->count, pivot);
    tn_key_range upper = *range;
    upper.begin += count;
    upper.count -= count;
    upper.lowest = (int64_t)pivot + 1;
    range->count = count;
    range->highest = pivot;
    return upper;
}

/* Recurs into the shorter part only. Keys within equal bounds are equal, which ends runs of them.
 */
static void F(sort)(const tn_sort_space *space, tn_key_range range) {
    while (range.count > 0) {
        T *to = (T *)space->buffers[0] + range.begin;
        const T *from = (const T *)space->buffers[range.buffer] + range.begin;
        bool wanted = range.begin < space->end && range.begin + range.count > space->first;
        if (!wanted || range.lowest == range.highest) {
            if (from != to)
                memcpy(to, from, (size_t)range.count * sizeof(T));
            return;
        }
        if (range.count <= NETWORK_KEYS) {
            F(sort_short)(to, from, (int)range.count);
            return;
        }
        tn_key_range upper = F(split)(space, &range);
        F(sort)(space, upper.count < range.count ? upper : range);
        range = upper.count < range.count ? range : upper;
    }
}

/* A float's key is its magnitude, negated if it is negative. That of NaN is just past infinity's,
 * and ends in zeros like those of short floats, which helps `pack`. */
INLINE V F(encode_floats)(V bits) {
    V infinity = (V)TN_PASTE(splat, FLOAT)(__builtin_inff());
    V nan = (V)TN_PASTE(splat, FLOAT)(__builtin_nanf(""));
    V magnitude = bits & HIGHEST;
    return F(select)(magnitude > infinity, nan, F(select)(bits < 0, -magnitude, magnitude));
}

INLINE V F(decode_floats)(V keys) {
    return F(select)(keys < 0, (V) - (VU)keys | LOWEST, keys);
}

/* What turns a key in rising signed order into the one that is sorted, and back. */
INLINE V F(flipped_bits)(tn_dtype dtype, bool descending) {
    return F(splat)((T)((tn_isdtype(dtype, TN_KIND_UNSIGNED) ? LOWEST : 0) ^ -(T)descending));
}

static bool F(encode)(void *keys, const void *values, int64_t count, tn_dtype dtype,
                      bool descending) {
    bool is_float = tn_isdtype(dtype, TN_KIND_FLOAT);
    V flip = F(flipped_bits)(dtype, descending), negative_zeros = {0};
    for (int64_t i = 0; i < count; i += LANES(T)) {
        V v = F(load_some)((const T *)values + i, count - i);
        if (is_float) {
            negative_zeros |= v == LOWEST;
            v = F(encode_floats)(v);
        }
        F(store_some)((T *)keys + i, v ^ flip, count - i);
    }
    return first_true_byte((vbytes)negative_zeros) < VECTOR_BYTES;
}

static void F(decode)(void *values, const void *keys, int64_t count, tn_dtype dtype,
                      bool descending) {
    bool is_float = tn_isdtype(dtype, TN_KIND_FLOAT);
    V flip = F(flipped_bits)(dtype, descending);
    for (int64_t i = 0; i < count; i += LANES(T)) {
        V v = F(load_some)((const T *)keys + i, count - i) ^ flip;
        F(store_some)((T *)values + i, is_float ? F(decode_floats)(v) : v, count - i);
    }
}

static int64_t F(collect)(int64_t *found, int64_t *places, const void *keys, int64_t count,
                          const void *limit) {
    const T *all = keys, highest = *(const T *)limit;
    int64_t total = 0;
    for (int64_t i = 0; i < count; i += LANES(T)) {
        if (first_true_byte((vbytes)(F(load_some)(all + i, count - i) <= highest)) == VECTOR_BYTES)
            continue;
        for (int64_t j = i; j < i + LANES(T) && j < count; j++) {
            found[total] = (int64_t)((uint64_t)all[j] << (64 - 8 * sizeof(T)));
            places[total] = j;
            total += all[j] <= highest;
        }
    }
    return total;
}

#include "backend/cpu/simd/sort_columns.h"

#undef F
#undef V
#undef VU
#undef NETWORK_KEYS
#undef T
#undef U
#undef FLOAT
#undef LOWEST
#undef HIGHEST
