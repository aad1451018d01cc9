/* The caching allocator. A GPU has one queue, so a freed block can be handed out again at once:
 * its next user comes after its last. */
#include "backend/gpu/state.h"
#include "core/memory.h"

#include <tenon/gpu.h>

#define HOST_CACHE_LIMIT ((size_t)1 << 30)

typedef struct {
    tn_link link; /* among the cached blocks, the work space, or a graph's blocks */
    tn_link by_size;
    tn_gpu_heap *heap;
    char *address;
    size_t bytes, capacity;
} block;

static tn_gpu_heap *heap_of(tn_gpu *gpu, tn_device space) {
    return &gpu->state->heaps[space == TN_PINNED ? 1 : space == TN_MANAGED ? 2 : 0];
}

void tn_gpu_start_heaps(tn_gpu *gpu) {
    const tn_device spaces[] = {gpu->device, TN_PINNED, TN_MANAGED};
    for (size_t i = 0; i < sizeof spaces / sizeof *spaces; i++) {
        tn_gpu_heap *heap = heap_of(gpu, spaces[i]);
        heap->gpu = gpu;
        heap->space = spaces[i];
        heap->info.cache_limit = gpu->state->memory_bytes / 2;
        if ((i > 0 || gpu->is_cpu) && heap->info.cache_limit > HOST_CACHE_LIMIT)
            heap->info.cache_limit = HOST_CACHE_LIMIT;
        heap->cached = (tn_link){&heap->cached, &heap->cached};
        heap->work_space = (tn_link){&heap->work_space, &heap->work_space};
        for (tn_link *ring = heap->classes; ring < heap->classes + TN_SIZE_CLASSES; ring++)
            *ring = (tn_link){ring, ring};
    }
}

static void uncache(block *b) {
    tn_ring_remove(&b->link);
    tn_ring_remove(&b->by_size);
    b->heap->info.cached_bytes -= b->capacity;
}

static void give_to_driver(block *b) {
    tn_gpu *gpu = b->heap->gpu;
    gpu->state->driver->free(gpu, b->heap->space, b->address);
    tn_free(b);
}

static void shrink_cache(tn_gpu_heap *heap, size_t bytes) {
    while (heap->info.cached_bytes > bytes) {
        block *oldest = (block *)heap->cached.newer;
        uncache(oldest);
        give_to_driver(oldest);
    }
}

void tn_gpu_empty_heaps(tn_gpu *gpu) {
    for (size_t i = 0; i < sizeof gpu->state->heaps / sizeof *gpu->state->heaps; i++)
        shrink_cache(&gpu->state->heaps[i], 0);
}

static tn_status ask_driver(tn_gpu_heap *heap, size_t capacity, char **address) {
    tn_gpu *gpu = heap->gpu;
    TN_TRY(gpu->state->driver->allocate(gpu, heap->space, capacity, address));
    if (*address)
        return TN_OK;
    tn_gpu_empty_heaps(gpu);
    return gpu->state->driver->allocate(gpu, heap->space, capacity, address);
}

static block *fail_no_room(const tn_gpu_heap *heap, size_t bytes) {
    tn_fail(TN_ERROR_OUT_OF_MEMORY, "allocate",
            "out of memory on %s: %zu bytes asked for, with %zu in use",
            tn_device_name(heap->space), bytes, heap->info.live_bytes);
    return NULL;
}

static block *new_block(tn_gpu_heap *heap, size_t bytes, size_t capacity) {
    block *b = tn_malloc(sizeof *b);
    if (!b)
        return NULL;
    *b = (block){.heap = heap, .capacity = capacity};
    tn_status status = ask_driver(heap, capacity, &b->address);
    if (b->address)
        return b;
    tn_free(b);
    return status ? NULL : fail_no_room(heap, bytes);
}

static block *hand_out(block *b, size_t bytes) {
    tn_memory_info *info = &b->heap->info;
    info->live_bytes += b->bytes = bytes;
    if (info->live_bytes > info->peak_bytes)
        info->peak_bytes = info->live_bytes;
    return b;
}

/* The latest cached block of that size, or the one at `address` if that is given. NULL if none. */
static block *take_cached(tn_gpu_heap *heap, size_t bytes, const char *address) {
    size_t capacity;
    tn_link *ring = &heap->classes[tn_size_class(bytes, &capacity)];
    for (tn_link *link = ring->older; link != ring; link = link->older) {
        block *b = (block *)((char *)link - offsetof(block, by_size));
        if (address && b->address != address)
            continue;
        uncache(b);
        heap->info.cache_hits++;
        return hand_out(b, bytes);
    }
    return NULL;
}

static block *take_block(tn_gpu_heap *heap, size_t bytes) {
    if (bytes > PTRDIFF_MAX / 2)
        return fail_no_room(heap, bytes);
    block *b = take_cached(heap, bytes, NULL);
    if (b)
        return b;
    size_t capacity;
    tn_size_class(bytes, &capacity);
    if (!(b = new_block(heap, bytes, capacity)))
        return NULL;
    heap->info.cache_misses++;
    return hand_out(b, bytes);
}

