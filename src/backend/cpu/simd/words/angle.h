/* atan and atan2, for a floating-point T. */

/* The angle of the point (across, up), which are not negative, or of its mirror image where
 * `behind`. It is a whole number of eighths of a turn, and a rest of at most half of one. */
INLINE V OP(angle)(V up, V across, MASK behind) {
    MASK steep = up > across;
    V low = IF(steep, across, up), high = IF(steep, up, across);
    MASK diagonal = (low * SPLAT(1 + M_SQRT2) >= high) & (low > 0);
    V tangent = IF(diagonal, low - high, low) / IF(diagonal, low + high, high);
    tangent = IF(low == high, SPLAT(0), IF(steep ^ behind, -tangent, tangent));
    V eighths = IF(diagonal, SPLAT(1), IF(steep, SPLAT(2), SPLAT(0)));
    eighths = IF(behind, 4 - eighths, eighths);
    V square = tangent * tangent;
    V rest = FMA(SPLIT_POLYNOMIAL(square, OP(atan_terms)) * square, tangent, tangent);
    V lost = SPLAT((M_PI_4 - (T)M_PI_4) + 0x1.1a62633145c07p-55); /* in rounding pi / 4 */
    return FMA(eighths, SPLAT(M_PI_4), FMA(eighths, lost, rest));
}

INLINE V OP(atan)(V x) {
    return OP(copysign)(OP(angle)(OP(abs)(x), SPLAT(1), (MASK){0}), x);
}

/* The operands are first moved away from the subnormals and from overflow. */
INLINE V OP(atan2)(V x, V z) {
    V scale = OP(rescaling)(OP(larger_size)(x, z), 1 / EPSILON);
    return OP(copysign)(OP(angle)(OP(abs)(x) * scale, OP(abs)(z) * scale, OP(signbit)(z)), x);
}
