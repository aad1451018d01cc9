/* Opening the makers' libraries, and the settings that they run under. */
#include "backend/gpu/driver.h"
#include "core/memory.h"

#include <dlfcn.h>
#include <limits.h>
#include <string.h>
#include <tenon/gpu.h>

typedef struct folder {
    _Atomic(struct folder *) next;
    char path[];
} folder_entry;

static _Atomic(folder_entry *) folders;
static atomic_bool tf32;

tn_status tn_add_library_folder(const char *folder) {
    TN_TRY(tn_check_pointer("add_library_folder", "folder", folder));
    size_t bytes = strlen(folder) + 1;
    folder_entry *entry = tn_calloc(1, sizeof *entry + bytes), *next = NULL;
    if (!entry)
        return TN_ERROR_OUT_OF_MEMORY;
    memcpy(entry->path, folder, bytes);
    for (_Atomic(folder_entry *) *end = &folders;
         !atomic_compare_exchange_strong(end, &next, entry); next = NULL)
        end = &next->next;
    return TN_OK;
}

static void *open_in(const char *folder, const char *name) {
    char path[PATH_MAX];
    bool fits = snprintf(path, sizeof path, "%s/%s", folder, name) < (int)sizeof path;
    return fits ? dlopen(path, RTLD_LAZY) : NULL;
}

void *tn_open_library(const char *name) {
    void *library = dlopen(name, RTLD_LAZY | RTLD_NOLOAD);
    for (folder_entry *entry = folders; entry && !library; entry = entry->next)
        library = open_in(entry->path, name);
    library = library ? library : dlopen(name, RTLD_LAZY);
    return library ? library : open_in("/usr/local/cuda/lib64", name);
}

bool tn_find_function(void *library, const char *name, void *slot) {
    void *function = dlsym(library, name);
    memcpy(slot, &function, sizeof function);
    return function != NULL;
}

void tn_set_allow_tf32(bool allow) {
    tf32 = allow;
}

bool tn_get_allow_tf32(void) {
    return tf32;
}
