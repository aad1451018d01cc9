/* Studying the graph that a recording built, and cutting it into segments. */
#include "compile/history.h"

#include "autograd/leaf.h"
#include "core/memory.h"
#include "graph/write.h"

#include <stdlib.h>

/* A node that the recording made, and that is no leaf. */
typedef struct entry {
    tn_node *node;
    long holders;       /* the references to it that the graph and the results account for */
    bool spent;         /* backward from it would meet a node that an earlier pass has freed */
    struct entry *root; /* of its segment; NULL if it is in none */
    struct entry *next; /* the members of a segment, from the oldest */
    struct entry *oldest;
    int number;                    /* among its segment's steps */
    int segment, size, edge_count; /* these three and `oldest` are a root's */
} entry;

typedef struct {
    const tn_recorded_call *call;
    tn_history *history;
    entry *entries; /* the newest first */
    size_t count, capacity;
    tn_table places;       /* of a node's entry */
    tn_table holders;      /* of the results and their bases */
    tn_table arguments;    /* by edge */
    tn_table ports, slots; /* of the latest segment to have an edge or a storage */
    tn_tensor **saved;
    size_t saved_count, saved_capacity;
} study;

static void finalize_segment(void *object) {
    tn_segment *segment = object;
    for (int i = 0; i < TN_MOST_PULLBACKS; i++)
        tn_release(segment->pullbacks[i]);
    for (int i = 0; i < segment->step_count; i++)
        tn_release(segment->steps[i].model);
    for (int i = 0; i < segment->port_count; i++)
        tn_release(segment->ports[i].edge.node);
    tn_arena_free(&segment->arena);
}

void tn_history_free(tn_history *history) {
    for (int i = 0; i < history->segment_count; i++)
        tn_release(history->segments[i]);
    tn_free(history->segments);
    tn_free(history->origins);
    *history = (tn_history){0};
}

/* A node has more bytes than outputs, so no two edges have one key. */
static uintptr_t key_of(const tn_node *node, int output) {
    return (uintptr_t)node + (uintptr_t)output;
}

static entry *entry_of(const study *s, const tn_node *node) {
    int place = node ? tn_table_find(&s->places, (uintptr_t)node) : -1;
    return place < 0 ? NULL : &s->entries[place];
}

/* Listing */

static tn_status list_node(study *s, tn_node *node) {
    if (!node || node->id < s->call->first_id || tn_is_leaf_node(node) || entry_of(s, node))
        return TN_OK;
    TN_TRY(tn_reserve(&s->entries, &s->capacity, s->count + 1, sizeof(entry)));
    s->entries[s->count] = (entry){.node = node};
    return tn_table_set(&s->places, (uintptr_t)node, (int)s->count++);
}

static int newest_first(const void *first, const void *second) {
    const entry *a = first, *b = second;
    return (a->node->id < b->node->id) - (a->node->id > b->node->id);
}

static tn_status list_nodes(study *s) {
    for (int i = 0; i < s->call->results.count; i++)
        TN_TRY(list_node(s, s->call->results.values[i]->node));
    for (size_t i = 0; i < s->count; i++)
        for (int k = 0; k < s->entries[i].node->call.inputs.count; k++)
            TN_TRY(list_node(s, s->entries[i].node->edges[k].node));
    if (s->count)
        qsort(s->entries, s->count, sizeof(entry), newest_first);
    for (size_t i = s->count; i-- > 0;) {
        entry *e = &s->entries[i];
        TN_TRY(tn_table_set(&s->places, (uintptr_t)e->node, (int)i));
        e->spent = e->node->freed;
        for (int k = 0; k < e->node->call.inputs.count; k++) {
            const entry *older = entry_of(s, e->node->edges[k].node);
            e->spent |= older && older->spent;
        }
    }
    return TN_OK;
}

/* What else holds the graph */

static void count_holder(const study *s, const tn_node *node) {
    entry *e = entry_of(s, node);
    if (e)
        e->holders++;
}

