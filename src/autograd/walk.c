/* Nodes run from the newest to the oldest, which is an order in which each has its whole gradient.
 * Nothing here recurses. */
#include "autograd/walk.h"

#include "autograd/hook.h"
#include "autograd/leaf.h"
#include "core/memory.h"
#include "graph/place.h"
#include "graph/trace.h"
#include "ops/rules.h"

typedef struct {
    tn_node *node;
    size_t first_slot; /* of the gradients of its outputs */
    size_t first_link; /* of its edges */
    size_t last_link;  /* of those that lead to it */
    bool is_target;
    bool runs;   /* a node that it leads to is needed */
    bool needed; /* it runs, or its gradient is wanted for itself */
} visit;

/* An edge whose node has not been listed yet. */
typedef struct {
    uint64_t id; /* the node's */
    tn_node *node;
    size_t link;
} open_edge;

#define NOT_LISTED SIZE_MAX

typedef struct tn_walker {
    const tn_pass *pass;
    visit *visits; /* the newest first */
    size_t count, capacity;
    tn_tensor **slots; /* references */
    size_t slot_count;
    size_t *links; /* the visit that each edge leads to: the roots', and then each visit's */
    size_t link_count, link_capacity;
    size_t links_done;
    open_edge *heap; /* the newest node on top */
    size_t heap_count, heap_capacity;
} walk;

static int slots_of(const tn_node *node) {
    return tn_is_leaf_node(node) ? 1 : node->call.output_count;
}

static void heap_push(walk *w, open_edge edge) {
    size_t i = w->heap_count++;
    for (; i > 0 && w->heap[(i - 1) / 2].id < edge.id; i = (i - 1) / 2)
        w->heap[i] = w->heap[(i - 1) / 2];
    w->heap[i] = edge;
}

static open_edge heap_pop(walk *w) {
    open_edge top = w->heap[0], last = w->heap[--w->heap_count];
    size_t i = 0;
    for (size_t child; (child = 2 * i + 1) < w->heap_count; i = child) {
        child += child + 1 < w->heap_count && w->heap[child + 1].id > w->heap[child].id;
        if (w->heap[child].id <= last.id)
            break;
        w->heap[i] = w->heap[child];
    }
    w->heap[i] = last;
    return top;
}

static tn_status open_edges(walk *w, const tn_edge *edges, size_t count) {
    TN_TRY(tn_reserve(&w->heap, &w->heap_capacity, w->heap_count + count, sizeof(open_edge)));
    TN_TRY(tn_reserve(&w->links, &w->link_capacity, w->link_count + count, sizeof(size_t)));
    for (size_t i = 0; i < count; i++) {
        if (edges[i].node)
            heap_push(w, (open_edge){edges[i].node->id, edges[i].node, w->link_count});
        w->links[w->link_count++] = NOT_LISTED;
    }
    return TN_OK;
}

static tn_status list_node(walk *w, tn_node *node) {
    TN_TRY(tn_reserve(&w->visits, &w->capacity, w->count + 1, sizeof(visit)));
    w->visits[w->count++] =
        (visit){.node = node, .first_slot = w->slot_count, .first_link = w->link_count};
    w->slot_count += (size_t)slots_of(node);
    return open_edges(w, node->edges, (size_t)node->call.inputs.count);
}

/* Lists each node behind the roots once, leaving out those older than every target. */
static tn_status list_nodes(walk *w) {
    const tn_pass *pass = w->pass;
    uint64_t oldest = pass->targets ? UINT64_MAX : 0;
    for (int i = 0; pass->targets && i < pass->target_count; i++)
        if (pass->targets[i].node->id < oldest)
            oldest = pass->targets[i].node->id;
    TN_TRY(open_edges(w, pass->roots, (size_t)pass->root_count));
    while (w->heap_count && w->heap[0].id >= oldest) {
        open_edge edge = heap_pop(w);
        if (w->count == 0 || w->visits[w->count - 1].node != edge.node)
            TN_TRY(list_node(w, edge.node));
        w->links[edge.link] = w->count - 1;
        if (edge.link > w->visits[w->count - 1].last_link)
            w->visits[w->count - 1].last_link = edge.link;
    }
    w->slots = tn_calloc(w->slot_count, sizeof(tn_tensor *));
    return w->slots ? TN_OK : TN_ERROR_OUT_OF_MEMORY;
}

static visit *find(const walk *w, const tn_node *node) {
    size_t low = 0, high = node ? w->count : 0;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (w->visits[middle].node == node)
            return &w->visits[middle];
        if (w->visits[middle].node->id > node->id)
            low = middle + 1;
        else
            high = middle;
    }
    return NULL;
}

/* Where the gradient of an output is summed; NULL if nothing needs it. */
static tn_tensor **slot_of(const walk *w, const visit *v, int output) {
    return v && v->needed ? &w->slots[v->first_slot + (size_t)output] : NULL;
}

