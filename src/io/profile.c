/* A profile as a table, and as a Chrome trace. */
#include "graph/profile.h"

#include "core/memory.h"
#include "core/text.h"
#include "io/file.h"

#include <errno.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

static tn_status check_ended(const char *op, const tn_profile *profile) {
    TN_TRY(tn_check_pointer(op, "profile", profile));
    return profile->end
               ? TN_OK
               : tn_fail(TN_ERROR_BAD_ARGUMENT, op, "the profile is running; end it first");
}

static tn_text shape_text(const tn_span *span) {
    return tn_ints_text(
        (tn_ints){span->shape, span->rank < TN_SPAN_RANK ? span->rank : TN_SPAN_RANK});
}

typedef struct {
    tn_span first; /* with no shape unless lines are by shape */
    size_t calls;
    double time;
} line;

static int by_name(const void *a, const void *b) {
    const tn_span *x = &((const line *)a)->first, *y = &((const line *)b)->first;
    int order = strcmp(x->op, y->op);
    order = order ? order : strcmp(x->kind, y->kind);
    order = order ? order : (int)x->device - (int)y->device;
    return order ? order : memcmp(x->shape, y->shape, sizeof x->shape);
}

static int by_time(const void *a, const void *b) {
    double x = ((const line *)a)->time, y = ((const line *)b)->time;
    return (x < y) - (x > y);
}

typedef struct {
    const tn_profile *profile;
    bool by_shape;
    line *lines;
    size_t count;
} table;

static void write_table(FILE *stream, const void *context) {
    const table *t = context;
    double whole = (double)(t->profile->end - t->profile->start), kernels = 0;
    int width = t->by_shape ? 8 : 0;
    fprintf(stream, "%-24s %-10s %9s %12s %7s  %-*s%s\n", "op", "kernel", "calls", "ms", "share",
            width, "device", t->by_shape ? "  shape" : "");
    for (const line *l = t->lines; l < t->lines + t->count; l++) {
        fprintf(stream, "%-24s %-10s %9zu %12.3f %6.1f%%  %-*s%s%s\n", l->first.op, l->first.kind,
                l->calls, l->time / 1e6, 100 * l->time / whole, width,
                tn_device_name(l->first.device), t->by_shape ? "  " : "",
                t->by_shape ? shape_text(&l->first).text : "");
        kernels += l->time;
    }
    fprintf(stream, "%.3f ms in kernels, of %.3f ms\n", kernels / 1e6, whole / 1e6);
    if (t->profile->dropped)
        fprintf(stream, "%zu later kernels were not kept\n", t->profile->dropped);
}

char *tn_profile_table(const tn_profile *profile, bool by_shape) {
    table t = {profile, by_shape, NULL, 0};
    if (check_ended("profile_table", profile) ||
        !(t.lines = tn_calloc(profile->count, sizeof(line))))
        return NULL;
    for (size_t i = 0; i < profile->count; i++) {
        const tn_event *event = &profile->events[i];
        t.lines[i] = (line){event->span, 1, (double)event->span.time / event->beside};
        if (!by_shape)
            memset(t.lines[i].first.shape, 0, sizeof event->span.shape);
    }
    qsort(t.lines, profile->count, sizeof(line), by_name);
    for (size_t i = 0; i < profile->count; i++) {
        if (t.count == 0 || by_name(&t.lines[t.count - 1], &t.lines[i]) != 0) {
            t.lines[t.count++] = t.lines[i];
            continue;
        }
        t.lines[t.count - 1].calls++;
        t.lines[t.count - 1].time += t.lines[i].time;
    }
    qsort(t.lines, t.count, sizeof(line), by_time);
    char *text = tn_print_to_string(write_table, &t);
    tn_free(t.lines);
    return text;
}

/* An array of complete events, whose times are in microseconds. One is built at a time. */
static tn_status write_trace(const tn_file *file, void *context) {
    const tn_profile *profile = context;
    TN_TRY(tn_file_write(file, "[\n", 2));
    for (size_t i = 0; i < profile->count; i++) {
        const tn_span *event = &profile->events[i].span;
        json_t *json = json_pack(
            "{ss ss ss si si sf sf s{ss ss}}", "name", event->op, "cat", event->kind, "ph", "X",
            "pid", 1 + (int)event->device, "tid", profile->events[i].thread, "ts",
            (double)(event->start - profile->start) / 1e3, "dur", (double)event->time / 1e3, "args",
            "shape", shape_text(event).text, "device", tn_device_name(event->device));
        if (!json)
            return tn_fail_no_memory();
        int failed = json_dumpf(json, file->stream, JSON_COMPACT | JSON_REAL_PRECISION(15)),
            cause = errno;
        json_decref(json);
        TN_TRY(failed ? tn_fail_system(file->op, file->path, cause)
                      : tn_file_write(file, i + 1 < profile->count ? ",\n" : "\n]", 2));
    }
    return profile->count ? tn_file_write(file, "\n", 1) : tn_file_write(file, "]\n", 2);
}

tn_status tn_profile_save(const tn_profile *profile, const char *path) {
    TN_TRY(check_ended("profile_save", profile));
    return tn_write_file("profile_save", path, write_trace, (void *)profile);
}