static int holders_of(const study *s, const tn_tensor *t) {
    int count = tn_table_find(&s->holders, (uintptr_t)t);
    return count < 0 ? 0 : count;
}

static tn_status count_tensor(study *s, const tn_tensor *t) {
    int count = holders_of(s, t);
    if (count == 0)
        count_holder(s, t->node);
    return tn_table_set(&s->holders, (uintptr_t)t, count + 1);
}

static tn_status count_holders(study *s) {
    for (int i = 0; i < s->call->results.count; i++) {
        const tn_tensor *t = s->call->results.values[i];
        TN_TRY(t->base && !holders_of(s, t) ? count_tensor(s, t->base) : TN_OK);
        TN_TRY(count_tensor(s, t));
    }
    for (size_t i = 0; i < s->count; i++) {
        const tn_node *node = s->entries[i].node;
        for (int k = 0; k < node->call.inputs.count; k++) {
            count_holder(s, node->edges[k].node);
            count_holder(s, node->freed ? NULL : node->values[k]->node);
        }
    }
    return TN_OK;
}

static bool is_held_elsewhere(const study *s, const tn_tensor *t) {
    return t && t->object.references != holders_of(s, t);
}

/* Obstacles */

static const char keeps[] = "it keeps a tensor that has a history; return that, or detach it";

static const char *obstacle_in(const study *s, const entry *e) {
    const tn_node *node = e->node;
    if (node->object.references != e->holders)
        return keeps;
    if (node->hooks || node->checkpoint || node->recompute || node->call.op->holds_handle)
        return "a result's history has a hook, a checkpoint or a derivative of the caller's own";
    for (int k = 0; k < tn_node_value_count(node); k++) {
        const tn_tensor *value = node->values[k];
        if (value->tangent || (value->storage && value->storage->version != node->versions[k]))
            return "a result's history has a tangent, or needs a value that it has overwritten";
    }
    for (int k = 0; k < node->call.inputs.count; k++) {
        const tn_node *next = node->edges[k].node;
        if (next && next->id > s->call->first_id && tn_is_leaf_node(next) &&
            (((const tn_leaf *)next)->collects || next->hooks))
            return "a result's history leads to a leaf that it makes; make that outside";
    }
    return NULL;
}

static bool has_start(const tn_origin *origin) {
    return origin->own.exists || origin->base.exists;
}

static const char *find_obstacle(const study *s) {
    for (int i = 0; i < s->call->results.count; i++) {
        const tn_tensor *t = s->call->results.values[i];
        if (has_start(&s->history->origins[i]) &&
            (is_held_elsewhere(s, t) || is_held_elsewhere(s, t->base)))
            return keeps;
    }
    const char *why = NULL;
    for (size_t i = 0; !why && i < s->count; i++)
        why = s->entries[i].spent ? NULL : obstacle_in(s, &s->entries[i]);
    return why;
}

/* Segments */

/* A write to one result changes the history of the others that share its base. Until then a view
 * keeps its own node, through which other results may lead. */
static void find_origins(const study *s) {
    for (int i = 0; i < s->call->results.count; i++) {
        tn_tensor *t = s->call->results.values[i], *base = tn_base_of(t);
        if (t->id < s->call->first_id)
            continue;
        const entry *own = entry_of(s, t->node);
        bool shares = base->id > s->call->first_id && holders_of(s, base) > 1;
        const entry *shared = shares ? entry_of(s, base->node) : NULL;
        s->history->origins[i] = (tn_origin){.own.exists = own && !own->spent,
                                             .base.exists = shared && !shared->spent,
                                             .spent = own && own->spent};
    }
}

static void make_root(const study *s, tn_start start, const tn_tensor *t) {
    entry *e = start.exists ? entry_of(s, t->node) : NULL;
    if (e)
        e->root = e;
}

