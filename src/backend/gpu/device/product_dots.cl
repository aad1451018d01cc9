/* A contraction as one dot product for each element of nest 1, made by a team of threads. */
#include "number.cl"

#include "group.cl"
#include "product.cl"

GROUP_REDUCE(team_sum, number, plus)

/* One member's terms of a dot product. */
INLINE number partial_dot(const product_job *job, GLOBAL const char *a, GLOBAL const char *b,
                          const sindex *place, sindex first, sindex end) {
    sindex depth[OPERANDS];
    number sum = ZERO;
    OVERLAPPED for (sindex k = first; k < end; k += 1 << TEAM_BITS) {
        WALK(0, k, depth);
        number x = element_of_a(job, a, place, depth);
        sum = HAS_B ? times_plus(x, element_of_b(job, b, place, depth), sum) : plus(sum, x);
    }
    return sum;
}

GENERIC_KERNEL product_dots(PRODUCT_PARAMETERS) {
    AWAIT_EARLIER_KERNELS();
    const product_job *job = &given;
    SHARED number scratch[SCRATCH_FOR(GROUP_SIZE)];
    int team = 1 << TEAM_BITS, member = THREAD & (team - 1);
    i64 element = GRID_THREAD >> TEAM_BITS, start = GROUP_Y * job->share;
    sindex end = element < job->count ? (sindex)LESSER(start + job->share, job->depth) : 0;
    sindex place[OPERANDS];
    WALK(1, LESSER(element, job->count - 1), place);
    number sum = partial_dot(job, ADDRESS(a), ADDRESS(b), place, (sindex)start + member, end);
    sum = team_sum(sum, team, SHARING(number, scratch));
    if (member == 0 && element < job->count)
        finish(job, ADDRESS(c) + GROUP_Y * job->share_step + place[PRODUCT],
               ADDRESS(bias) + place[BIAS], sum);
}
