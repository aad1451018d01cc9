/* Reading indices, and moving the words that they choose. */
#include "fault.cl"
#include "generic.cl"

/* The place that an index stands for, or -1 after reporting it. */
INLINE i64 place_on(const indexed_axis *axis, i64 index, int dtype, GLOBAL char *fault) {
    i64 place = index < 0 ? index + axis->wrap : index;
    if ((u64)place < (u64)axis->size)
        return place;
    report_fault(fault, axis->stamp, (i32)axis->check, index, axis->size, (i32)axis->named,
                 !is_signed(dtype));
    return -1;
}

/* Up to 16 bytes that move as one. */
typedef struct ALIGNED(16) {
    u64 low, high;
} word;

INLINE word load_word(GLOBAL const char *at, int size) {
    if (size == 16)
        return *(GLOBAL const word *)at;
    word x = {load_bits(at, size), 0};
    return x;
}

INLINE void store_word(GLOBAL char *at, int size, word x) {
    if (size == 16)
        *(GLOBAL word *)at = x;
    else
        store_bits(at, size, x.low);
}

/* What an element becomes when it meets a value. If it neither adds nor keeps the larger, it sets.
 */
INLINE u64 combined(u64 old, u64 value, int dtype, bool adds, bool keeps_larger) {
    if (keeps_larger)
        return order_of(value, dtype) > order_of(old, dtype) ? value : old;
    if (!adds)
        return value;
    WITH_F64(if (dtype == DTYPE_f64) return bits_of_f64(f64_of_bits(old) + f64_of_bits(value));)
    if (dtype == DTYPE_f32)
        return bits_of_f32(f32_of_bits((u32)old) + f32_of_bits((u32)value));
    return dtype == DTYPE_bool ? old | value : old + value;
}