/* A node is a root if a result's history starts there, or if edges come to it from two segments. */
static int find_roots(const study *s) {
    for (int i = 0; i < s->call->results.count; i++) {
        tn_tensor *t = s->call->results.values[i];
        make_root(s, s->history->origins[i].own, t);
        make_root(s, s->history->origins[i].base, tn_base_of(t));
    }
    int roots = 0;
    for (size_t i = 0; i < s->count; i++) {
        entry *e = &s->entries[i], *root = e->root;
        if (!root)
            continue;
        roots += root == e;
        e->next = root->oldest;
        root->oldest = e;
        root->size++;
        root->edge_count += e->node->call.inputs.count;
        for (int k = 0; k < e->node->call.inputs.count; k++) {
            entry *older = entry_of(s, e->node->edges[k].node);
            if (older)
                older->root = !older->root || older->root == root ? root : older;
        }
    }
    return roots;
}

/* An edge to a leaf that is gone has no port. */
static bool needs_port(const study *s, const entry *root, const tn_node *next) {
    const entry *older = entry_of(s, next);
    return older ? older->root != root : next && next->id < s->call->first_id;
}

static tn_port port_for(const study *s, tn_edge edge, const tn_tensor *layout) {
    const entry *older = entry_of(s, edge.node);
    int argument = tn_table_find(&s->arguments, key_of(edge.node, edge.output));
    if (!older && argument < 0)
        return (tn_port){TN_PORT_CAPTURED, 0, {tn_retain(edge.node), edge.output, 0}, layout};
    return (tn_port){older ? TN_PORT_SEGMENT : TN_PORT_ARGUMENT,
                     older ? older->segment : argument,
                     {NULL, edge.output, 0},
                     layout};
}

/* Sets a step's links to ports. The table numbers the ports of all segments, this one's from
 * `first_port`. */
static tn_status link_ports(study *s, tn_segment *segment, const entry *e, int first_port) {
    const tn_step_back *step = &segment->steps[e->number];
    for (int k = 0; k < e->node->call.inputs.count; k++) {
        tn_edge edge = e->node->edges[k];
        step->links[k] = -1;
        if (!needs_port(s, e->root, edge.node))
            continue;
        uintptr_t key = key_of(edge.node, edge.output);
        if ((step->links[k] = tn_table_find(&s->ports, key) - first_port) >= 0)
            continue;
        step->links[k] = segment->port_count;
        segment->ports[segment->port_count++] = port_for(s, edge, step->model->values[k]);
        TN_TRY(tn_table_set(&s->ports, key, first_port + step->links[k]));
    }
    return TN_OK;
}

static void link_steps(const study *s, const tn_segment *segment, const entry *e) {
    for (int k = 0; k < e->node->call.inputs.count; k++) {
        const entry *older = entry_of(s, e->node->edges[k].node);
        if (older && older->root == e->root)
            segment->steps[e->number].links[k] = segment->port_count + older->number;
    }
}

static tn_status save_values(study *s, tn_segment *segment, const tn_node *node, int *slots) {
    for (int k = 0; k < tn_node_value_count(node); k++) {
        tn_tensor *value = node->values[k];
        int place = value->storage ? tn_table_find(&s->slots, (uintptr_t)value->storage) : -1;
        if (value->storage &&
            (place < segment->first_saved || s->saved[place]->conj != value->conj ||
             s->saved[place]->preference != value->preference ||
             !tn_same_elements(s->saved[place], value))) {
            TN_TRY(
                tn_reserve(&s->saved, &s->saved_capacity, s->saved_count + 1, sizeof(tn_tensor *)));
            TN_TRY(tn_status_of(s->saved[s->saved_count] = tn_result(tn_tensor_alias(value))));
            place = (int)s->saved_count++;
            segment->saved_count++;
            TN_TRY(tn_table_set(&s->slots, (uintptr_t)value->storage, place));
        }
        slots[k] = value->storage ? place - segment->first_saved : -1;
    }
    return TN_OK;
}

