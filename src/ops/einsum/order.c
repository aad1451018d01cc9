/* Chooses the order in which an einsum contracts its operands. */
#include "ops/einsum/plan.h"

#include <math.h>

/* Trying every order takes 3^n steps. */
enum { MOST_FOR_OPTIMAL = 10 };

/* What is left to contract. A term has distinct labels, each of which is needed elsewhere. */
typedef struct {
    tn_einsum_plan *plan;
    tn_term *terms;
    int *holders; /* the terms that have each label, and the result */
    int steps;
} network;

static void remove_axis(tn_term *term, int axis) {
    term->labels[axis] = term->labels[--term->rank];
}

static void start(network *net) {
    tn_einsum_plan *plan = net->plan;
    for (int label = 0; label < plan->label_count; label++)
        plan->ends[label] = -1;
    for (int axis = 0; axis < plan->result.rank; axis++) {
        net->holders[plan->result.labels[axis]]++;
        plan->ends[plan->result.labels[axis]] = plan->count + plan->result.rank - 1 - axis;
    }
    for (int i = 0; i < plan->count; i++)
        for (int axis = 0; axis < plan->operands[i].rank; axis++) {
            tn_term *term = &net->terms[i];
            int label = plan->operands[i].labels[axis];
            if (label != TN_NO_LABEL && tn_find_label(term, label) < 0)
                net->holders[term->labels[term->rank++] = label]++;
        }
    for (tn_term *term = net->terms; term < net->terms + plan->count; term++)
        for (int axis = term->rank - 1; axis >= 0; axis--)
            if (net->holders[term->labels[axis]] == 1)
                remove_axis(term, axis);
}

/* Makes the next step, where `first` is the lower. */
static tn_status join(network *net, int first, int second) {
    tn_term *a = &net->terms[first], *b = &net->terms[second];
    for (int axis = b->rank - 1; axis >= 0; axis--) {
        int label = b->labels[axis], twin = tn_find_label(a, label);
        if (twin < 0)
            continue;
        remove_axis(b, axis);
        if (--net->holders[label] == 1) {
            remove_axis(a, twin);
            net->plan->ends[label] = net->steps;
        }
    }
    /* A product may need two more axes. */
    if (a->rank + b->rank > TN_MAX_RANK - 2)
        return tn_fail(TN_ERROR_OVERFLOW, "einsum", "a partial result would have %d axes",
                       a->rank + b->rank);
    while (b->rank)
        a->labels[a->rank++] = b->labels[--b->rank];
    net->plan->pairs[net->steps][0] = first;
    net->plan->pairs[net->steps++][1] = second;
    return TN_OK;
}

static double size_of(const network *net, int label) {
    return net->plan->sizes[label] ? (double)net->plan->sizes[label] : 1;
}

/* The best way to contract a set of operands, which is a mask. */
typedef struct {
    double multiplications;
    unsigned last; /* the part, without the lowest operand, that joins in the last step */
} subset;

/* `masks` has the holders of each label, where the result is one more operand. */
static double step_cost(const network *net, const unsigned *masks, unsigned a, unsigned b) {
    double cost = 1;
    for (int label = 0; label < net->plan->label_count; label++) {
        unsigned mask = masks[label];
        if ((mask & a && mask & ~a) || (mask & b && mask & ~b))
            cost *= size_of(net, label);
    }
    return cost;
}

static tn_status join_subset(network *net, const subset *best, unsigned set) {
    unsigned last = best[set].last;
    if (!last)
        return TN_OK;
    TN_TRY(join_subset(net, best, set ^ last));
    TN_TRY(join_subset(net, best, last));
    return join(net, __builtin_ctz(set), __builtin_ctz(last));
}

