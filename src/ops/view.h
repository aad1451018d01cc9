/* The one op behind every view but reshape: an affine map from the view's indices to its source's.
 */
#ifndef TN_OPS_VIEW_H
#define TN_OPS_VIEW_H

#include "graph/op.h"

/* Entry i describes axis i of the view, and also axis i of the source. */
typedef struct {
    int64_t size; /* of the view's axis */
    int64_t step; /* along `axis` and `twin` for each step along the view's axis */
    int32_t axis; /* of the source; -1 for a new or broadcast axis */
    int32_t twin; /* a second such axis, for a diagonal; else -1 */
    int64_t source_size;
    int64_t start; /* the source's index at the view's first element */
} tn_map_entry;

typedef struct {
    int rank;
    int source_rank;
    tn_map_entry entries[TN_MAX_RANK];
} tn_map;

/* Starts a map from `source` with no axes, and every start at 0. */
static inline void tn_map_begin(tn_map *map, tn_ints source) {
    map->rank = 0;
    map->source_rank = source.count;
    for (int i = 0; i < source.count; i++)
        map->entries[i] = (tn_map_entry){.source_size = source.values[i]};
}

/* Appends an axis to the view. Axes past TN_MAX_RANK are counted, and make tn_apply_map fail. */
static inline void tn_map_add(tn_map *map, int axis, int64_t size, int64_t step) {
    int place = map->rank++;
    if (place >= TN_MAX_RANK)
        return;
    tn_map_entry *entry = &map->entries[place];
    if (place >= map->source_rank)
        *entry = (tn_map_entry){0};
    entry->size = size;
    entry->step = size > 1 ? step : 1;
    entry->axis = axis;
    entry->twin = -1;
}

/* Appends an axis of the source, whole. */
static inline void tn_map_keep(tn_map *map, int axis) {
    tn_map_add(map, axis, map->entries[axis].source_size, 1);
}

/* Appends `start:stop:step` of an axis, with Python's rules; raises if `step` is 0. */
tn_status tn_map_slice(const char *op, tn_map *map, int axis, int64_t start, int64_t stop,
                       int64_t step);

/* Fixes an axis of the source at `index`; raises if there is no such index. */
tn_status tn_map_select(const char *op, tn_map *map, int axis, int64_t index);

/* The view of `x` through a map that stays inside it. */
tn_tensor *tn_apply_map(const char *name, tn_tensor *x, const tn_map *map);

/* tn_permute_dims of a valid tensor, with a valid list of all its axes. */
tn_tensor *tn_permute(const char *op, tn_tensor *x, const int64_t *axes);

/* `x` with the elements that the map names, each at most once, replaced by those of `part`. */
tn_tensor *tn_apply_update(tn_tensor *x, tn_tensor *part, const tn_map *map);

#endif
