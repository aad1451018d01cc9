/* What each kind of reduction keeps as it goes, for terms of type T. Each defines:
 *
 *     total                       the type
 *     no_total()                  that of no terms
 *     combined(a, b)              that of two runs of terms
 *     with_term(a, x, place)      that of a run and one term more
 *     RESULT, result_of(a, v)     the dtype and the value of the result */

#define WORD(name) PASTE(name##_, T)

#if KIND == SQUARES
/* Welford's method, and Chan's to join two runs. */
typedef struct {
    T count, mean, squares;
} total;

INLINE total no_total(void) {
    total a = {0, 0, 0};
    return a;
}

INLINE total combined(total a, total b) {
    T count = a.count + b.count, gap = b.mean - a.mean, share = b.count / count;
    total both = {count, fma(gap, share, a.mean),
                  a.squares + b.squares + gap * share * gap * a.count};
    return a.count == 0 ? b : b.count == 0 ? a : both;
}

INLINE total with_term(total a, T x, uindex place) {
    T gap = x - a.mean;
    a.count += 1;
    a.mean = a.count == 1 ? x : fma(gap, WORD(rough_reciprocal)(a.count), a.mean);
    a.squares = fma(gap, x - a.mean, a.squares);
    return a;
}

#define RESULT T
#define result_of(a, v) ((a).squares * (v).factor / (v).below)

#elif KIND == ARG_MAX || KIND == ARG_MIN
typedef struct {
    VALUE(T) value;
    uindex place;
} total;

#define NOWHERE (~(uindex)0)
#define BEATS(x, z) ((KIND == ARG_MAX ? (z) < (x) : (x) < (z)) || ((x) != (x) && (z) == (z)))

INLINE total no_total(void) {
    total a = {0, NOWHERE};
    return a;
}

INLINE total combined(total a, total b) {
    total first = a.place < b.place ? a : b, second = a.place < b.place ? b : a;
    return second.place != NOWHERE && BEATS(second.value, first.value) ? second : first;
}

/* A thread meets its terms in order. */
INLINE total with_term(total a, VALUE(T) x, uindex place) {
    total b = {x, place};
    return a.place == NOWHERE || BEATS(x, a.value) ? b : a;
}

#define RESULT i64
#define result_of(a, v) ((i64)(a).place)

#elif KIND == NORM_GRADIENTS
/* A term is a pair too: see reduce.cl. */
typedef struct {
    T weight, bias;
} total;

INLINE total no_total(void) {
    total a = {0, 0};
    return a;
}

INLINE total combined(total a, total b) {
    total both = {a.weight + b.weight, a.bias + b.bias};
    return both;
}

#define with_term(a, x, place) combined(a, x)
#define RESULT T
#define result_of(a, v) (a).weight

#else
typedef VALUE(T) total;

#if KIND == SUM
#define no_total() CAST(T, u8, 0)
#define combined WORD(add)
#elif KIND == PRODUCT
#define no_total() CAST(T, u8, 1)
#define combined WORD(multiply)
#elif KIND == MAXIMUM
#define no_total() (IS_BOOL ? (total)0 : CAST(T, f32, -INFINITY))
#define combined WORD(maximum)
#else
#define no_total() CAST(T, f32, INFINITY)
#define combined WORD(minimum)
#endif

#define with_term(a, x, place) combined(a, x)
#define RESULT T

#if KIND == SUM && IS_COMPLEX
#define result_of(a, v) WORD(make)((a).re * (v).factor / (v).below, (a).im * (v).factor / (v).below)
#elif KIND == SUM
#define result_of(a, v) (total)(WORD(multiply)(a, (v).factor) / (v).below)
#else
#define result_of(a, v) (a)
#endif
#endif
