/* The product of rows rounded to 8 bits and quantized weights. BYTE_DOTS says whether to use VNNI
 * or SDOT, and KERNELS names the table.
 *
 * Each lane has a row of weights. A step multiplies a word of their codes by one word of the codes
 * of x, and sums exactly, in integers. After each slice that sum is scaled and added in f32. One
 * row of x meets the weights as they are unpacked; for tiles of rows they are unpacked once, into a
 * panel. The arithmetic is the same, so a row's result does not depend on the other rows. */
#ifndef TN_BACKEND_CPU_SIMD_QUANTIZED_TEMPLATE_H
#define TN_BACKEND_CPU_SIMD_QUANTIZED_TEMPLATE_H

#include "backend/cpu/quantized_linear.h"
#include "backend/cpu/simd/vector.h"

/* With a check on every access, a copy of everything for each format takes long to compile. */
#if SANITIZED
#undef INLINE
#define INLINE static __attribute__((noinline, unused))
#endif

#include "backend/cpu/simd/quantized_lanes.h"
#include "backend/cpu/simd/slice.h"

enum { W = LANES(f32), TILE_VECTORS = 2, PANEL_SLICES = 24, CACHE_LINE = 64 };

/* How a step sums its products. */
typedef enum {
    FOURS,       /* of bytes, into 32 bits */
    SHORT_PAIRS, /* of bytes, into 16 bits, which hold a slice's worth of 4-bit codes */
    WIDE_PAIRS   /* of codes that were widened to 16 bits, into 32 */
} summing;

#if defined(__x86_64__) && !BYTE_DOTS
enum { MOST_STEPS = 2 * SLICE_WORDS };
typedef long long operand __attribute__((vector_size(VECTOR_BYTES)));

INLINE summing summing_of(tn_quant format) {
    return VECTOR_BYTES > 16 && traits_of(format).bits == 4 ? SHORT_PAIRS : WIDE_PAIRS;
}

INLINE vi32 step(tn_quant format, vi32 sums, vu32 weights, vi32 x) {
    if (summing_of(format) == WIDE_PAIRS)
        sums += (vi32)X86(madd_epi16)((operand)weights, (operand)x);
#if VECTOR_BYTES > 16
    else
        sums = (vi32)((vi16)sums + (vi16)X86(maddubs_epi16)((operand)weights, (operand)x));
#endif
    __asm__("" : "+v"(sums)); /* or the compiler regroups the sums, and runs out of registers */
    return sums;
}

INLINE vi32 add_pairs(vi32 sums) {
    return (vi32)X86(madd_epi16)((operand)sums, (operand)splat_i16(1));
}
#else
enum { MOST_STEPS = SLICE_WORDS };

INLINE summing summing_of(tn_quant format) {
    (void)format;
    return FOURS;
}

INLINE vi32 step(tn_quant format, vi32 sums, vu32 weights, vi32 x) {
    (void)format;
#if VECTOR_BYTES == 64
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(weights), "v"(x));
#elif VECTOR_BYTES == 32
    __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(weights), "x"(x));
#elif BYTE_DOTS
    __asm__(".arch armv8.2-a+dotprod\nsdot %0.4s, %1.16b, %2.16b"
            : "+w"(sums)
            : "w"(weights), "w"(x));
#else
    int8x16_t a = (int8x16_t)weights, b = (int8x16_t)x;
    sums = vpadalq_s16(sums,
                       vpaddq_s16(vmull_s8(vget_low_s8(a), vget_low_s8(b)), vmull_high_s8(a, b)));
#endif
    return sums;
}

INLINE vi32 add_pairs(vi32 sums) {
    return sums;
}
#endif

/* VNNI takes only unsigned weights, so signed codes are raised by this. */
INLINE int lift_of(tn_quant format) {
#ifdef __x86_64__
    return BYTE_DOTS && traits_of(format).bits == 8 ? 128 : 0;
#else
    (void)format;
    return 0;
#endif
}

INLINE int steps_of(tn_quant format) {
    return summing_of(format) == WIDE_PAIRS ? 2 * SLICE_WORDS : SLICE_WORDS;
}

/* The runs of a slice that have a scale each. */
INLINE int runs_of(tn_quant format) {
    return traits_of(format).scaling == TWO_SCALES ? 2 : 1;
}

/* Rounding x */

typedef struct {
    i32 words[MOST_STEPS];
    i32 starts[2]; /* of each run's sum, so that the weights' zero counts for nothing */
    f32 scale, sum;
} x_slice;

/* Wide codes have the even two of each four first, as the weights' do. */
INLINE void store_wide_codes(void *to, vi32 codes) {
    typedef i16 narrow __attribute__((vector_size(VECTOR_BYTES / 2)));
    vi32 lanes = numbers_i32(), order = (lanes & ~3) | (lanes >> 1 & 1) | (lanes << 1 & 2);
    narrow wide = __builtin_convertvector(shuffle_i32(codes, codes, order), narrow);
    memcpy(to, &wide, sizeof wide);
}

