/* The history of a plan's results, for a compiled function that is differentiated from outside.
 *
 * Recording builds the usual graph of nodes. The values that those saved become further results of
 * the plan, and the graph is kept without them, cut into *segments*. A segment is a node, its root,
 * with all the nodes that are reached only through that; a function with one result has one. Each
 * replay gives a segment a single node, whose derivative is a compiled walk over a copy of it. So
 * what is reached and what is freed stay as they are without compiling. All of it needs a scope. */
#ifndef TN_COMPILE_HISTORY_H
#define TN_COMPILE_HISTORY_H

#include "core/arena.h"
#include "graph/function.h"
#include "graph/node.h"

/* An input of a segment: where some of its edges lead. */
typedef struct {
    enum { TN_PORT_SEGMENT, TN_PORT_ARGUMENT, TN_PORT_CAPTURED } kind;
    int number;              /* of the earlier segment, or of the argument */
    tn_edge edge;            /* its node is a reference if it is captured, and else NULL */
    const tn_tensor *layout; /* lent by a step */
} tn_port;

/* A node of a segment. */
typedef struct {
    tn_node *model; /* a reference. Its edges lead nowhere, and its values are meta tensors */
    /* For each input, the port that it leads to, or else the step after all ports; -1 for none. */
    int *links;
    int *slots; /* for each value, its place among the segment's saved ones, or -1 */
} tn_step_back;

#define TN_MOST_PULLBACKS 8

typedef struct {
    tn_object object;
    tn_arena arena;
    tn_step_back *steps; /* the oldest first, and so the root last */
    tn_port *ports;
    int step_count, port_count;
    int first_saved, saved_count; /* among the plan's */
    bool saves;
    /* For the ways that it has been differentiated: see pullback.c. References. */
    _Atomic(struct tn_pullback *) pullbacks[TN_MOST_PULLBACKS];
} tn_segment;

/* Where a tensor's history starts: at an output of a segment's root. */
typedef struct {
    bool exists;
    int segment, output;
} tn_start;

typedef struct {
    tn_start own, base; /* the second only if another result has that base too */
    bool spent;         /* it has a history, which a backward pass has freed */
} tn_origin;

typedef struct {
    tn_origin *origins;    /* by result */
    tn_segment **segments; /* references, the oldest first */
    int segment_count;
} tn_history;

void tn_history_free(tn_history *history);

/* What a recording left. `aliases` are those that the function had for its arguments. */
typedef struct {
    uint64_t first_id;
    tn_tensors aliases, results;
} tn_recorded_call;

/* Fills in a zeroed history, and lists the values to save. If no replay could give the results the
 * history that they have, it sets `*why_not` instead. */
tn_status tn_study_history(tn_history *history, const tn_recorded_call *call, tn_list **saved,
                           const char **why_not);

/* Gives a replay's results their history. */
tn_status tn_give_history(const tn_history *history, tn_tensors arguments, tn_tensors results,
                          tn_tensor *const *saved);

#endif