static void put_block(block *b) {
    tn_gpu_heap *heap = b->heap;
    tn_gpu_graph *capture = heap->gpu->state->capture;
    if (capture && !capture->is_rehearsal) {
        tn_ring_add(&capture->blocks, &b->link);
        return;
    }
    heap->info.live_bytes -= b->bytes;
    if (b->capacity > heap->info.cache_limit) {
        give_to_driver(b);
        return;
    }
    shrink_cache(heap, heap->info.cache_limit - b->capacity);
    size_t capacity;
    tn_ring_add(&heap->cached, &b->link);
    tn_ring_add(&heap->classes[tn_size_class(b->capacity, &capacity)], &b->by_size);
    heap->info.cached_bytes += capacity;
}

void tn_gpu_free_blocks(tn_link *blocks) {
    while (blocks->older != blocks) {
        block *newest = (block *)blocks->older;
        tn_ring_remove(&newest->link);
        put_block(newest);
    }
}

static void release_storage(void *context) {
    tn_gpu *gpu = ((block *)context)->heap->gpu;
    if (tn_gpu_try_enter(gpu)) {
        put_block(context);
        tn_gpu_leave(gpu, TN_OK);
    }
}

static void attach(tn_storage *storage, block *b) {
    if (!b)
        return;
    storage->data = b->address;
    storage->device = b->heap->space;
    storage->release = release_storage;
    storage->context = b;
}

tn_status tn_gpu_allocate(tn_storage *storage, tn_device space) {
    tn_gpu *gpu = tn_gpu_open(space);
    if (!gpu || tn_gpu_enter(gpu))
        return tn_raised();
    block *b = take_block(heap_of(gpu, space), storage->bytes);
    attach(storage, b);
    return tn_gpu_leave(gpu, b ? TN_OK : tn_raised());
}

bool tn_gpu_reclaim(tn_storage *storage, tn_device space, const char *address) {
    tn_gpu *gpu = address ? tn_gpu_if_open(tn_device_for(space)) : NULL;
    if (!gpu || !tn_gpu_try_enter(gpu))
        return false;
    attach(storage, take_cached(heap_of(gpu, space), storage->bytes, address));
    tn_gpu_leave(gpu, TN_OK);
    return storage->data != NULL;
}

char *tn_gpu_alloc(tn_gpu *gpu, size_t bytes) {
    if (tn_gpu_enter(gpu))
        return NULL;
    tn_gpu_heap *heap = heap_of(gpu, gpu->device);
    block *b = take_block(heap, bytes);
    if (b)
        tn_ring_add(&heap->work_space, &b->link);
    tn_gpu_leave(gpu, TN_OK);
    return b ? b->address : NULL;
}

void tn_gpu_free(tn_gpu *gpu, char *address) {
    if (!address || !tn_gpu_try_enter(gpu))
        return;
    /* Work space is freed soon after it is taken, so the search is short. */
    tn_link *link = heap_of(gpu, gpu->device)->work_space.older;
    while (((block *)link)->address != address)
        link = link->older;
    tn_ring_remove(link);
    put_block((block *)link);
    tn_gpu_leave(gpu, TN_OK);
}

tn_memory_info tn_device_memory_stats(tn_device space) {
    if (space == TN_CPU)
        return tn_memory_stats();
    tn_memory_info info = {0};
    tn_gpu *gpu = (unsigned)space < TN_DEVICE_LIMIT ? tn_gpu_if_open(tn_device_for(space)) : NULL;
    if (gpu && tn_gpu_try_enter(gpu)) {
        info = heap_of(gpu, space)->info;
        tn_gpu_leave(gpu, TN_OK);
    }
    return info;
}

tn_status tn_reset_device_peak_memory(tn_device space) {
    tn_gpu *gpu;
    TN_TRY(tn_gpu_of("reset_device_peak_memory", space, &gpu));
    if (space == TN_CPU)
        tn_reset_peak_memory();
    if (!gpu)
        return TN_OK;
    TN_TRY(tn_gpu_enter(gpu));
    tn_memory_info *info = &heap_of(gpu, space)->info;
    info->peak_bytes = info->live_bytes;
    return tn_gpu_leave(gpu, TN_OK);
}

tn_status tn_set_device_cache_limit(tn_device space, size_t bytes) {
    tn_gpu *gpu;
    TN_TRY(tn_gpu_of("set_device_cache_limit", space, &gpu));
    if (space == TN_CPU)
        tn_set_cache_limit(bytes);
    if (!gpu)
        return TN_OK;
    TN_TRY(tn_gpu_enter(gpu));
    heap_of(gpu, space)->info.cache_limit = bytes;
    shrink_cache(heap_of(gpu, space), bytes);
    return tn_gpu_leave(gpu, TN_OK);
}
