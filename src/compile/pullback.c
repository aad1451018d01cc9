/* The node that stands for a segment. Its inputs are a meta tensor for each port, with the history
 * that is there, and then the saved values. Its derivative builds the segment's nodes again around
 * those values, and walks them. That walk is compiled, unless it is to be differentiated itself. */
#include "autograd/walk.h"
#include "compile/history.h"
#include "graph/write.h"

#include <string.h>
#include <tenon/tenon.h>

/* One way of differentiating a segment, as a function of the saved values and the seeds. */
typedef struct tn_pullback {
    tn_object object;
    const tn_segment *segment; /* which holds this, or outlives it */
    tn_function *compiled;
    bool pattern[]; /* the ports that are wanted, and then the root's outputs that have a seed */
} pullback;

static const tn_node *root_of(const tn_segment *segment) {
    return segment->steps[segment->step_count - 1].model;
}

static size_t pattern_size(const tn_segment *segment) {
    return (size_t)segment->port_count + (size_t)root_of(segment)->call.output_count;
}

/* The walk */

/* A node of the scope's. `nodes` has those of the ports and of the earlier steps. */
static tn_node *rebuild(const tn_segment *segment, const tn_step_back *step, tn_node *const *nodes,
                        tn_tensor *const *saved) {
    tn_node *node = tn_give(tn_node_like(step->model));
    int inputs = step->model->call.inputs.count;
    for (int k = 0; node && k < inputs + node->call.output_count; k++) {
        tn_edge *edge = k < inputs && step->links[k] >= 0 ? &node->edges[k] : NULL;
        if (edge) {
            edge->node = tn_retain(nodes[step->links[k]]);
            edge->output = step->links[k] < segment->port_count ? 0 : edge->output;
        }
        if (step->slots[k] < 0)
            continue;
        tn_tensor *value = tn_tensor_alias(saved[step->slots[k]]);
        if (!value)
            return NULL;
        if (edge) {
            value->node = tn_retain(edge->node);
            value->output = edge->output;
        }
        tn_node_keep(node, k, value);
    }
    return node;
}

/* Where the walk stops at a port. With a `history` it leads on to that, for later passes. */
static tn_node *new_gate(tn_tensor *history) {
    if (!history || !history->node)
        return tn_give(tn_leaf_node_new(sizeof(tn_node)));
    return tn_copy(history)->node;
}

/* Sets the gradient of each wanted port; NULL is zero. `ports` may be NULL. */
static tn_status walk_segment(const tn_segment *segment, tn_tensor *const *ports,
                              tn_tensor *const *saved, tn_tensor *const *seeds, const bool *wanted,
                              tn_tensor **grads) {
    int port_count = segment->port_count, count = port_count + segment->step_count;
    tn_pass pass = {root_of(segment)->call.output_count, .seeds = seeds, .keep_graph = true};
    tn_node **nodes = tn_scope_alloc((size_t)count, sizeof(tn_node *));
    tn_edge *edges = tn_scope_alloc(pattern_size(segment), sizeof *edges);
    tn_tensor **found = tn_scope_alloc((size_t)port_count, sizeof(tn_tensor *));
    if (!nodes || !edges || !found)
        return TN_ERROR_OUT_OF_MEMORY;
    for (int i = 0; i < count; i++) {
        nodes[i] = i < port_count ? new_gate(ports ? ports[i] : NULL)
                                  : rebuild(segment, &segment->steps[i - port_count], nodes, saved);
        if (!nodes[i])
            return tn_raised();
        if (i < port_count && wanted[i])
            edges[pass.target_count++].node = nodes[i];
    }
    for (int i = 0; i < pass.root_count; i++)
        edges[port_count + i] = (tn_edge){.node = nodes[count - 1], .output = i};
    pass.targets = edges;
    pass.roots = edges + port_count;
    TN_TRY(tn_walk(&pass, found, NULL));
    for (int i = 0; i < port_count; i++)
        grads[i] = wanted[i] ? *found++ : NULL;
    return TN_OK;
}

/* Gives a gradient for each port, or a bool meta tensor for none. */
static tn_list *call_pullback(tn_tensors arguments, void *context) {
    const pullback *self = context;
    const tn_segment *segment = self->segment;
    int outputs = root_of(segment)->call.output_count;
    tn_tensor **seeds = tn_scope_alloc(pattern_size(segment), sizeof(tn_tensor *));
    tn_list *results = seeds ? tn_list_new(segment->port_count, 0) : NULL;
    if (!results)
        return NULL;
    tn_tensor **grads = seeds + outputs;
    for (int i = 0, next = segment->saved_count; i < outputs; i++)
        seeds[i] = self->pattern[segment->port_count + i] ? arguments.values[next++] : NULL;
    if (walk_segment(segment, NULL, arguments.values, seeds, self->pattern, grads))
        return NULL;
    /* A plan cannot give a view of its argument, but can give an alias. */
    for (int i = 0; i < segment->port_count; i++)
        if (tn_list_set(results, i,
                        tn_result(grads[i] ? tn_tensor_alias(grads[i])
                                           : tn_tensor_new("compile", TN_NO_AXES, TN_BOOL, NULL))))
            return NULL;
    return results;
}

/* Compiling it */

static void finalize_pullback(void *object) {
    tn_release(((pullback *)object)->compiled);
}

/* Of the scope's. NULL after raising. */
static pullback *new_pullback(const tn_segment *segment, const bool *pattern) {
    size_t size = pattern_size(segment);
    pullback *p = tn_give(tn_object_new(sizeof *p + size, finalize_pullback));
    if (!p)
        return NULL;
    p->segment = segment;
    memcpy(p->pattern, pattern, size);
    p->compiled = tn_retain(tn_compile(tn_function_new(call_pullback, p, NULL)));
    return p->compiled ? p : NULL;
}

