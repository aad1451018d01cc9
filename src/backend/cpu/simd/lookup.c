/* Moving items by index, checking indices, and finding the true bytes of a mask. */
#include "backend/cpu/lookup.h"

#include "backend/cpu/move.h"
#include "backend/cpu/simd/copy.h"
#include "backend/cpu/simd/extremes.h"
#include "backend/cpu/simd/lanes.h"

/* Rows are too short for the hardware to prefetch, so this many bytes are asked for ahead. */
enum { CACHE_LINE = 64, PREFETCH_BYTES = 2048, LONG_STRETCH = 32768, FAR_AHEAD = 24 };

enum { LONG_FILL = 16 }; /* elements, enough to be worth a call */

typedef void move_fn(char *table, char *values, int64_t width);

/* The address need not be valid. */
INLINE void prefetch(const char *base, u64 offset, int64_t bytes) {
    for (int64_t line = 0; line < bytes; line += CACHE_LINE)
        __builtin_prefetch((const char *)((uintptr_t)base + offset + (u64)line));
}

/* Makes an index count from the start. Gives false if it is out of range. */
INLINE bool resolve(const tn_lookup_block *block, int64_t *index) {
    if (__builtin_expect((u64)*index <= block->last, 1))
        return true;
    bool counts_back = *index < 0 && *index >= -block->wrap;
    *index += counts_back ? block->wrap : 0;
    return counts_back;
}

/* One run of the inner loop. `ahead` is how many items early to prefetch, or 0. */
INLINE bool each_turn(const tn_lookup_block *block, tn_lookup_loop inner, int64_t step,
                      move_fn *move, int64_t width, int64_t ahead) {
    char *table = block->table, *values = block->values;
    const int64_t *indices = block->index;
#pragma GCC unroll 4
    for (int64_t j = 0; j < inner.size; j++) {
        int64_t index = indices[j * inner.index], next = j + ahead;
        if (!resolve(block, &index))
            return false;
        if (ahead && next < inner.size)
            prefetch(table + next * inner.table, (u64)indices[next * inner.index] * (u64)step,
                     tn_least(width, PREFETCH_BYTES));
        move(table + j * inner.table + index * step, values + j * inner.values, width);
    }
    return true;
}

/* The same where one index serves the whole loop. */
INLINE bool each_turn_of_slice(const tn_lookup_block *block, move_fn *move, int64_t width) {
    int64_t index = *block->index;
    if (!resolve(block, &index))
        return false;
    char *table = block->table + index * block->step;
#pragma GCC unroll 4
    for (int64_t j = 0; j < block->inner.size; j++)
        move(table + j * block->inner.table, block->values + j * block->inner.values, width);
    return true;
}

/* The usual inner loop, in which the table and the values are dense, is worth having its steps
 * known. */
typedef enum { ANY_STEPS, DENSE, SLICE } pattern;

INLINE bool each_item(const tn_lookup_block *shared, pattern steps, move_fn *move, int64_t width,
                      int64_t ahead) {
    const tn_lookup_block first = *shared; /* which no store can alias */
    const tn_lookup_loop outer = first.outer, inner = first.inner;
    /* Where the inner loop jumps all over one short stretch, the next is worth fetching whole. */
    int64_t stretch = first.wrap * first.step;
    if (!outer.table || inner.table || stretch > LONG_STRETCH || stretch / CACHE_LINE > inner.size)
        stretch = 0;
    for (int64_t i = 0; i < outer.size; i++) {
        tn_lookup_block block = tn_advance_lookup(first, outer, i);
        prefetch(block.table, (u64)outer.table, stretch);
        if (steps == SLICE ? !each_turn_of_slice(&block, move, width)
            : steps == DENSE
                ? !each_turn(&block, (tn_lookup_loop){inner.size, 0, inner.index, width}, width,
                             move, width, 0)
                : !each_turn(&block, inner, block.step, move, width, ahead))
            return false;
    }
    return true;
}

INLINE bool each_element(const tn_lookup_block *block, move_fn *move, int64_t width) {
    const tn_lookup_loop *inner = &block->inner;
    if (inner->index == 0)
        return each_item(block, SLICE, move, width, 0);
    if (block->is_far)
        return each_item(block, ANY_STEPS, move, width, FAR_AHEAD);
    if (inner->table == 0 && inner->values == width && block->step == width)
        return each_item(block, DENSE, move, width, 0);
    return each_item(block, ANY_STEPS, move, width, 0);
}

