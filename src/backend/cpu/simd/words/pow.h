/* pow for a floating-point T. A lane's exponent alone chooses its formula. */

INLINE V OP(pow_of_positive)(V x, V z) {
    return IF(x == 1, SPLAT(1), OP(power_of_size)(x, z));
}

INLINE V OP(general_pow)(V x, V z) {
    MASK whole = OP(trunc)(z) == z, odd = whole & (OP(trunc)(z * SPLAT(0.5)) * 2 != z);
    MASK one = (x == 1) | ((x == -1) & whole);
    V y = IF(one, SPLAT(1), OP(power_of_size)(OP(abs)(x), z));
    /* Clang 14 miscompiles a choice between `y` and copysign(y, x) for AVX-512. */
    y *= IF(odd & OP(signbit)(x), SPLAT(-1), SPLAT(1));
    return IF((x < 0) & OP(finite)(x) & ~whole, SPLAT(NAN), y);
}

/* The powers that programs mostly ask for, and those of their derivatives, cost far less as
 * products, roots and quotients. */
INLINE MASK OP(is_simple_exponent)(V z) {
    V size = OP(abs)(z);
    return (size == SPLAT(0.5)) | (z == 3) | (OP(round)(OP(at_most)(size, SPLAT(2))) == size);
}

INLINE V OP(pow)(V x, V z) {
    MASK simple = OP(is_simple_exponent)(z), root = OP(abs)(z) == SPLAT(0.5);
    V square = x * x;
    V y = IF(z == 2, square, IF(z == 3, square * x, IF(z == 0, SPLAT(1), x)));
    if (ANY_LANE(root))
        y = IF(root, OP(sqrt)(IF(x == SPLAT(-INFINITY), -x, x + 0)), y);
    if (ANY_LANE(simple & (z < 0))) {
        y = IF(z < 0, 1 / y, y);
        if (ANY_LANE(z == -2))
            y = IF(z == -2, y / x, y);
    }
    return ANY_LANE(~simple) ? IF(simple, y, OP(general_pow)(x, z)) : y;
}
