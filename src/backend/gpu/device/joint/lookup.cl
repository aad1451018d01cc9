/* A stage that picks one entry of each row of a table, operand 0, by the indices in operand 1.
 * Operand 2 receives them, or has the values that are to be put there. */

LINKAGE void NAME(PARAMETERS, GLOBAL char *fault, u64 stamp, i32 check) {
    for (int row = thread & (BLOCK_THREADS - 1); row < HEIGHT; row += BLOCK_THREADS) {
        const i64 given = (i64)ELEMENTS(1)[row * INDEX_ROW];
        const i64 place = WRAPS && given < 0 ? given + WIDTH : given;
        const bool is_good = (u64)place < WIDTH;
        const int entry = row * TABLE_ROW + (is_good ? (int)place : 0) * TABLE_COLUMN;
        if (!is_good)
            report_fault(fault, stamp, check, given, WIDTH, AXIS, IS_UNSIGNED);
#if GATHERS
        ELEMENTS(2)[row * VALUE_ROW] = is_good ? ELEMENTS(0)[entry] : 0;
#else
        if (is_good)
            ELEMENTS(0)[entry] = ELEMENTS(2)[row * VALUE_ROW];
#endif
    }
}