/* The processor runs far enough ahead by itself to hide the misses of short rows. */
INLINE bool each_row(const tn_lookup_block *block, move_fn *move) {
    int64_t width = block->width;
    if (width < CACHE_LINE)
        return each_item(block, ANY_STEPS, move, width, 0);
    return each_item(block, ANY_STEPS, move, width, 1 + PREFETCH_BYTES / (width + CACHE_LINE));
}

INLINE void get_element(char *table, char *values, int64_t width) {
    memcpy(values, table, (size_t)width);
}

INLINE void set_element(char *table, char *values, int64_t width) {
    memcpy(table, values, (size_t)width);
}

INLINE void get_row(char *table, char *values, int64_t width) {
    copy_run(values, table, width);
}

INLINE void set_row(char *table, char *values, int64_t width) {
    copy_run(table, values, width);
}

INLINE bool copy_items(const tn_lookup_block *block, move_fn *element, move_fn *row) {
    switch (block->width) {
    case 1:
        return each_element(block, element, 1);
    case 2:
        return each_element(block, element, 2);
    case 4:
        return each_element(block, element, 4);
    case 8:
        return each_element(block, element, 8);
    case 16:
        return each_element(block, element, 16);
    default:
        return each_row(block, row);
    }
}

/* Whether the inner loop fills a row with one element: of a broadcast table in a gather, and of
 * broadcast values in a scatter. */
static bool fills_rows(const tn_lookup_block *block, bool gathers) {
    const tn_lookup_loop *inner = &block->inner;
    return !inner->index && (gathers ? inner->table : inner->values) == 0 &&
           (gathers ? inner->values : inner->table) == block->width && inner->size >= LONG_FILL &&
           block->width <= (int64_t)sizeof(f64[2]) && __builtin_popcountll((u64)block->width) == 1;
}

static bool fill_rows(const tn_lookup_block *block, bool gathers) {
    tn_lookup_loop outer = block->outer;
    tn_block_mover *move = tn_find_mover(block->width);
    tn_span rows = {outer.index ? 1 : outer.size, gathers ? outer.values : outer.table,
                    gathers ? outer.table : outer.values}; /* of one index */
    for (int64_t i = 0; i < outer.size; i += rows.size) {
        tn_lookup_block row = tn_advance_lookup(*block, outer, i);
        int64_t index = *row.index;
        if (!resolve(block, &index))
            return false;
        char *table = row.table + index * row.step;
        move(gathers ? row.values : table, gathers ? table : row.values, &rows,
             &(tn_span){block->inner.size, block->width, 0});
    }
    return true;
}

static bool get(const tn_lookup_block *block) {
    if (fills_rows(block, true))
        return fill_rows(block, true);
    return copy_items(block, get_element, get_row);
}

static bool set(const tn_lookup_block *block) {
    return fills_rows(block, false) ? fill_rows(block, false)
                                    : copy_items(block, set_element, set_row);
}

