/* The atomic replacement behind every save. */
#include "io/file.h"

#include "core/error.h"
#include "core/object.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_LINKS = 40 };

static tn_status fail_errno(const tn_file *file) {
    return tn_fail_system(file->op, file->path, errno);
}

tn_status tn_file_write(const tn_file *file, const void *data, size_t bytes) {
    return !bytes || fwrite(data, 1, bytes, file->stream) == bytes ? TN_OK : fail_errno(file);
}

/* Runs `use` on `descriptor`, which may be the -1 of a failed open, and closes it. */
static tn_status use_and_close(tn_file *file, int descriptor, tn_file_fn *use, void *context) {
    if (descriptor < 0)
        return fail_errno(file);
    file->stream = fdopen(descriptor, "wb");
    if (!file->stream) {
        tn_status status = fail_errno(file);
        close(descriptor);
        return status;
    }
    tn_status status = use(file, context);
    return fclose(file->stream) && !status ? fail_errno(file) : status;
}

/* Puts `name` in place of the last part of `path`, or of all of it if `name` is absolute. */
static bool replace_name(char path[PATH_MAX], const char *name) {
    const char *slash = strrchr(path, '/');
    size_t kept = slash && name[0] != '/' ? (size_t)(slash - path) + 1 : 0;
    size_t bytes = strlen(name) + 1;
    if (kept + bytes > PATH_MAX) {
        errno = ENAMETOOLONG;
        return false;
    }
    memcpy(path + kept, name, bytes);
    return true;
}

/* The path at the end of any links, which need not exist: renaming onto a link would cut it. */
static bool follow_links(const char *path, char target[PATH_MAX]) {
    char link[PATH_MAX];
    target[0] = 0;
    for (int i = 0; i < MAX_LINKS; i++, path = link) {
        if (!replace_name(target, path))
            return false;
        ssize_t length = readlink(target, link, sizeof link - 1);
        if (length < 0)
            return true;
        link[length] = 0;
    }
    errno = ELOOP;
    return false;
}

/* Creates a file of a new name in the folder of `path`, and leaves that name in `path`. */
static int create_beside(char path[PATH_MAX], mode_t mode) {
    static atomic_uint counter;
    int descriptor;
    do {
        char name[64];
        (void)snprintf(name, sizeof name, ".tenon-%ld-%u.tmp", (long)getpid(), counter++);
        if (!replace_name(path, name))
            return -1;
        descriptor = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    } while (descriptor < 0 && errno == EEXIST);
    return descriptor;
}

typedef struct {
    tn_file_fn *writer;
    void *context;
    const struct stat *old; /* NULL if the path is new */
} replacement;

/* Only root may give a file away, and some file systems have no modes. Neither spoils a save. */
static void keep_permissions(int descriptor, const struct stat *old) {
    bool same_group = !fchown(descriptor, old->st_uid, old->st_gid) ||
                      !fchown(descriptor, (uid_t)-1, old->st_gid);
    /* Another group gets no more than everyone had. */
    mode_t allowed = same_group ? 0777 : 0707 | (old->st_mode & 07) << 3;
    (void)fchmod(descriptor, old->st_mode & allowed);
}

static tn_status write_to_disk(const tn_file *file, void *context) {
    const replacement *job = context;
    if (job->old)
        keep_permissions(fileno(file->stream), job->old);
    TN_TRY(job->writer(file, job->context));
    return fflush(file->stream) || fsync(fileno(file->stream)) ? fail_errno(file) : TN_OK;
}

/* Makes a rename outlast a power cut. Where a folder cannot be synced, the file is still whole. */
static void sync_folder(char path[PATH_MAX]) {
    int folder = replace_name(path, ".") ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (folder >= 0) {
        (void)fsync(folder);
        close(folder);
    }
}

static tn_status replace_file(tn_file *file, replacement *job) {
    char target[PATH_MAX], temporary[PATH_MAX];
    if (!follow_links(file->path, target) || (job->old && access(target, W_OK)))
        return fail_errno(file);
    memcpy(temporary, target, strlen(target) + 1);
    int descriptor = create_beside(temporary, job->old ? 0600 : 0666);
    tn_status status = use_and_close(file, descriptor, write_to_disk, job);
    if (!status && rename(temporary, target))
        status = fail_errno(file);
    if (!status)
        sync_folder(target);
    else if (descriptor >= 0)
        unlink(temporary);
    return status;
}

tn_status tn_write_file(const char *op, const char *path, tn_file_fn *writer, void *context) {
    TN_TRY(tn_check_no_pending_error(op));
    TN_TRY(tn_check_pointer(op, "path", path));
    tn_file file = {.op = op, .path = path};
    struct stat old;
    bool exists = stat(path, &old) == 0;
    if (exists && !S_ISREG(old.st_mode))
        return use_and_close(&file, open(path, O_WRONLY | O_CLOEXEC), writer, context);
    return replace_file(&file, &(replacement){writer, context, exists ? &old : NULL});
}