/* NULL if the segment has no room for another, or after raising. */
static const pullback *find_pullback(tn_segment *segment, const bool *pattern) {
    for (int i = 0; i < TN_MOST_PULLBACKS; i++) {
        pullback *known = segment->pullbacks[i];
        if (!known) {
            pullback *made = new_pullback(segment, pattern);
            if (!made || atomic_compare_exchange_strong(&segment->pullbacks[i], &known, made))
                return tn_retain(made);
        }
        if (memcmp(known->pattern, pattern, pattern_size(segment)) == 0)
            return known;
    }
    return NULL;
}

/* Whether the derivative is plain kernels, which nothing will differentiate or map. */
static bool is_final(const tn_rule *rule) {
    bool plain = tn_this_thread.modes.no_grad;
    for (int i = 0; i < rule->call->output_count; i++)
        plain &= !rule->seeds[i] || tn_is_plain(rule->seeds[i]);
    return plain;
}

/* Returns false if the walk is to be eager. */
static bool run_compiled(tn_segment *segment, const tn_rule *rule, tn_tensor **grads) {
    int ports = segment->port_count, count = segment->saved_count;
    int outputs = rule->call->output_count;
    bool *pattern = tn_scope_alloc(pattern_size(segment), sizeof(bool));
    tn_tensor **arguments = tn_scope_alloc((size_t)count + (size_t)outputs, sizeof(tn_tensor *));
    if (!pattern || !arguments)
        return true;
    memcpy(pattern, rule->wanted, (size_t)ports);
    memcpy(arguments, rule->inputs + ports, (size_t)count * sizeof(tn_tensor *));
    for (int i = 0; i < outputs; i++)
        if ((pattern[ports + i] = rule->seeds[i] != NULL))
            arguments[count++] = rule->seeds[i];
    const pullback *p = find_pullback(segment, pattern);
    if (!p)
        return tn_pending_error() != TN_OK;
    const tn_list *results = tn_invoke_all(p->compiled, (tn_tensors){arguments, count});
    for (int i = 0; results && i < ports; i++)
        grads[i] = tn_is_differentiable(results->values[i]) ? results->values[i] : NULL;
    return true;
}

/* The op */

static tn_segment *segment_of(const tn_call *call) {
    return *(tn_segment *const *)call->attrs;
}

static unsigned saves(const tn_call *call, const bool *wanted) {
    (void)wanted;
    return segment_of(call)->saves ? ~(TN_SAVE_OUTPUTS | TN_SAVE_LAST_OUTPUT) : 0;
}

static void vjp(const tn_rule *rule, tn_tensor **grads) {
    tn_segment *segment = segment_of(rule->call);
    if (!is_final(rule) || !run_compiled(segment, rule, grads))
        walk_segment(segment, tn_records(NULL) ? rule->inputs : NULL,
                     rule->inputs + segment->port_count, rule->seeds, rule->wanted, grads);
}

static const tn_op segment_op = {.holds_handle = true, .saves = saves, .vjp = vjp};

/* `made` has the nodes of the earlier segments. */
static tn_tensor *history_at(const tn_port *port, tn_tensors arguments, tn_node *const *made) {
    tn_edge edge = port->edge;
    if (port->kind == TN_PORT_SEGMENT) {
        edge.node = made[port->number];
    } else if (port->kind == TN_PORT_ARGUMENT) {
        edge.node = arguments.values[port->number]->node;
        edge.output = arguments.values[port->number]->output;
    }
    tn_tensor *t = tn_give(tn_tensor_meta(port->layout));
    if (t) {
        t->node = tn_retain(edge.node);
        t->output = edge.output;
    }
    return t;
}

/* Held by tensors of the scope's. NULL after raising. */
static tn_node *record_segment(tn_segment *segment, tn_tensors arguments, tn_node *const *made,
                               tn_tensor *const *saved) {
    const tn_node *root = root_of(segment);
    int ports = segment->port_count, inputs = ports + segment->saved_count;
    int count = inputs + root->call.output_count;
    tn_tensor **values = tn_scope_alloc((size_t)count, sizeof(tn_tensor *));
    for (int i = 0; values && i < count; i++) {
        values[i] =
            i < ports ? history_at(&segment->ports[i], arguments, made)
            : i < inputs
                ? saved[segment->first_saved + i - ports]
                : tn_give(tn_tensor_meta(root->values[root->call.inputs.count + i - inputs]));
        if (!values[i])
            return NULL;
    }
    tn_call call = {&segment_op,          "compile",     {values, inputs}, &segment,
                    sizeof(tn_segment *), count - inputs};
    if (!values || tn_record(&call, NULL, values + inputs))
        return NULL;
    while (!values[inputs]->node)
        inputs++;
    return values[inputs]->node;
}

static void start_history(tn_tensor *t, tn_start start, tn_node *const *made) {
    if (!start.exists || t->node)
        return;
    t->node = tn_retain(made[start.segment]);
    t->output = start.output;
}

tn_status tn_give_history(const tn_history *history, tn_tensors arguments, tn_tensors results,
                          tn_tensor *const *saved) {
    tn_node **made = tn_scope_alloc((size_t)history->segment_count, sizeof(tn_node *));
    if (!made)
        return TN_ERROR_OUT_OF_MEMORY;
    for (int i = 0; i < history->segment_count; i++)
        if (!(made[i] = record_segment(history->segments[i], arguments, made, saved)))
            return tn_raised();
    for (int i = 0; i < results.count; i++) {
        start_history(results.values[i], history->origins[i].own, made);
        start_history(tn_base_of(results.values[i]), history->origins[i].base, made);
    }
    return TN_OK;
}