/* The kernel name_T, from what the element `a` of the table becomes when it meets the value `b`. */
#define COMBINE(name, T, of_vectors, of_scalars)                                           \
    INLINE void name##_item_##T(char *table, char *values, int64_t width) {                \
        int64_t i = 0;                                                                     \
        for (; i + VECTOR_BYTES <= width; i += VECTOR_BYTES) {                             \
            v##T a = load_##T(table + i), b = load_##T(values + i);                        \
            store_##T(table + i, of_vectors);                                              \
        }                                                                                  \
        for (; i < width; i += sizeof(T)) {                                                \
            T a = *(T *)(table + i), b = *(T *)(values + i);                               \
            *(T *)(table + i) = (T)(of_scalars);                                           \
        }                                                                                  \
    }                                                                                      \
    static bool name##_##T(const tn_lookup_block *block) {                                 \
        return block->width == sizeof(T) ? each_element(block, name##_item_##T, sizeof(T)) \
                                         : each_row(block, name##_item_##T);               \
    }
#define ADDITION(T) COMBINE(add, T, a + b, a + b)
#define INTEGER_MAXIMUM(T) COMBINE(max, T, select_##T(b > a, b, a), b > a ? b : a)
/* A float's goes through a vector, since the compiler would branch on the comparison. */
#define FLOAT_MAXIMUM(T) COMBINE(max, T, higher_##T(b, a), higher_##T((v##T){b}, (v##T){a})[0])

ADDITION(u8)
ADDITION(u16)
ADDITION(u32)
ADDITION(u64)
ADDITION(f32)
ADDITION(f64)
INTEGER_MAXIMUM(i8)
INTEGER_MAXIMUM(i16)
INTEGER_MAXIMUM(i32)
INTEGER_MAXIMUM(i64)
INTEGER_MAXIMUM(u8)
INTEGER_MAXIMUM(u16)
INTEGER_MAXIMUM(u32)
INTEGER_MAXIMUM(u64)
FLOAT_MAXIMUM(f32)
FLOAT_MAXIMUM(f64)

/* A complex value is two real ones, which is worth knowing. */
#define COMPLEX_ADDITION(name, T)                                                               \
    static bool add_##name(const tn_lookup_block *block) {                                      \
        return block->width == 2 * sizeof(T) ? each_element(block, add_item_##T, 2 * sizeof(T)) \
                                             : add_##T(block);                                  \
    }
COMPLEX_ADDITION(c64, f32)
COMPLEX_ADDITION(c128, f64)

INLINE void add_widened(char *table, char *values, int64_t width) {
    typedef f32 narrow __attribute__((vector_size(VECTOR_BYTES / 2), aligned(sizeof(f32))));
    f64 *sums = (f64 *)table;
    const f32 *terms = (const f32 *)values;
    int64_t i = 0, count = width / (int64_t)sizeof(f32);
    for (; i + LANES(f64) <= count; i += LANES(f64))
        store_f64(sums + i,
                  load_f64(sums + i) + __builtin_convertvector(*(const narrow *)(terms + i), vf64));
    for (; i < count; i++)
        sums[i] += terms[i];
}

static bool add_f32_to_f64(const tn_lookup_block *block) {
    return block->width == sizeof(f32) ? each_element(block, add_widened, sizeof(f32))
                                       : each_row(block, add_widened);
}

/* An index outside the range sets the top bit of one of its distances to the two ends. */
static bool in_range(const int64_t *index, int64_t count, int64_t low, int64_t high) {
    u64 first = (u64)low, last = (u64)high - 1, distances = 0;
    vu64 lanes = {0};
    int64_t i = 0;
    for (; i + LANES(u64) <= count; i += LANES(u64))
        lanes |= (load_u64(index + i) - first) | (last - load_u64(index + i));
    for (; i < count; i++)
        distances |= ((u64)index[i] - first) | (last - (u64)index[i]);
    for (int lane = 0; lane < LANES(u64); lane++)
        distances |= lanes[lane];
    return !(distances >> 63);
}

/* Bit i says whether lane i is not 0. */
INLINE u64 true_lanes(vu8 bytes) {
#if VECTOR_BYTES == 64
    return _mm512_test_epi8_mask((__m512i)bytes, (__m512i)bytes);
#elif VECTOR_BYTES == 32
    return (u32)_mm256_movemask_epi8((__m256i)(bytes != 0));
#elif defined(__x86_64__)
    return (u32)_mm_movemask_epi8((__m128i)(bytes != 0));
#else
    const vu8 weights = {1, 2, 4, 8, 16, 32, 64, 128, 1, 2, 4, 8, 16, 32, 64, 128};
    vu8 bits = (vu8)(bytes != 0) & weights;
    return vaddv_u8(vget_low_u8(bits)) | (u64)vaddv_u8(vget_high_u8(bits)) << 8;
#endif
}

/* Bit i says whether byte i is not 0, for the first 64 of the `left` that there are. */
INLINE u64 true_bits(const char *bytes, int64_t left) {
    u64 bits = 0;
    if (left >= 64)
        for (int i = 0; i < 64; i += VECTOR_BYTES)
            bits |= true_lanes(load_u8(bytes + i)) << i;
    else
        for (int i = 0; i < left; i += VECTOR_BYTES)
            bits |= true_lanes(load_some_u8(bytes + i, left - i)) << i;
    return bits;
}

static int64_t count_true(const char *bytes, int64_t begin, int64_t end) {
    int64_t count = 0;
    for (int64_t i = begin; i < end; i += 64)
        count += __builtin_popcountll(true_bits(bytes + i, end - i));
    return count;
}

#if VECTOR_BYTES == 64
/* Stores the lanes, of 4 or 8 bytes, that `bits` marks side by side. Returns how many bytes. */
INLINE int64_t store_marked(char *to, vbytes v, u64 bits, int64_t size) {
    int64_t bytes = __builtin_popcountll(bits) * size;
    __m512i lanes = (__m512i)v;
    lanes = size == 4 ? _mm512_mask_compress_epi32(lanes, (__mmask16)bits, lanes)
                      : _mm512_mask_compress_epi64(lanes, (__mmask8)bits, lanes);
    store_bytes(to, (vbytes)lanes, bytes);
    return bytes;
}
#endif

/* Writes the items that `bits` marks among the 64 from `first` on, or with no items their numbers.
 */
INLINE char *write_marked(char *to, u64 bits, const char *items, int64_t first, int64_t size,
                          bool whole) {
#if VECTOR_BYTES == 64
    int lanes = VECTOR_BYTES / (int)size;
    if (whole && (size == 4 || size == 8) && __builtin_popcountll(bits) >= 64 / lanes) {
        for (int i = 0; i < 64; i += lanes) {
            vbytes v = items ? (vbytes)load_u8(items + (first + i) * size)
                             : (vbytes)(numbers_i64() + (first + i));
            to += store_marked(to, v, bits >> i & ((1U << lanes) - 1), size);
        }
        return to;
    }
#endif
    (void)whole;
    for (; bits; bits &= bits - 1, to += size) {
        int64_t i = first + __builtin_ctzll(bits);
        if (items)
            memcpy(to, items + i * size, (size_t)size);
        else
            memcpy(to, &i, sizeof i);
    }
    return to;
}

INLINE void write_true(const char *bytes, int64_t begin, int64_t end, const char *items,
                       int64_t size, char *to, int64_t room) {
    for (int64_t i = begin; i < end; i += 64) {
        u64 bits = true_bits(bytes + i, end - i);
        if ((room -= __builtin_popcountll(bits)) < 0)
            return;
        to = write_marked(to, bits, items, i, size, end - i >= 64);
    }
}

static void find_true(const char *bytes, int64_t begin, int64_t end, int64_t *found, int64_t room) {
    write_true(bytes, begin, end, NULL, sizeof *found, (char *)found, room);
}

static __attribute__((nonnull)) void select_true(const char *bytes, int64_t count, char *items,
                                                 int64_t size, char *selected, int64_t room) {
    UNROLLED for (int known = 1; known <= 16; known *= 2) {
        if (size == known)
            write_true(bytes, 0, count, items, known, selected, room);
    }
}

INLINE void place_items(const char *bytes, int64_t count, char *items, int64_t size,
                        const char *from, int64_t room) {
    for (int64_t i = 0; i < count; i += 64) {
        u64 bits = true_bits(bytes + i, count - i);
        if ((room -= __builtin_popcountll(bits)) < 0)
            return;
        for (; bits; bits &= bits - 1, from += size)
            memcpy(items + (i + __builtin_ctzll(bits)) * size, from, (size_t)size);
    }
}

static void place_true(const char *bytes, int64_t count, char *items, int64_t size, char *packed,
                       int64_t room) {
    UNROLLED for (int known = 1; known <= 16; known *= 2) {
        if (size == known)
            place_items(bytes, count, items, known, packed, room);
    }
}

/* clang-format off */
const tn_lookup_kernels TN_SIMD(tn_lookup_kernels) = {
    .get = get,
    .set = set,
    .add = {[TN_BOOL] = max_u8,
            [TN_I8] = add_u8, [TN_I16] = add_u16, [TN_I32] = add_u32, [TN_I64] = add_u64,
            [TN_U8] = add_u8, [TN_U16] = add_u16, [TN_U32] = add_u32, [TN_U64] = add_u64,
            [TN_F32] = add_f32, [TN_F64] = add_f64, [TN_C64] = add_c64, [TN_C128] = add_c128},
    .max = {[TN_BOOL] = max_u8,
            [TN_I8] = max_i8, [TN_I16] = max_i16, [TN_I32] = max_i32, [TN_I64] = max_i64,
            [TN_U8] = max_u8, [TN_U16] = max_u16, [TN_U32] = max_u32, [TN_U64] = max_u64,
            [TN_F32] = max_f32, [TN_F64] = max_f64},
    .add_f32_to_f64 = add_f32_to_f64,
    .in_range = in_range,
    .count_true = count_true,
    .find_true = find_true,
    .select_true = select_true,
    .place_true = place_true,
};
/* clang-format on */