INLINE void round_slice(tn_quant format, const f32 *x, x_slice *to) {
    const vf32 rounder = splat_f32(0x1.8p23F); /* adding it leaves an integer in the low bits */
    f32 largest = largest_magnitude(x), bounded = largest < 0x1p-119F ? 0x1p-119F : largest;
    f32 gain = 127 / bounded;
    to->scale = bounded * (1.0F / 127) + (largest - largest);
    vi32 sums[2] = {splat_i32(0), splat_i32(0)};
    int runs = runs_of(format);
    UNROLLED for (int i = 0; i < TN_SLICE_VALUES; i += W) {
        vi32 codes = (vi32)((vu32)(load_f32(x + i) * gain + rounder) << 24) >> 24;
        sums[i * runs / TN_SLICE_VALUES] += codes;
        if (summing_of(format) == WIDE_PAIRS)
            store_wide_codes((char *)to->words + 2 * i, codes);
        else
            store_codes((char *)to->words + i, codes);
    }
    UNROLLED for (int run = 0; run < runs; run++) {
        i32 sum = fold_lanes(sums[run], false);
        to->starts[run] = -(traits_of(format).zero + lift_of(format)) * sum;
        if (traits_of(format).scaling == OFFSET)
            to->sum = to->scale * (f32)sum;
    }
}

/* Multiplying */

typedef struct {
    vu32 words[MOST_STEPS];
    vf32 factors[2];
} weight_slice;

_Static_assert(sizeof(weight_slice[PANEL_SLICES][TILE_VECTORS]) <= TN_PANEL_BYTES,
               "a panel fits its space");

INLINE void prepare_slice(weight_slice *to, tn_quant format, lane_blocks blocks, int g) {
    lane_slice s;
    unpack_slice(&s, format, blocks, g);
    UNROLLED for (int i = 0; i < SLICE_WORDS; i++) {
        if (summing_of(format) == WIDE_PAIRS) {
            to->words[2 * i] = (vu32)((vi16)((vu16)s.codes[i] << 8) >> 8);
            to->words[2 * i + 1] = (vu32)((vi16)s.codes[i] >> 8);
        } else {
            to->words[i] = s.codes[i] ^ (u32)lift_of(format) * 0x01010101U;
        }
    }
    to->factors[0] = s.factors[0];
    if (traits_of(format).scaling != ONE_SCALE)
        to->factors[1] = s.factors[1];
}

/* Adds the products of one run of a slice to totals[row * vectors + vector]. */
INLINE void add_run(vf32 *totals, tn_quant format, const x_slice *x, int rows,
                    const weight_slice *w, int vectors, int run) {
    int count = rows * vectors, steps = steps_of(format) / runs_of(format);
    bool is_short = summing_of(format) == SHORT_PAIRS;
    bool has_zero = traits_of(format).zero + lift_of(format) != 0;
    vi32 sums[TN_TILE_ROWS * TILE_VECTORS];
    UNROLLED for (int i = 0; i < count; i++) {
        sums[i] = splat_i32(has_zero && !is_short ? x[i / vectors].starts[run] : 0);
    }
    UNROLLED for (int s = 0; s < steps; s++) {
        UNROLLED for (int i = 0; i < count; i++) {
            sums[i] = step(format, sums[i], w[i % vectors].words[run * steps + s],
                           splat_i32(x[i / vectors].words[run * steps + s]));
        }
    }
    UNROLLED for (int i = 0; i < count; i++) {
        const x_slice *row = &x[i / vectors];
        const vf32 *factors = w[i % vectors].factors;
        vi32 sum = is_short ? add_pairs(sums[i]) + (has_zero ? row->starts[run] : 0) : sums[i];
        totals[i] =
            fma_f32(__builtin_convertvector(sum, vf32), factors[run] * row->scale, totals[i]);
        if (traits_of(format).scaling == OFFSET)
            totals[i] = fma_f32(factors[1], splat_f32(row->sum), totals[i]);
    }
}

INLINE void add_slice(vf32 *totals, tn_quant format, const x_slice *x, int rows,
                      const weight_slice *w, int vectors) {
    add_run(totals, format, x, rows, w, vectors, 0);
    if (runs_of(format) == 2)
        add_run(totals, format, x, rows, w, vectors, 1);
}

/* Weights are read across many rows at once, which the hardware would not see coming. The address
 * need not exist. */
INLINE void fetch(uintptr_t address) {
    __builtin_prefetch((const void *)address, 0, 2);
}

INLINE vf32 bias_of(const tn_panel_product *p, int vector) {
    return p->bias ? load_f32(p->bias + vector * W) : splat_f32(0);
}

