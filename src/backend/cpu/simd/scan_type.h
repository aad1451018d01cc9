/* The scan kernels for one element type. The includer defines T; WIDE, the type that it accumulates
 * in; WIDEN and NARROW, between the two; TIMES, the product of two WIDE; and for a real T,
 * load_wide_T and store_narrow_T. `kind` is a constant wherever these are inlined. */
#define F(name) TN_PASTE(name, T)
#define AT(operand, line, i) \
    ((T *)(operand).data + (line) * (operand).across + (i) * (operand).along)
#define NEXT(last, x, z)                     \
    (kind == TN_SCAN_SUM    ? (last) + (x)   \
     : kind == TN_SCAN_PROD ? TIMES(x, last) \
                            : (x) + TIMES(z, last))

/* Scans `count` lines from `line` on in step, so that none waits for its own last result. */
INLINE void F(scan_together)(tn_scan_kind kind, const tn_scan_block *b, int64_t line, int count) {
    WIDE last[TOGETHER], *carry = (WIDE *)b->carry + line;
    UNROLLED for (int k = 0; k < count; k++) {
        last[k] = b->resume ? carry[k] : WIDEN(*AT(b->y, line + k, 0) = *AT(b->x, line + k, 0));
    }
    for (int64_t i = !b->resume; i < b->length; i++) {
        WIDE x[TOGETHER];
        UNROLLED for (int k = 0; k < count; k++) {
            x[k] = WIDEN(*AT(b->x, line + k, i));
        }
        UNROLLED for (int k = 0; k < count; k++) {
            last[k] = NEXT(last[k], x[k], WIDEN(*AT(b->z, line + k, i)));
            *AT(b->y, line + k, i) = NARROW(last[k]);
        }
    }
    UNROLLED for (int k = 0; k < count; k++) {
        carry[k] = last[k];
    }
}

INLINE void F(scan_any)(tn_scan_kind kind, tn_scan_block b) {
    int64_t line = 0;
    for (; line + TOGETHER <= b.lines; line += TOGETHER)
        F(scan_together)(kind, &b, line, TOGETHER);
    if (b.lines - line == 3)
        F(scan_together)(kind, &b, line, 3);
    else if (b.lines - line == 2)
        F(scan_together)(kind, &b, line, 2);
    else if (b.lines - line == 1)
        F(scan_together)(kind, &b, line, 1);
}

KERNELS(any, T)

#ifndef COMPLEX
/* Takes `count` lines from `line` on through their elements from `i` to before `end`. */
INLINE void F(scan_strip)(tn_scan_kind kind, const tn_scan_block *b, int64_t line, int64_t count,
                          int64_t i, int64_t end) {
    WIDE *carry = (WIDE *)b->carry + line;
    bool starts = i == 0 && !b->resume;
    VECTOR_OF(WIDE)
    last = starts ? F(load_wide)((T *)b->x.data + line, count) : TN_PASTE(load, WIDE)(carry);
    if (starts)
        F(store_narrow)((T *)b->y.data + line, last, count);
    for (i += starts; i < end; i++) {
        VECTOR_OF(WIDE) x = F(load_wide)((T *)b->x.data + i * b->x.along + line, count);
        last = NEXT(last, x, F(load_wide)((T *)b->z.data + i * b->z.along + line, count));
        F(store_narrow)((T *)b->y.data + i * b->y.along + line, last, count);
    }
    TN_PASTE(store, WIDE)(carry, last);
}

INLINE void F(scan_columns)(tn_scan_kind kind, tn_scan_block b) {
    int64_t tail = b.lines % LANES(WIDE), whole = b.lines - tail;
    for (int64_t i = 0; i < b.length; i += BAND) {
        int64_t end = tn_least(i + BAND, b.length);
        for (int64_t line = 0; line < whole; line += LANES(WIDE))
            F(scan_strip)(kind, &b, line, LANES(WIDE), i, end);
        if (tail)
            F(scan_strip)(kind, &b, whole, tail, i, end);
    }
}

KERNELS(columns, T)
#endif

#undef F
#undef AT
#undef NEXT
#undef T
#undef WIDE
