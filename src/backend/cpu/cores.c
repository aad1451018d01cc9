/* Reads the CPU affinity, and the quotas of control groups of version 1 and 2. */
#include "backend/cpu/cores.h"

#include <limits.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int lesser(int a, int b) {
    return a < b ? a : b;
}

/* Field number `field` of a file's first line; 0 if it is missing or no number, such as "max". */
static long long read_field(const char *folder, const char *name, int field) {
    char path[PATH_MAX], line[64];
    if (snprintf(path, sizeof path, "%s/%s", folder, name) >= (int)sizeof path)
        return 0;
    FILE *file = fopen(path, "re");
    if (!file)
        return 0;
    char *rest = fgets(line, sizeof line, file);
    fclose(file);
    long long value = 0;
    for (int i = 0; rest && i <= field; i++)
        value = strtoll(rest, &rest, 10);
    return value;
}

static int group_quota(const char *folder, bool version_2) {
    long long quota = read_field(folder, version_2 ? "cpu.max" : "cpu.cfs_quota_us", 0);
    if (quota <= 0)
        return INT_MAX;
    long long period =
        version_2 ? read_field(folder, "cpu.max", 1) : read_field(folder, "cpu.cfs_period_us", 0);
    return period > 0 && quota / period < INT_MAX ? (int)((quota - 1) / period + 1) : INT_MAX;
}

/* Goes up to the root of the mount, which in a container is often the group itself. */
static int inherited_quota(const char *mount, char *group, bool version_2) {
    int cores = INT_MAX;
    for (;;) {
        char folder[PATH_MAX];
        int length =
            snprintf(folder, sizeof folder, "%s%s%s", mount, version_2 ? "" : "/cpu", group);
        if (length < (int)sizeof folder)
            cores = lesser(cores, group_quota(folder, version_2));
        char *slash = strrchr(group, '/');
        if (!slash)
            return cores;
        *slash = '\0';
    }
}

static bool lists_cpu(char *controllers) {
    for (const char *name; (name = strsep(&controllers, ","));)
        if (strcmp(name, "cpu") == 0)
            return true;
    return false;
}

int tn_quota_cores(const char *membership, const char *mount) {
    int cores = INT_MAX;
    FILE *file = fopen(membership, "re");
    if (!file)
        return cores;
    /* A line is "number:controllers:group", with no controllers in version 2. */
    for (char line[PATH_MAX]; fgets(line, sizeof line, file);) {
        line[strcspn(line, "\n")] = '\0';
        char *group = line;
        strsep(&group, ":");
        char *controllers = strsep(&group, ":");
        if (!group)
            continue;
        bool version_2 = !*controllers;
        if (version_2 || lists_cpu(controllers))
            cores = lesser(cores, inherited_quota(mount, group, version_2));
    }
    fclose(file);
    return cores;
}

int tn_usable_cores(void) {
    cpu_set_t set;
    int cores = sched_getaffinity(0, sizeof set, &set) == 0 ? CPU_COUNT(&set)
                                                            : (int)sysconf(_SC_NPROCESSORS_ONLN);
    cores = lesser(cores, tn_quota_cores("/proc/self/cgroup", "/sys/fs/cgroup"));
    return cores > 1 ? cores : 1;
}

int64_t tn_core_cache_bytes(void) {
    const int64_t least = 512 << 10, most = 2 << 20;
    int64_t bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
    return bytes < least ? least : bytes > most ? most : bytes;
}
