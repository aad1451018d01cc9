#include "core/storage.h"

#include "core/memory.h"

/* Data up to this size shares an allocation with its storage. */
#define INLINE_BYTES 768

static tn_storage *allocate(size_t bytes, uint64_t id, size_t room) {
    tn_storage *storage = tn_malloc(sizeof *storage + room);
    if (storage)
        *storage = (tn_storage){.references = 1, .bytes = bytes, .id = id, .device = TN_CPU};
    return storage;
}

tn_storage *tn_storage_bare(size_t bytes, uint64_t id) {
    return allocate(bytes, id, 0);
}

tn_storage *tn_storage_new(size_t bytes, uint64_t id) {
    if (bytes <= INLINE_BYTES) {
        tn_storage *storage = allocate(bytes, id, bytes + TN_ALIGNMENT);
        if (storage) {
            storage->data = (char *)(storage + 1) + -(uintptr_t)(storage + 1) % TN_ALIGNMENT;
            storage->inline_data = true;
            tn_count_bytes((ptrdiff_t)bytes);
        }
        return storage;
    }
    tn_storage *storage = tn_storage_bare(bytes, id);
    if (!storage)
        return NULL;
    storage->context = storage->data = tn_block_alloc(bytes);
    storage->release = tn_block_free;
    if (storage->data)
        return storage;
    tn_free(storage);
    return NULL;
}

void tn_storage_release(tn_storage *storage) {
    if (!storage || !tn_drop_reference(&storage->references))
        return;
    if (storage->inline_data)
        tn_count_bytes(-(ptrdiff_t)storage->bytes);
    if (storage->release)
        storage->release(storage->context);
    tn_free(storage);
}
