/* A search along a line for a point that meets the strong Wolfe conditions. */
#ifndef TN_OPTIM_SEARCH_H
#define TN_OPTIM_SEARCH_H

#include <tenon/tensor.h>

typedef struct {
    double length; /* of the move from the start of the line */
    double loss;
    double slope; /* of the loss along the line */
    tn_tensor *grad;
} tn_line_point;

/* Fills in a point, given its length. */
typedef tn_status tn_line_fn(tn_line_point *point, void *context);

typedef struct {
    tn_line_fn *evaluate;
    void *context;
    double resolution; /* lengths that differ by less are as good as equal */
    int most_tries;    /* after the first */
} tn_line;

/* Tries `point->length` first, and leaves the best that it found in `point`. */
tn_status tn_search_line(const tn_line *line, tn_line_point start, tn_line_point *point);

#endif
