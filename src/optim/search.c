/* The search lengthens the move until it has a minimum between two points, and then narrows that
 * bracket. It makes the choices that PyTorch's does, so that both visit the same points. */
#include "optim/search.h"

#include "core/error.h"

#include <math.h>

static const double enough_decrease = 1e-4, enough_flattening = 0.9;

/* The lowest point of the cubic through two points, kept between two lengths. */
static double interpolate(tn_line_point a, tn_line_point b, double least, double most) {
    double bend = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.length - b.length);
    double square = bend * bend - a.slope * b.slope;
    if (!(square >= 0))
        return (least + most) / 2;
    tn_line_point near = a.length <= b.length ? a : b, far = a.length <= b.length ? b : a;
    double root = sqrt(square);
    double share = (far.slope + root - bend) / (far.slope - near.slope + 2 * root);
    return fmin(fmax(far.length - (far.length - near.length) * share, least), most);
}

/* A NaN is too high. */
static bool is_too_high(tn_line_point p, tn_line_point start) {
    return !(p.loss <= start.loss + enough_decrease * p.length * start.slope);
}

static bool is_flat(tn_line_point p, tn_line_point start) {
    return fabs(p.slope) <= -enough_flattening * start.slope;
}

/* The next length to try between two points. One close to either is moved a tenth of the way in, if
 * the one before was close too. */
static double next_inside(const tn_line_point *ends, bool *was_close) {
    double least = fmin(ends[0].length, ends[1].length),
           most = fmax(ends[0].length, ends[1].length);
    double length = interpolate(ends[0], ends[1], least, most), margin = 0.1 * (most - least);
    bool close = fmin(most - length, length - least) < margin;
    bool moves = close && (*was_close || length >= most || length <= least);
    *was_close = close && !moves;
    return !moves ? length : most - length < length - least ? most - margin : least + margin;
}

static tn_status narrow(const tn_line *line, tn_line_point start, tn_line_point *ends, int tries,
                        tn_line_point *best) {
    int low = ends[1].loss < ends[0].loss;
    bool was_close = false, done = false;
    for (; !done && tries < line->most_tries; tries++) {
        if (fabs(ends[1].length - ends[0].length) < line->resolution)
            break;
        tn_line_point p = {.length = next_inside(ends, &was_close)};
        TN_TRY(line->evaluate(&p, line->context));
        if (is_too_high(p, start) || p.loss >= ends[low].loss) {
            ends[!low] = p;
            low = ends[1].loss < ends[0].loss || isnan(ends[0].loss);
            continue;
        }
        done = is_flat(p, start);
        if (!done && p.slope * (ends[!low].length - ends[low].length) >= 0)
            ends[!low] = ends[low];
        ends[low] = p;
    }
    *best = ends[low];
    return TN_OK;
}

tn_status tn_search_line(const tn_line *line, tn_line_point start, tn_line_point *point) {
    tn_line_point before = start;
    TN_TRY(line->evaluate(point, line->context));
    int tries = 0;
    for (; tries < line->most_tries; tries++) {
        tn_line_point p = *point;
        if (is_too_high(p, start) || (tries > 1 && p.loss >= before.loss))
            break;
        if (is_flat(p, start))
            return TN_OK;
        if (p.slope >= 0)
            break;
        point->length =
            interpolate(before, p, p.length + 0.01 * (p.length - before.length), 10 * p.length);
        before = p;
        TN_TRY(line->evaluate(point, line->context));
    }
    tn_line_point ends[] = {tries < line->most_tries ? before : start, *point};
    return narrow(line, start, ends, tries, point);
}