static const visit *follow(const walk *w, size_t link) {
    return w->links[link] == NOT_LISTED ? NULL : &w->visits[w->links[link]];
}

static tn_tensor **input_slot(const walk *w, const visit *v, int input) {
    return slot_of(w, follow(w, v->first_link + (size_t)input), v->node->edges[input].output);
}

static void mark_needed(walk *w) {
    for (int i = 0; i < w->pass->target_count; i++) {
        visit *target = find(w, w->pass->targets[i].node);
        if (target)
            target->is_target = true;
    }
    for (size_t k = w->count; k-- > 0;) {
        visit *v = &w->visits[k];
        if (!w->pass->targets)
            v->is_target = tn_is_leaf_node(v->node) && ((tn_leaf *)v->node)->collects;
        v->runs = v->node->freed && v->node->call.inputs.count == 0; /* to raise its error */
        for (int i = 0; !v->runs && i < v->node->call.inputs.count; i++)
            v->runs = input_slot(w, v, i) != NULL;
        v->needed = v->runs || v->is_target || (!w->pass->targets && v->node->hooks);
    }
}

static bool can_add_in_place(tn_tensor *const *slot, const tn_tensor *term) {
    return *slot && tn_is_exclusive(*slot) && tn_is_plain(term) && term->storage;
}

static tn_status accumulate(tn_tensor **slot, tn_tensor *term) {
    TN_TRY(tn_check_tensors("backward", TN_TENSORS(term)));
    if (can_add_in_place(slot, term))
        return tn_add_(*slot, term);
    tn_tensor *total = tn_add_terms(*slot, term);
    tn_assign(slot, total);
    return tn_status_of(total);
}

static bool can_use_vjp_add(const tn_rule *rule, tn_tensor *const *slot) {
    bool plain = rule->call->op->vjp_add && slot && can_add_in_place(slot, rule->seeds[0]);
    for (int i = 1; plain && i < rule->call->inputs.count; i++)
        plain = !rule->wanted[i] && tn_is_plain(rule->inputs[i]);
    return plain;
}

/* A gradient in the shape and dtype of its input. A real input's is a view of a complex one. */
static tn_tensor *fit_to(tn_tensor *grad, const tn_tensor *input) {
    if (tn_isdtype(grad->dtype, TN_KIND_COMPLEX) && !tn_isdtype(input->dtype, TN_KIND_COMPLEX))
        grad = tn_real(grad);
    return tn_astype(tn_sum_to(grad, tn_shape_of(input)), input->dtype);
}

/* Sends the gradients of a node's outputs on to its inputs. */
static tn_status pull_back(walk *w, const visit *v, tn_tensor *const *seeds) {
    tn_node *node = v->node;
    const tn_op *op = node->call.op;
    int count = node->call.inputs.count;
    if (tn_this_thread.trace && node->id < tn_this_thread.trace->first_id)
        tn_this_thread.trace->unrepeatable = "its backward goes through a graph from outside it";
    if (!op->vjp && !node->freed)
        return tn_fail(TN_ERROR_NO_DERIVATIVE, node->call.name, "it has no derivative");
    tn_tensor *const *values = tn_node_values(node);
    tn_tensor **grads =
        values ? tn_scope_alloc((size_t)count, sizeof(tn_tensor *) + sizeof(bool)) : NULL;
    if (!grads)
        return tn_raised();
    bool *wanted = (bool *)(grads + count);
    for (int i = 0; i < count; i++)
        wanted[i] = input_slot(w, v, i) != NULL;
    tn_call call = tn_call_on(&node->call, values);
    tn_rule rule = {&call, values, values + count, seeds, wanted};
    tn_use_space_of((tn_tensors){seeds, call.output_count});
    if (can_use_vjp_add(&rule, input_slot(w, v, 0)))
        return op->vjp_add(&rule, *input_slot(w, v, 0));
    op->vjp(&rule, grads);
    for (int i = 0; i < count; i++) {
        if (!wanted[i] || !grads[i])
            continue;
        tn_tensor *grad = grads[i];
        if (grad->error || grad->dtype != values[i]->dtype ||
            !tn_ints_equal(tn_shape_of(grad), tn_shape_of(values[i])))
            grad = fit_to(grad, values[i]);
        tn_device space = node->edges[i].space;
        if (grad->storage && grad->storage->device != space && space != TN_META)
            grad = tn_to(grad, space);
        TN_TRY(accumulate(input_slot(w, v, i), grad));
    }
    return TN_OK;
}

