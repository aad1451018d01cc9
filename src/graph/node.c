/* Recording nodes, and giving back what they saved. */
#include "graph/node.h"

#include "core/memory.h"
#include "core/storage.h"
#include "graph/checkpoint.h"

#include <string.h>
#include <tenon/view.h>

static void release_values(tn_node *node) {
    for (int i = 0; i < tn_node_value_count(node); i++) {
        if (node->values[i] && node->values[i]->storage)
            tn_counter_add(&node->values[i]->storage->savers, -1);
        tn_release(node->values[i]);
        node->values[i] = NULL;
    }
}

static void finalize_node(void *object) {
    tn_node *node = object;
    if (!node->freed)
        release_values(node);
    for (int i = 0; i < node->call.inputs.count; i++)
        tn_release(node->edges[i].node);
    if (node->call.op && node->call.op->holds_handle)
        tn_release(*(void *const *)node->call.attrs);
    tn_release(node->hooks);
    tn_release(node->checkpoint);
}

tn_node *tn_leaf_node_new(size_t bytes) {
    tn_node *node = tn_object_new(bytes, finalize_node);
    if (node)
        node->id = tn_new_id();
    return node;
}

tn_node *tn_spent_node_new(const char *name) {
    static const tn_op no_op;
    tn_node *node = tn_leaf_node_new(sizeof *node);
    if (node) {
        node->call = (tn_call){.op = &no_op, .name = name, .output_count = 1};
        node->freed = true;
    }
    return node;
}

/* A node with its arrays and attrs behind it in one allocation. */
static tn_node *node_new(const tn_call *call) {
    size_t inputs = (size_t)call->inputs.count, values = inputs + (size_t)call->output_count;
    tn_node *node =
        tn_leaf_node_new(sizeof *node + inputs * sizeof(tn_edge) +
                         values * (sizeof(tn_tensor *) + sizeof(long)) + call->attrs_size);
    if (!node)
        return NULL;
    node->edges = (tn_edge *)(node + 1);
    node->values = (tn_tensor **)(node->edges + inputs);
    node->versions = (long *)(node->values + values);
    node->call = tn_call_on(call, node->values);
    if (call->attrs_size)
        node->call.attrs = memcpy(node->versions + values, call->attrs, call->attrs_size);
    if (call->op->holds_handle)
        tn_retain(*(void *const *)call->attrs);
    return node;
}

static bool is_saved(const tn_node *node, int value) {
    if (value == tn_node_value_count(node) - 1 && node->saved & TN_SAVE_LAST_OUTPUT)
        return true;
    return node->saved & (value < node->call.inputs.count ? TN_SAVE_INPUT(value) : TN_SAVE_OUTPUTS);
}

static tn_status choose_saved(tn_node *node, const tn_call *call) {
    if (!call->op->saves)
        return TN_OK;
    bool few[16];
    bool *wanted = call->inputs.count <= 16 ? few : tn_malloc((size_t)call->inputs.count);
    if (!wanted)
        return TN_ERROR_OUT_OF_MEMORY;
    bool tangents = false;
    for (int i = 0; i < call->inputs.count; i++) {
        wanted[i] = node->edges[i].node != NULL;
        tangents |= call->inputs.values[i]->tangent && !call->inputs.values[i]->level;
    }
    node->saved = call->op->saves(call, wanted);
    if (wanted != few)
        tn_free(wanted);
    /* An output's own tangent has this node in its history, so keeping it would close a cycle. */
    node->recompute = tangents && (node->saved & TN_SAVE_OUTPUTS);
    if (node->recompute)
        node->saved = ~(TN_SAVE_OUTPUTS | TN_SAVE_LAST_OUTPUT);
    return TN_OK;
}

/* A write to memory that is on loan moves no version, so such a value is saved as a copy. */
static tn_tensor *save(tn_tensor *value) {
    tn_storage *storage = value->storage;
    if (storage && !tn_storage_claim(&storage->savers, &storage->borrowers)) {
        tn_tensor *copy = tn_claim(tn_copy(value)), *saved = copy->error ? NULL : save(copy);
        tn_release(copy);
        return saved;
    }
    tn_tensor *snapshot = tn_snapshot(value, true);
    if (storage && !snapshot)
        tn_counter_add(&storage->savers, -1);
    return snapshot;
}

