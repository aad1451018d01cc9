#include "core/storage.h"

#include "core/spare.h"

/* Data up to this size shares an allocation with its storage. */
#define INLINE_BYTES 768

static size_t inline_size(size_t bytes) {
    return sizeof(tn_storage) + TN_ALIGNMENT + bytes;
}

static inline tn_storage *allocate(size_t bytes, uint64_t id, size_t size) {
    tn_storage *storage = tn_spare_alloc(size);
    if (storage)
        *storage = (tn_storage){.references = 1, .bytes = bytes, .id = id, .device = TN_CPU};
    return storage;
}

tn_storage *tn_storage_bare(size_t bytes, uint64_t id) {
    return allocate(bytes, id, sizeof(tn_storage));
}

tn_storage *tn_storage_new(size_t bytes, uint64_t id) {
    if (bytes <= INLINE_BYTES) {
        tn_storage *storage = allocate(bytes, id, inline_size(bytes));
        if (storage) {
            storage->data = (char *)(storage + 1) + -(uintptr_t)(storage + 1) % TN_ALIGNMENT;
            storage->inline_data = true;
            tn_count_few_bytes((ptrdiff_t)bytes);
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
    tn_spare_free(storage, sizeof *storage);
    return NULL;
}

void tn_storage_release(tn_storage *storage) {
    if (!storage || !tn_drop_reference(&storage->references))
        return;
    if (storage->inline_data)
        tn_count_few_bytes(-(ptrdiff_t)storage->bytes);
    if (storage->release)
        storage->release(storage->context);
    tn_spare_free(storage, storage->inline_data ? inline_size(storage->bytes) : sizeof *storage);
}