static tn_status run_visit(walk *w, const visit *v) {
    tn_node *node = v->node;
    tn_tensor **seeds = &w->slots[v->first_slot];
    bool any = false, failed = false;
    tn_scope_begin();
    tn_this_thread.modes.autocast = 0; /* rules keep the dtypes that they are given */
    for (int i = 0; i < slots_of(node); i++) {
        if (seeds[i] && node->hooks)
            tn_assign(&seeds[i], tn_run_hooks(node, i, seeds[i]));
        any |= seeds[i] != NULL;
        failed |= seeds[i] && seeds[i]->error;
    }
    if (any && !failed && v->runs && pull_back(w, v, seeds) && tn_is_anomaly_enabled())
        tn_add_context("in the derivative of %s", node->call.name);
    TN_TRY(tn_scope_end_status());
    if (v->runs && !w->pass->keep_graph)
        tn_node_free_values(node);
    for (int i = 0; !v->is_target && i < slots_of(node); i++)
        tn_assign(&seeds[i], NULL);
    return TN_OK;
}

static tn_status update_leaves(walk *w) {
    for (size_t k = 0; k < w->count; k++) {
        tn_tensor **slot = &w->slots[w->visits[k].first_slot];
        if (!w->visits[k].is_target)
            continue;
        tn_scope_begin();
        tn_leaf_accumulate((tn_leaf *)w->visits[k].node, *slot);
        tn_assign(slot, NULL);
        TN_TRY(tn_scope_end_status());
    }
    return TN_OK;
}

static struct {
    _Atomic(const tn_walk_observer *) observer;
    atomic_ulong changes;
} observing;

void tn_observe_walks(const tn_walk_observer *observer) {
    observing.observer = observer;
    observing.changes++;
}

bool tn_walk_reaches(const tn_walker *walker, const tn_leaf *leaf) {
    return leaf && find(walker, &leaf->node);
}

bool tn_walk_is_done_with(const tn_walker *walker, const tn_leaf *leaf) {
    const visit *v = find(walker, &leaf->node);
    return !v || v->last_link < walker->links_done;
}

tn_tensor *tn_walk_take(tn_walker *walker, const tn_leaf *leaf) {
    visit *v = find(walker, &leaf->node);
    if (!v)
        return NULL;
    if (v->needed && run_visit(walker, v))
        return tn_failure();
    tn_tensor *grad = walker->slots[v->first_slot];
    walker->slots[v->first_slot] = NULL;
    v->needed = v->is_target = false;
    return grad ? tn_result(grad) : NULL;
}

static tn_status run_visits(walk *w, const tn_walk_observer *observer, void *state) {
    for (size_t k = 0; k < w->count; k++) {
        if (w->visits[k].needed)
            TN_TRY(run_visit(w, &w->visits[k]));
        if (!state)
            continue;
        w->links_done = k + 1 < w->count ? w->visits[k + 1].first_link : w->link_count;
        TN_TRY(observer->advance(w, state));
    }
    return TN_OK;
}

static tn_status run_observed(walk *w) {
    const tn_walk_observer *observer = w->pass->targets ? NULL : observing.observer;
    void *state = NULL;
    if (!w->pass->targets)
        tn_watch_bytes(NULL, &observing.changes, sizeof observing.changes);
    TN_TRY(observer ? observer->begin(w, &state) : TN_OK);
    tn_status status = run_visits(w, observer, state);
    return state ? observer->end(state, status) : status;
}

static tn_status run_pass(walk *w, tn_tensor **grads, bool *reached) {
    const tn_pass *pass = w->pass;
    TN_TRY(list_nodes(w));
    mark_needed(w);
    for (int i = 0; i < pass->root_count; i++) {
        tn_tensor **slot = slot_of(w, follow(w, (size_t)i), pass->roots[i].output);
        if (slot && pass->seeds[i])
            TN_TRY(accumulate(slot, pass->seeds[i]));
    }
    TN_TRY(run_observed(w));
    if (!pass->targets)
        return update_leaves(w);
    for (int i = 0; i < pass->target_count; i++) {
        tn_tensor **slot = slot_of(w, find(w, pass->targets[i].node), pass->targets[i].output);
        grads[i] = slot && *slot ? tn_result(tn_retain(*slot)) : NULL;
        if (reached)
            reached[i] = slot != NULL;
    }
    return TN_OK;
}

tn_status tn_walk(const tn_pass *pass, tn_tensor **grads, bool *reached) {
    /* A hook may drop the caller's hold on the graph. */
    for (int i = 0; i < pass->root_count; i++)
        tn_retain(pass->roots[i].node);
    tn_watch_leaf_hooks();
    if (tn_this_thread.trace)
        tn_this_thread.trace->has_walked = true;
    walk w = {.pass = pass};
    tn_status status = run_pass(&w, grads, reached);
    for (size_t i = 0; w.slots && i < w.slot_count; i++)
        tn_release(w.slots[i]);
    tn_free(w.slots);
    tn_free(w.visits);
    tn_free(w.links);
    tn_free(w.heap);
    for (int i = 0; i < pass->root_count; i++)
        tn_release(pass->roots[i].node);
    return status;
}
