/* Where a view lies in its base, as ops on values of any layout. The base is flattened in the order
 * of its memory, and the view is then an affine map on that one axis. */
#include "graph/write.h"
#include "ops/rules.h"
#include "ops/view.h"

#include <stdlib.h>

typedef struct {
    const tn_tensor *base, *view;
    int64_t order[TN_MAX_RANK]; /* the base's axes, from the slowest */
    int parts;                  /* 2 where a real view sees a complex base */
    tn_map map;
} window;

/* The place in the flattened base of the element at a storage offset of the view's. */
static int64_t place_of(const window *w, int64_t offset) {
    const tn_tensor *base = w->base;
    int64_t rest = offset / w->parts - base->offset, place = 0;
    for (int axis = 0; axis < base->rank; axis++)
        if (base->strides[axis] < 0)
            rest -= (base->shape[axis] - 1) * base->strides[axis];
    for (int i = 0; i < base->rank; i++) {
        int64_t size = base->shape[w->order[i]], stride = base->strides[w->order[i]];
        if (size == 1 || stride == 0)
            continue;
        int64_t index = rest / llabs(stride);
        rest %= llabs(stride);
        place = place * size + (stride < 0 ? size - 1 - index : index);
    }
    return place * w->parts + offset % w->parts;
}

static void locate(window *w, const tn_tensor *base, const tn_tensor *view) {
    w->base = base;
    w->view = view;
    w->parts = view->dtype == base->dtype ? 1 : 2;
    tn_stride_order(tn_shape_of(base), base->strides, w->order);
    tn_map_begin(&w->map, TN_SHAPE(base->count * w->parts));
    int64_t start = w->map.entries[0].start = view->count ? place_of(w, view->offset) : 0;
    for (int i = 0; i < view->rank; i++) {
        bool steps = view->count && view->shape[i] > 1 && view->strides[i];
        tn_map_add(&w->map, steps ? 0 : -1, view->shape[i],
                   steps ? place_of(w, view->offset + view->strides[i]) - start : 0);
    }
}

static tn_tensor *conj_if(bool conjugate, tn_tensor *x) {
    return conjugate ? tn_conj(x) : x;
}

static tn_tensor *flatten(const window *w, tn_tensor *whole) {
    tn_tensor *x =
        tn_permute_dims(conj_if(w->base->conj, whole), (tn_ints){w->order, w->base->rank});
    x = tn_reshape(x, TN_SHAPE(w->base->count));
    return w->parts == 2 ? tn_flatten(tn_view_as_real(x), 0, 1) : x;
}

static tn_tensor *unflatten(const window *w, tn_tensor *flat) {
    int rank = w->base->rank;
    int64_t shape[TN_MAX_RANK], inverse[TN_MAX_RANK];
    for (int i = 0; i < rank; i++) {
        shape[i] = w->base->shape[w->order[i]];
        inverse[w->order[i]] = i;
    }
    if (w->parts == 2)
        flat = tn_complex_from_pairs(tn_reshape(flat, TN_SHAPE(w->base->count, 2)));
    /* The axes go back in their order last, under the name that tn_grad_fn then gives. */
    tn_map map;
    tn_map_begin(&map, (tn_ints){shape, rank});
    for (int axis = 0; axis < rank; axis++)
        tn_map_keep(&map, (int)inverse[axis]);
    return tn_apply_map("copy_from",
                        tn_reshape(conj_if(w->base->conj, flat), (tn_ints){shape, rank}), &map);
}

tn_tensor *tn_window_read(tn_tensor *whole, const tn_tensor *base, const tn_tensor *view) {
    window w;
    locate(&w, base, view);
    return conj_if(view->conj, tn_apply_map("view", flatten(&w, whole), &w.map));
}

tn_tensor *tn_window_update(tn_tensor *whole, tn_tensor *part, const tn_tensor *base,
                            const tn_tensor *view) {
    if (view->count == 0)
        return whole;
    window w;
    if (view == base) { /* flattening might copy the gradient */
        tn_map_begin(&w.map, tn_shape_of(base));
        for (int axis = 0; axis < base->rank; axis++)
            tn_map_keep(&w.map, axis);
        return tn_apply_map("copy_from", tn_apply_update(whole, part, &w.map), &w.map);
    }
    locate(&w, base, view);
    return unflatten(&w, tn_apply_update(flatten(&w, whole), conj_if(view->conj, part), &w.map));
}
