/* Reading the factors of a contraction, and writing its result: see product.h. Nest 0 is the depth.
 * A place holds each operand's offset, summed over the nests that have been walked. */
#define PRODUCT_PARAMETERS BUFFER(a), BUFFER(b), BUFFER(c), BUFFER(bias), VALUES(product_job, given)

INLINE number conjugated_if(bool conjugates, number x) {
    return conjugates ? CONJUGATE(NUMBER, x) : x;
}

INLINE number element_of_a(const product_job *job, GLOBAL const char *a, const sindex *place,
                           const sindex *depth) {
    bool inside = true;
    EACH(i, 3) {
        i64 coordinate = job->origins[i] + place[COORDINATES + i] + depth[COORDINATES + i];
        inside &= i >= BOUNDED_AXES || (u64)coordinate < (u64)job->limits[i];
    }
    a += job->origin_offset;
    if (!inside)
        return ZERO;
    return conjugated_if(CONJUGATES >> FACTOR_A & 1,
                         load_number(a + place[FACTOR_A] + depth[FACTOR_A], FACTOR_DTYPE));
}

INLINE number element_of_b(const product_job *job, GLOBAL const char *b, const sindex *place,
                           const sindex *depth) {
    return conjugated_if(CONJUGATES >> FACTOR_B & 1,
                         load_number(b + place[FACTOR_B] + depth[FACTOR_B], FACTOR_DTYPE));
}

INLINE void finish(const product_job *job, GLOBAL char *c, GLOBAL const char *bias, number sum) {
    if (HAS_BIAS)
        sum = plus(sum, conjugated_if(CONJUGATES >> BIAS & 1, load_number(bias, RESULT_DTYPE)));
    store_number(c, RESULT_DTYPE, conjugated_if(CONJUGATES >> PRODUCT & 1, sum));
}