INLINE void multiply_row(const tn_panel_product *p, tn_quant format, int block_bytes, int64_t row,
                         int vector) {
    int slices = traits_of(format).slices;
    lane_blocks blocks = {p->weights + vector * W * p->row_bytes, p->row_bytes};
    uintptr_t ahead = (uintptr_t)blocks.first + (uintptr_t)(W * p->row_bytes) + 4096;
    const x_slice *x = (const x_slice *)p->x + row * p->slices, *end = x + p->slices;
    vf32 total = bias_of(p, vector);
    for (; x < end; blocks.first += block_bytes)
        UNROLLED for (int g = 0; g < slices; g++) {
            int share = W * block_bytes / slices;
            UNROLLED for (int i = 0; i < share; i += CACHE_LINE) {
                fetch(ahead + (uintptr_t)i);
            }
            ahead += (uintptr_t)share;
            weight_slice w;
            prepare_slice(&w, format, blocks, g);
            add_slice(&total, format, x++, 1, &w, 1);
        }
    store_f32(p->y + row * p->y_step + vector * W, total);
}

/* The slices of the weights from `first`. */
typedef struct {
    weight_slice (*slices)[TILE_VECTORS];
    int64_t first, count;
    uintptr_t ahead; /* the next weights, of which each slice of each tile fetches `share` bytes */
    int64_t share;
} panel;

INLINE void fill_panel(const tn_panel_product *p, tn_quant format, int block_bytes,
                       const panel *to) {
    int slices = traits_of(format).slices;
    for (int vector = 0; vector < TILE_VECTORS; vector++) {
        lane_blocks blocks = {p->weights + vector * W * p->row_bytes +
                                  to->first / slices * block_bytes,
                              p->row_bytes};
        for (int64_t i = 0; i < to->count; i += slices, blocks.first += block_bytes)
            for (int g = 0; g < slices; g++)
                prepare_slice(&to->slices[i + g][vector], format, blocks, g);
    }
}

INLINE void multiply_tile(const tn_panel_product *p, tn_quant format, panel *from, int64_t row) {
    enum { COUNT = TN_TILE_ROWS * TILE_VECTORS };
    const x_slice *x = (const x_slice *)p->x + row * p->slices + from->first * TN_TILE_ROWS;
    f32 *y = p->y + row * p->y_step;
    int64_t rows = p->rows - row;
    vf32 totals[COUNT];
    UNROLLED for (int i = 0; i < COUNT; i++) {
        int64_t at = i / TILE_VECTORS * p->y_step + i % TILE_VECTORS * W;
        totals[i] = from->first && i / TILE_VECTORS < rows ? load_f32(y + at)
                                                           : bias_of(p, i % TILE_VECTORS);
        fetch((uintptr_t)y + (uintptr_t)(at + TN_TILE_ROWS * p->y_step) * sizeof *y);
    }
    for (int64_t i = 0; i < from->count; i++, x += TN_TILE_ROWS) {
        for (int64_t done = 0; done < from->share; done += CACHE_LINE)
            fetch(from->ahead + (uintptr_t)done);
        from->ahead += (uintptr_t)from->share;
        add_slice(totals, format, x, TN_TILE_ROWS, from->slices[i], TILE_VECTORS);
    }
    UNROLLED for (int i = 0; i < COUNT; i++) {
        if (i / TILE_VECTORS < rows)
            store_f32(y + i / TILE_VECTORS * p->y_step + i % TILE_VECTORS * W, totals[i]);
    }
}

INLINE void multiply(const tn_panel_product *p, tn_quant format, int block_bytes, void *space) {
    if (!p->tiled) {
        for (int64_t i = 0; i < p->rows * TILE_VECTORS; i++)
            multiply_row(p, format, block_bytes, i % p->rows, (int)(i / p->rows));
        return;
    }
    int64_t bytes = TILE_VECTORS * W * p->row_bytes, tiles = (p->rows - 1) / TN_TILE_ROWS + 1;
    panel part = {space, .ahead = (uintptr_t)(p->weights + bytes),
                  .share = bytes / (tiles * p->slices) + 1};
    for (; part.first < p->slices; part.first += PANEL_SLICES) {
        part.count = tn_least(p->slices - part.first, PANEL_SLICES);
        fill_panel(p, format, block_bytes, &part);
        for (int64_t row = 0; row < p->rows; row += TN_TILE_ROWS)
            multiply_tile(p, format, &part, row);
    }
}

#define FORMAT(ID, name, values)                                                             \
    static void round_##name(const f32 *x, int64_t slices, char *rounded, int64_t spacing) { \
        for (int64_t i = 0; i < slices; i++)                                                 \
            round_slice(TN_##ID, x + i * TN_SLICE_VALUES, (x_slice *)rounded + i * spacing); \
    }                                                                                        \
    static void multiply_##name(const tn_panel_product *product, void *space) {              \
        const tn_panel_product own = *product;                                               \
        multiply(&own, TN_##ID, sizeof(tn_block_##name), space);                             \
    }
TN_QUANTS(FORMAT)

#define ENTRY(ID, name, values) [TN_##ID] = {round_##name, multiply_##name},
const tn_quantized_kernels TN_SIMD(KERNELS) = {
    TILE_VECTORS * W, sizeof(x_slice), {TN_QUANTS(ENTRY)}};

#endif
