/* Bringing tensors' bytes from files into memory. The threads read straight into the new storages,
 * a piece at a time, since faulting in fresh pages and copying take about equally long. */
#include "backend/cpu/threads.h"
#include "io/reader.h"

#include <sys/mman.h>
#include <tenon/pointwise.h>

/* A step stays in the cache from the read until it has been checked and converted. */
enum { PIECE_BYTES = 8 << 20, STEP_BYTES = 256 << 10 };

/* The elements of a region that the tensors asked for span. */
typedef struct {
    const tn_region *region;
    const char *name; /* of one of them */
    tn_dtype dtype;
    int64_t first, end;
    tn_tensor *elements;
    bool mapped;
} span;

typedef struct {
    const span *span;
    int64_t first, count; /* of the region's elements */
    uint32_t checksum;
    int fault;
} piece;

typedef struct {
    piece *pieces;
    int64_t count;
    _Atomic int64_t next;
} queue;

static int64_t stored_size(const span *s) {
    return s->region->narrow ? 1 : tn_itemsize(s->dtype);
}

static int read_checked(tn_stream *stream, piece *p, void *data, int64_t bytes) {
    int fault = tn_stream_read(stream, data, bytes);
    if (!fault && p->span->region->has_checksum)
        p->checksum = (uint32_t)crc32(p->checksum, data, (unsigned)bytes);
    return fault;
}

static void convert(const span *s, void *data, int64_t count) {
    if (s->region->narrow)
        tn_widen_float8(s->region->narrow, data, count);
    else if (s->dtype == TN_BOOL)
        tn_settle_bools(data, count);
    else if (s->region->swapped)
        tn_swap_bytes(data, count, s->dtype);
}

/* Asks for many small pages in one call, which costs less than a fault for each. Before Linux 5.14
 * the call fails, and the faults do the work. */
static void populate(char *data, int64_t bytes) {
    enum { POPULATE_WRITE = 23, PAGE = 4096 };
    size_t before = (uintptr_t)data % PAGE;
    if (bytes >= 8 * PAGE)
        (void)madvise(data - before, before + (size_t)bytes, POPULATE_WRITE);
}

static void read_piece(piece *p) {
    const span *s = p->span;
    tn_extent extent = s->region->extent;
    if (p->first)
        extent.offset += s->region->skip + p->first * stored_size(s);
    tn_stream stream;
    tn_stream_begin(&stream, extent);
    char skipped[1024];
    for (int64_t left = p->first ? 0 : s->region->skip; left > 0 && !p->fault;
         left -= sizeof skipped)
        p->fault = read_checked(&stream, p, skipped, tn_least(left, sizeof skipped));
    int64_t step = STEP_BYTES / tn_itemsize(s->dtype);
    for (int64_t done = 0; done < p->count && !p->fault; done += step) {
        int64_t count = tn_least(step, p->count - done);
        char *data = tn_address(s->elements) + (p->first - s->first + done) * tn_itemsize(s->dtype);
        populate(data, count * tn_itemsize(s->dtype));
        p->fault = read_checked(&stream, p, data, count * stored_size(s));
        convert(s, data, count);
    }
    tn_stream_end(&stream);
}

static void read_pieces(void *context, int64_t begin, int64_t end, int part) {
    (void)begin, (void)end, (void)part;
    queue *q = context;
    for (int64_t i; (i = q->next++) < q->count;)
        read_piece(&q->pieces[i]);
}

/* Deflated data can only be read from its start. */
static int64_t piece_length(const span *s) {
    return s->region->extent.deflated ? s->end : PIECE_BYTES / tn_itemsize(s->dtype);
}

static int64_t piece_count(const span *s) {
    return s->mapped || s->first == s->end ? 0 : (s->end - s->first - 1) / piece_length(s) + 1;
}

static tn_status blame(const span *s) {
    return tn_add_context("%s: \"%.200s\"", s->region->extent.source->path, s->name);
}

static tn_status check_pieces(const span *s, const piece *pieces) {
    uLong checksum = 0;
    for (const piece *p = pieces; p < pieces + piece_count(s); p++) {
        TN_TRY(tn_check_fault(p->fault));
        if (s->region->has_checksum)
            checksum = crc32_combine(checksum, p->checksum, p->count * stored_size(s));
    }
    bool wrong = piece_count(s) && s->region->has_checksum && checksum != s->region->checksum;
    return tn_check_fault(wrong ? TN_FAULT_CHECKSUM : 0);
}