/* Of equal orders, this leans to the one from left to right. */
static tn_status order_optimally(network *net) {
    const tn_einsum_plan *plan = net->plan;
    unsigned all = (1U << plan->count) - 1;
    unsigned *masks = tn_scope_alloc((size_t)plan->label_count, sizeof *masks);
    subset *best = masks ? tn_scope_alloc((size_t)all + 1, sizeof *best) : NULL;
    if (!best)
        return TN_ERROR_OUT_OF_MEMORY;
    for (int i = 0; i <= plan->count; i++) {
        const tn_term *term = i < plan->count ? &net->terms[i] : &plan->result;
        for (int axis = 0; axis < term->rank; axis++)
            masks[term->labels[axis]] |= 1U << i;
    }
    for (unsigned set = 1; set <= all; set++) {
        unsigned rest = set & (set - 1);
        best[set].multiplications = rest ? INFINITY : 0;
        for (unsigned last = rest; last; last = (last - 1) & rest) {
            double cost = best[set ^ last].multiplications + best[last].multiplications;
            if (cost > best[set].multiplications)
                continue;
            cost += step_cost(net, masks, set ^ last, last);
            if (cost <= best[set].multiplications)
                best[set] = (subset){cost, last};
        }
    }
    return join_subset(net, best, all);
}

/* A term's most promising partner. */
typedef struct {
    bool gone;
    bool sums;     /* they share a label that the result lacks, which is better than any growth */
    double growth; /* in elements, from the two terms to their product */
    int partner;   /* -1 if it has none yet */
} choice;

static bool is_better(choice a, choice b) {
    return b.partner < 0 || (a.sums != b.sums ? a.sums : a.growth < b.growth);
}

static choice consider(const network *net, int i, int partner) {
    const tn_term *a = &net->terms[i], *b = &net->terms[partner];
    choice c = {.partner = partner};
    double size_a = 1, size_b = 1, product = 1;
    for (int axis = 0; axis < a->rank; axis++) {
        int label = a->labels[axis];
        bool shared = tn_find_label(b, label) >= 0;
        size_a *= size_of(net, label);
        product *= shared && net->holders[label] == 2 ? 1 : size_of(net, label);
        c.sums |= shared && net->plan->ends[label] < 0;
    }
    for (int axis = 0; axis < b->rank; axis++) {
        size_b *= size_of(net, b->labels[axis]);
        product *= tn_find_label(a, b->labels[axis]) < 0 ? size_of(net, b->labels[axis]) : 1;
    }
    c.growth = product - size_a - size_b;
    return c;
}

/* Finds the partner of term `i`, and offers it to the others. */
static void choose_partner(const network *net, choice *choices, int i) {
    choices[i].partner = -1;
    for (int other = 0; other < net->plan->count; other++) {
        if (other == i || choices[other].gone)
            continue;
        choice c = consider(net, i, other);
        if (is_better(c, choices[i]))
            choices[i] = c;
        c.partner = i;
        if (choices[other].partner >= 0 && is_better(c, choices[other]))
            choices[other] = c;
    }
}

/* A choice of a term that has changed is made again only when it looks the best of all. */
static tn_status order_greedily(network *net) {
    int count = net->plan->count;
    choice *choices = tn_scope_alloc((size_t)count, sizeof *choices);
    bool *stale = choices ? tn_scope_alloc((size_t)count, sizeof *stale) : NULL;
    if (!stale)
        return TN_ERROR_OUT_OF_MEMORY;
    for (int i = 0; i < count; i++)
        choices[i].partner = -1;
    for (int i = 0; i < count; i++)
        choose_partner(net, choices, i);
    while (net->steps < count - 1) {
        int best = 0;
        for (int i = 1; i < count; i++)
            if (!choices[i].gone && is_better(choices[i], choices[best]))
                best = i;
        if (!stale[best]) {
            int partner = choices[best].partner, second = best > partner ? best : partner;
            best += partner - second;
            TN_TRY(join(net, best, second));
            choices[second].gone = true;
            for (int i = 0; i < count; i++)
                stale[i] |= choices[i].partner == best || choices[i].partner == second;
        }
        choose_partner(net, choices, best);
        stale[best] = false;
    }
    return TN_OK;
}

tn_status tn_einsum_order(tn_einsum_plan *plan) {
    network net = {.plan = plan};
    if (!(net.terms = tn_scope_alloc((size_t)plan->count, sizeof *net.terms)) ||
        !(net.holders = tn_scope_alloc((size_t)plan->label_count, sizeof *net.holders)))
        return TN_ERROR_OUT_OF_MEMORY;
    start(&net);
    return plan->count <= MOST_FOR_OPTIMAL ? order_optimally(&net) : order_greedily(&net);
}
