/* The order of 8-bit and 16-bit keys, by counting: a pass for each byte, from the lowest. */
#include "backend/cpu/sorting.h"

enum { DIGITS = 256 };

/* Turns each digit's count into its first place, starting from the digit `lowest`. */
static void count_to_places(int64_t *counts, int lowest) {
    int64_t place = 0;
    for (int i = 0; i < DIGITS; i++) {
        int64_t count = counts[i ^ lowest];
        counts[i ^ lowest] = place;
        place += count;
    }
}

void tn_radix_order(int64_t *indices, const int64_t *keys, int64_t count, int bytes, bool is_signed,
                    int64_t *spare) {
    int64_t low[DIGITS] = {0}, high[DIGITS] = {0};
    int lowest = is_signed ? DIGITS / 2 : 0;
    for (int64_t i = 0; i < count; i++)
        low[(uint8_t)keys[i]]++;
    count_to_places(low, bytes == 1 ? lowest : 0);
    if (bytes == 1) {
        for (int64_t i = 0; i < count; i++)
            indices[low[(uint8_t)keys[i]]++] = i;
        return;
    }
    for (int64_t i = 0; i < count; i++) {
        uint8_t digit = (uint8_t)(keys[i] >> 8);
        high[digit]++;
        spare[low[(uint8_t)keys[i]]++] = i << 8 | digit;
    }
    count_to_places(high, lowest);
    for (int64_t i = 0; i < count; i++)
        indices[high[(uint8_t)spare[i]]++] = spare[i] >> 8;
}