static tn_status read_spans(const span *spans, int count) {
    queue q = {0};
    double nanoseconds = 0;
    for (const span *s = spans; s < spans + count; s++)
        q.count += piece_count(s);
    piece *p = q.pieces = tn_scope_alloc((size_t)q.count, sizeof *p);
    if (!p)
        return TN_ERROR_OUT_OF_MEMORY;
    for (const span *s = spans; s < spans + count; s++)
        for (int64_t first = s->first, k = piece_count(s); k--; first += piece_length(s), p++) {
            *p = (piece){
                .span = s, .first = first, .count = tn_least(piece_length(s), s->end - first)};
            nanoseconds +=
                500 + (double)(p->count * stored_size(s)) * (s->region->extent.deflated ? 4 : 0.15);
        }
    if (q.count) {
        int parts = tn_parts(q.count, nanoseconds);
        tn_parallel(parts, parts, read_pieces, &q);
    }
    p = q.pieces;
    for (const span *s = spans; s < spans + count; p += piece_count(s++))
        if (check_pieces(s, p))
            return blame(s);
    return TN_OK;
}

/* Maps a span whose bytes can be used as they are, or else gives it memory. */
static tn_status place(span *s, bool map) {
    const tn_region *region = s->region;
    if (region->extent.deflated || s->first > s->end)
        s->first = 0;
    int64_t count = s->end - s->first;
    int64_t offset = region->extent.offset + region->skip + s->first * stored_size(s);
    s->mapped = map && count && !region->extent.deflated && !region->swapped && !region->narrow &&
                s->dtype != TN_BOOL && offset % tn_itemsize(s->dtype) == 0;
    s->elements = s->mapped ? tn_source_map(region->extent.source, offset, count, s->dtype)
                            : tn_result(tn_tensor_alloc("load", TN_SHAPE(count), s->dtype, NULL));
    return s->elements->error ? blame(s) : TN_OK;
}

static void include(span *s, const tn_tensor *layout) {
    if (!layout->count)
        return;
    int64_t lowest, highest;
    tn_reach(layout, &lowest, &highest);
    int64_t end = layout->offset + highest + 1;
    s->first = tn_least(s->first, layout->offset + lowest);
    s->end = end > s->end ? end : s->end;
}

typedef struct {
    span *spans;
    int count;
    tn_table places; /* by the address of a region */
} span_list;

/* The span of a tensor's region, which now includes it; NULL after raising. */
static span *note(span_list *list, const char *name, const tn_stored *stored) {
    int place = tn_table_find(&list->places, (uintptr_t)stored->region);
    if (place < 0) {
        if (tn_table_set(&list->places, (uintptr_t)stored->region, place = list->count++))
            return NULL;
        list->spans[place] =
            (span){stored->region, name, stored->layout->dtype, .first = INT64_MAX};
    }
    include(&list->spans[place], stored->layout);
    return &list->spans[place];
}

static tn_tensor *view_of(const span *s, const tn_tensor *layout) {
    tn_tensor *t = tn_tensor_view(s->elements, tn_shape_of(layout), layout->strides,
                                  layout->count ? layout->offset - s->first : 0);
    if (t)
        t->conj = layout->conj;
    return tn_give(t);
}

static tn_status fetch(const tn_reader *reader, const tn_tensor_info *const *infos, int count,
                       bool map, span_list *list, tn_tensor **tensors) {
    const span **homes = tn_scope_alloc((size_t)count, sizeof *homes);
    if (!homes)
        return TN_ERROR_OUT_OF_MEMORY;
    for (int i = 0; i < count; i++) {
        const tn_stored *stored = tn_stored_for(reader, infos[i]);
        tensors[i] = stored->layout;
        if (!(homes[i] = note(list, infos[i]->name, stored)))
            return TN_ERROR_OUT_OF_MEMORY;
    }
    for (int i = 0; i < list->count; i++)
        TN_TRY(place(&list->spans[i], map));
    TN_TRY(read_spans(list->spans, list->count));
    for (span *s = list->spans; s < list->spans + list->count; s++)
        if (s->region->negated && (s->elements = tn_negative(s->elements))->error)
            return blame(s);
    for (int i = 0; i < count; i++)
        if (!(tensors[i] = view_of(homes[i], tensors[i])))
            return TN_ERROR_OUT_OF_MEMORY;
    return TN_OK;
}

tn_status tn_fetch(const tn_reader *reader, const tn_tensor_info *const *infos, int count, bool map,
                   tn_tensor **tensors) {
    tn_scope_begin();
    span_list list = {.spans = tn_scope_alloc((size_t)count, sizeof(span))};
    if (list.spans)
        fetch(reader, infos, count, map, &list, tensors);
    tn_table_free(&list.places);
    return tn_scope_end_with_tensors(tensors, count);
}
