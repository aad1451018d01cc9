#include "io/encoding.h"

#include <math.h>
#include <string.h>

struct tn_float8 {
    const char *name;
    int fraction_bits; /* with none there is no sign and no zero either */
    int bias;
    enum { LIKE_IEEE, LAST_IS_NAN, MINUS_ZERO_IS_NAN } specials;
};

const tn_float8 *tn_float8_named(const char *name) {
    static const tn_float8 types[] = {{"F8_E5M2", 2, 15, LIKE_IEEE},
                                      {"F8_E4M3", 3, 7, LAST_IS_NAN},
                                      {"F8_E5M2FNUZ", 2, 16, MINUS_ZERO_IS_NAN},
                                      {"F8_E4M3FNUZ", 3, 8, MINUS_ZERO_IS_NAN},
                                      {"F8_E8M0", 0, 127, LAST_IS_NAN}};
    for (size_t i = 0; i < sizeof types / sizeof *types; i++)
        if (strcmp(name, types[i].name) == 0)
            return &types[i];
    return NULL;
}

static float float8_value(const tn_float8 *type, int byte) {
    if (!type->fraction_bits)
        return byte == 0xff ? NAN : ldexpf(1, byte - type->bias);
    int one = 1 << type->fraction_bits, magnitude = byte & 0x7f;
    int exponent = magnitude / one, fraction = magnitude % one;
    float sign = byte & 0x80 ? -1.0F : 1.0F;
    if (type->specials == LIKE_IEEE && exponent == 0x7f / one)
        return fraction ? NAN : sign * INFINITY;
    if (type->specials == MINUS_ZERO_IS_NAN ? byte == 0x80 : magnitude == 0x7f)
        return NAN;
    int significand = exponent ? one + fraction : 2 * fraction;
    return sign * ldexpf((float)significand, exponent - type->bias - type->fraction_bits);
}

void tn_widen_float8(const tn_float8 *type, void *data, int64_t count) {
    uint16_t table[256];
    for (int byte = 0; byte < 256; byte++) {
        float value = float8_value(type, byte);
        uint32_t bits;
        memcpy(&bits, &value, sizeof bits);
        table[byte] = (uint16_t)(bits >> 16);
    }
    for (int64_t i = count - 1; i >= 0; i--)
        ((uint16_t *)data)[i] = table[((const uint8_t *)data)[i]];
}

/* A word is swapped whole, and its parts are then put back in their order. */
static uint64_t swap_parts(uint64_t word, int64_t size) {
    if (size == 2)
        return (word & 0x00ff00ff00ff00ffU) << 8 | (word >> 8 & 0x00ff00ff00ff00ffU);
    word = __builtin_bswap64(word);
    return size == 4 ? word << 32 | word >> 32 : word;
}

/* Each byte becomes 1 if any of its bits is set. */
static uint64_t truths(uint64_t word, int64_t size) {
    (void)size;
    const uint64_t low = 0x7f7f7f7f7f7f7f7fU;
    return ((((word & low) + low) | word) & ~low) >> 7;
}

static inline void map_words(char *data, int64_t bytes, uint64_t change(uint64_t, int64_t),
                             int64_t size) {
    uint64_t word = 0;
    for (; bytes >= 8; data += 8, bytes -= 8) {
        memcpy(&word, data, 8);
        word = change(word, size);
        memcpy(data, &word, 8);
    }
    if (bytes) {
        memcpy(&word, data, (size_t)bytes);
        word = change(word, size);
        memcpy(data, &word, (size_t)bytes);
    }
}

void tn_swap_bytes(void *data, int64_t count, tn_dtype dtype) {
    if (tn_itemsize(dtype) > 1)
        map_words(data, count * tn_itemsize(dtype), swap_parts, tn_itemsize(tn_real_dtype(dtype)));
}

void tn_settle_bools(void *data, int64_t count) {
    map_words(data, count, truths, 1);
}
