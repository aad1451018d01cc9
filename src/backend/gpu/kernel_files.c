/* An entry is one file: a header, the compiler's description, the source and the binary. A hash
 * names it, and the whole text is compared, so a clash of names is only a miss. Entries are spread
 * over folders that each have a share of the bound, so that keeping to it reads few names. */
#include "backend/gpu/kernel_files.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>
#include <zlib.h>

#define FOLDERS 64
#define FOLDER_BYTES (((off_t)1 << 30) / FOLDERS)
#define PREFIX "kernel-"

typedef struct {
    uint32_t compiler_size, source_size, binary_size, checksum;
} header;

static uint32_t checksum(const char *data, size_t size) {
    return (uint32_t)crc32_z(0, (const Bytef *)data, size);
}

static unsigned long long hash_text(const char *text) {
    size_t size = strlen(text);
    return (uint64_t)adler32_z(1, (const Bytef *)text, size) << 32 | checksum(text, size);
}

static bool cache_path(char *path) {
    const char *own = getenv("TENON_KERNEL_CACHE"), *xdg = getenv("XDG_CACHE_HOME");
    const char *home = getenv("HOME");
    int length = own                  ? snprintf(path, PATH_MAX, "%s", own)
                 : xdg && *xdg == '/' ? snprintf(path, PATH_MAX, "%s/tenon/kernels", xdg)
                 : home && *home      ? snprintf(path, PATH_MAX, "%s/.cache/tenon/kernels", home)
                                      : 0;
    return length > 0 && length < PATH_MAX - 8;
}

bool tn_keeps_kernel_files(void) {
    char path[PATH_MAX];
    return cache_path(path);
}

static void make_folders(char *path) {
    for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = 0;
        mkdir(path, 0700);
    }
    mkdir(path, 0700);
}

/* A binary is code, so it is taken only from where no other user can write. */
static int open_if_private(int folder, const char *name, int flags, struct stat *facts) {
    int file = openat(folder, name, flags | O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0 || (fstat(file, facts) == 0 && facts->st_uid == geteuid() &&
                     !(facts->st_mode & (S_IWGRP | S_IWOTH))))
        return file;
    close(file);
    return -1;
}

/* Opens an entry's folder and gives its name there, or returns -1. */
static int open_folder(const char *compiler, const char *source, bool create, char *name) {
    char path[PATH_MAX];
    if (!cache_path(path))
        return -1;
    unsigned long long hash = hash_text(source);
    snprintf(name, NAME_MAX, PREFIX "%016llx-%08x", hash, checksum(compiler, strlen(compiler)));
    snprintf(path + strlen(path), 8, "/%02x", (unsigned)(hash % FOLDERS));
    if (create)
        make_folders(path);
    struct stat facts;
    return open_if_private(AT_FDCWD, path, O_DIRECTORY, &facts);
}

static header header_for(const char *compiler, const char *source, tn_gpu_binary binary) {
    return (header){(uint32_t)strlen(compiler), (uint32_t)strlen(source), (uint32_t)binary.size,
                    checksum(binary.data, binary.size)};
}

static tn_gpu_binary read_entry(int file, size_t size, const char *compiler, const char *source) {
    size_t source_start = sizeof(header) + strlen(compiler), start = source_start + strlen(source);
    char *data = size > start && size <= FOLDER_BYTES ? malloc(size) : NULL;
    if (data && read(file, data, size) == (ssize_t)size) {
        header wanted = header_for(compiler, source, (tn_gpu_binary){data + start, size - start});
        if (memcmp(data, &wanted, sizeof wanted) == 0 &&
            memcmp(data + sizeof wanted, compiler, wanted.compiler_size) == 0 &&
            memcmp(data + source_start, source, wanted.source_size) == 0)
            return (tn_gpu_binary){memmove(data, data + start, size - start), size - start};
    }
    free(data);
    return (tn_gpu_binary){0};
}

tn_gpu_binary tn_load_kernel_file(const char *compiler, const char *source) {
    tn_gpu_binary binary = {0};
    char name[NAME_MAX];
    int folder = open_folder(compiler, source, false, name);
    if (folder < 0)
        return binary;
    struct stat facts;
    int file = open_if_private(folder, name, O_NOFOLLOW, &facts);
    close(folder);
    if (file >= 0) {
        binary = read_entry(file, (size_t)facts.st_size, compiler, source);
        futimens(file, NULL);
        close(file);
    }
    return binary;
}

/* Gives a file its name only once it is whole. */
static void write_whole(int folder, const char *name, const struct iovec *parts, int count) {
    static atomic_uint serial;
    char partial[NAME_MAX + 32];
    snprintf(partial, sizeof partial, "%s.%d.%u", name, (int)getpid(), serial++);
    int file = openat(folder, partial, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (file < 0)
        return;
    ssize_t left = -writev(file, parts, count);
    for (int i = 0; i < count; i++)
        left += (ssize_t)parts[i].iov_len;
    if (close(file) != 0 || left != 0 || renameat(folder, partial, folder, name) != 0)
        unlinkat(folder, partial, 0);
}

/* Removes the entry that was used longest ago if the folder is over its bound. */
static bool remove_oldest(DIR *folder) {
    char oldest[NAME_MAX + 1] = "";
    time_t oldest_time = 0;
    off_t total = 0;
    rewinddir(folder);
    for (const struct dirent *entry; (entry = readdir(folder));) {
        struct stat facts;
        if (strncmp(entry->d_name, PREFIX, strlen(PREFIX)) != 0 ||
            fstatat(dirfd(folder), entry->d_name, &facts, AT_SYMLINK_NOFOLLOW) != 0)
            continue;
        total += facts.st_size;
        if (!oldest[0] || facts.st_mtime < oldest_time) {
            snprintf(oldest, sizeof oldest, "%s", entry->d_name);
            oldest_time = facts.st_mtime;
        }
    }
    return total > FOLDER_BYTES && unlinkat(dirfd(folder), oldest, 0) == 0;
}

void tn_save_kernel_file(const char *compiler, const char *source, tn_gpu_binary binary) {
    char name[NAME_MAX];
    int folder = open_folder(compiler, source, true, name);
    if (folder < 0)
        return;
    header head = header_for(compiler, source, binary);
    const struct iovec parts[] = {{&head, sizeof head},
                                  {(void *)compiler, head.compiler_size},
                                  {(void *)source, head.source_size},
                                  {binary.data, binary.size}};
    write_whole(folder, name, parts, sizeof parts / sizeof *parts);
    DIR *listing = fdopendir(folder);
    while (listing && remove_oldest(listing))
        continue;
    if (listing)
        closedir(listing);
    else
        close(folder);
}

void tn_dump_kernel(const char *name, const char *source) {
    const char *wanted = getenv("TENON_DUMP_KERNELS");
    char path[PATH_MAX], file[NAME_MAX];
    if (!wanted || !*wanted || snprintf(path, sizeof path, "%s", wanted) >= (int)sizeof path)
        return;
    make_folders(path);
    int folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0)
        return;
    snprintf(file, sizeof file, "%.64s-%016llx.cu", name, hash_text(source));
    write_whole(folder, file, &(struct iovec){(void *)source, strlen(source)}, 1);
    close(folder);
}