static tn_status add_step(study *s, tn_segment *segment, entry *e) {
    const tn_node *node = e->node;
    tn_step_back *step = &segment->steps[e->number = segment->step_count++];
    size_t inputs = (size_t)node->call.inputs.count, values = (size_t)tn_node_value_count(node);
    if (!(step->links = tn_arena_alloc(&segment->arena, (inputs + values) * sizeof(int), NULL)) ||
        !(step->model = tn_node_like(node)))
        return TN_ERROR_OUT_OF_MEMORY;
    step->slots = step->links + inputs;
    segment->saves |= node->saved != 0;
    return save_values(s, segment, node, step->slots);
}

static tn_status add_segment(study *s, entry *root, int *port_count) {
    tn_segment *segment = tn_object_new(sizeof *segment, finalize_segment);
    if (!segment)
        return TN_ERROR_OUT_OF_MEMORY;
    s->history->segments[root->segment = s->history->segment_count++] = segment;
    segment->first_saved = (int)s->saved_count;
    tn_arena *arena = &segment->arena;
    if (!(segment->steps =
              tn_arena_alloc(arena, (size_t)root->size * sizeof(tn_step_back), NULL)) ||
        !(segment->ports = tn_arena_alloc(arena, (size_t)root->edge_count * sizeof(tn_port), NULL)))
        return TN_ERROR_OUT_OF_MEMORY;
    for (entry *e = root->oldest; e; e = e->next) {
        TN_TRY(add_step(s, segment, e));
        TN_TRY(link_ports(s, segment, e, *port_count));
    }
    for (const entry *e = root->oldest; e; e = e->next)
        link_steps(s, segment, e);
    *port_count += segment->port_count;
    return TN_OK;
}

static void place_start(const study *s, tn_start *start, const tn_tensor *t) {
    if (start->exists)
        *start = (tn_start){true, entry_of(s, t->node)->segment, t->output};
}

static tn_status make_segments(study *s) {
    const tn_recorded_call *call = s->call;
    for (int i = call->aliases.count - 1; i >= 0; i--) {
        const tn_tensor *alias = call->aliases.values[i];
        TN_TRY(alias->node ? tn_table_set(&s->arguments, key_of(alias->node, alias->output), i)
                           : TN_OK);
    }
    if (!(s->history->segments = tn_calloc((size_t)find_roots(s), sizeof(tn_segment *))))
        return TN_ERROR_OUT_OF_MEMORY;
    int port_count = 0;
    for (size_t i = s->count; i-- > 0;)
        if (s->entries[i].root == &s->entries[i])
            TN_TRY(add_segment(s, &s->entries[i], &port_count));
    for (int i = 0; i < call->results.count; i++) {
        place_start(s, &s->history->origins[i].own, call->results.values[i]);
        place_start(s, &s->history->origins[i].base, tn_base_of(call->results.values[i]));
    }
    return TN_OK;
}

static tn_status run_study(study *s, tn_list **saved, const char **why_not) {
    int results = s->call->results.count;
    if (!(s->history->origins = tn_calloc((size_t)results, sizeof(tn_origin))))
        return TN_ERROR_OUT_OF_MEMORY;
    TN_TRY(list_nodes(s));
    TN_TRY(count_holders(s));
    find_origins(s);
    bool any = false;
    for (int i = 0; i < results; i++)
        any |= has_start(&s->history->origins[i]);
    if (any && (*why_not = find_obstacle(s)))
        return TN_OK;
    TN_TRY(any ? make_segments(s) : TN_OK);
    *saved = tn_list_of((tn_tensors){s->saved, (int)s->saved_count});
    return *saved ? TN_OK : tn_raised();
}

tn_status tn_study_history(tn_history *history, const tn_recorded_call *call, tn_list **saved,
                           const char **why_not) {
    study s = {.call = call, .history = history};
    tn_status status = run_study(&s, saved, why_not);
    tn_table *tables[] = {&s.places, &s.holders, &s.arguments, &s.ports, &s.slots};
    for (size_t i = 0; i < sizeof tables / sizeof *tables; i++)
        tn_table_free(tables[i]);
    tn_free(s.entries);
    tn_free(s.saved);
    return status;
}