static tn_status fill_node(tn_node *node, const tn_call *call, const tn_level *level,
                           tn_tensor *const *outputs) {
    int input_count = call->inputs.count;
    for (int i = 0; i < input_count; i++) {
        const tn_tensor *input = call->inputs.values[i];
        if (input->level == level)
            node->edges[i] = (tn_edge){tn_retain(input->node), input->output, tn_device_of(input)};
    }
    TN_TRY(choose_saved(node, call));
    if (node->saved && tn_this_thread.checkpoint)
        TN_TRY(tn_checkpoint_join(node, level));
    for (int i = 0; i < tn_node_value_count(node); i++) {
        tn_tensor *value = i < input_count ? call->inputs.values[i] : outputs[i - input_count];
        bool keep = is_saved(node, i) && !node->checkpoint;
        if (!(node->values[i] = keep ? save(value) : tn_tensor_meta(value)))
            return TN_ERROR_OUT_OF_MEMORY;
        value = keep ? node->values[i] : value;
        node->versions[i] = value->storage ? value->storage->version : 0;
    }
    return TN_OK;
}

tn_status tn_record(const tn_call *call, const tn_level *level, tn_tensor *const *outputs) {
    tn_node *node = node_new(call);
    tn_status status = node ? fill_node(node, call, level, outputs) : TN_ERROR_OUT_OF_MEMORY;
    for (int i = 0; !status && i < call->output_count; i++)
        if (tn_is_differentiable(outputs[i])) {
            outputs[i]->node = tn_retain(node);
            outputs[i]->output = i;
        }
    tn_release(node);
    return status;
}

tn_node *tn_node_like(const tn_node *model) {
    tn_node *node = node_new(&model->call);
    if (!node)
        return NULL;
    node->saved = model->saved;
    for (int i = 0; i < model->call.inputs.count; i++)
        node->edges[i] = (tn_edge){NULL, model->edges[i].output, model->edges[i].space};
    for (int i = 0; i < tn_node_value_count(node); i++)
        if (!(node->values[i] = tn_tensor_meta(model->values[i]))) {
            tn_release(node);
            return NULL;
        }
    return node;
}

void tn_node_keep(tn_node *node, int place, tn_tensor *value) {
    tn_release(node->values[place]);
    node->values[place] = value;
    node->versions[place] = value->storage->version;
    tn_counter_add(&value->storage->savers, 1);
}

static tn_status fail_changed(const tn_node *node, int value) {
    const tn_call *call = &node->call;
    if (value >= call->inputs.count)
        return tn_fail(
            TN_ERROR_NO_DERIVATIVE, call->name,
            "its result, of shape %s, was changed in place before backward; change a copy",
            TN_SHAPE_TEXT(node->values[value]));
    return tn_fail(TN_ERROR_NO_DERIVATIVE, call->name,
                   "its input %d, of shape %s, was changed in place before backward; change a copy",
                   value, TN_SHAPE_TEXT(node->values[value]));
}

/* Outputs are saved without their history, which a recorded backward pass needs. */
static tn_status restore_outputs(tn_node *node, tn_tensor **outputs) {
    if (node->recompute)
        return tn_apply_all(&node->call, outputs);
    for (int i = 0; i < node->call.output_count; i++) {
        if (!tn_is_differentiable(outputs[i]))
            continue;
        if (!(outputs[i] = tn_give(tn_snapshot(outputs[i], false))))
            return TN_ERROR_OUT_OF_MEMORY;
        outputs[i]->node = tn_retain(node);
        outputs[i]->output = i;
    }
    return TN_OK;
}

tn_tensor *const *tn_node_values(tn_node *node) {
    if (node->freed) {
        tn_fail(TN_ERROR_NO_DERIVATIVE, node->call.name,
                "an earlier backward freed what it saved; give that one retain_graph");
        return NULL;
    }
    if (node->checkpoint && !(node = tn_checkpoint_twin(node)))
        return NULL;
    for (int i = 0; i < tn_node_value_count(node); i++) {
        const tn_storage *storage = node->values[i]->storage;
        if (storage && storage->version != node->versions[i] && fail_changed(node, i))
            return NULL;
    }
    if (!node->recompute && (!(node->saved & TN_SAVE_OUTPUTS) || tn_this_thread.modes.no_grad))
        return node->values;
    tn_tensor **values = tn_scope_alloc((size_t)tn_node_value_count(node), sizeof(tn_tensor *));
    if (!values)
        return NULL;
    memcpy(values, node->values, (size_t)tn_node_value_count(node) * sizeof(tn_tensor *));
    return restore_outputs(node, values + node->call.inputs.count) ? NULL : values;
}

void tn_node_free_values(tn_node *node) {
    if (!node->saved || tn_is_replaying())
        return;
    release_values(node);
    tn_release(node->checkpoint);
    node->checkpoint = NULL;
    node->freed = true;
}
