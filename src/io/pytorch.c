/* PyTorch's checkpoints: a pickle in which each tensor is a call that lays a view over a storage.
 * In a zip archive the pickle is FOLDER/data.pkl, and each storage FOLDER/data/KEY. Before version
 * 1.6 the file was five pickles in a row, followed by the storages. */
#include "core/memory.h"
#include "io/archive.h"
#include "io/pickle.h"
#include "io/scan.h"

#include <inttypes.h>
#include <string.h>

#define PICKLE "/data.pkl"

typedef struct {
    const char *name, *storage; /* after "torch." */
    tn_dtype dtype;
    const char *narrow;
} element_type;

static const element_type types[] = {{"uint8", "storage.UntypedStorage", TN_U8, NULL},
                                     {"uint8", "ByteStorage", TN_U8, NULL},
                                     {"bool", "BoolStorage", TN_BOOL, NULL},
                                     {"int8", "CharStorage", TN_I8, NULL},
                                     {"int16", "ShortStorage", TN_I16, NULL},
                                     {"int32", "IntStorage", TN_I32, NULL},
                                     {"int64", "LongStorage", TN_I64, NULL},
                                     {"float16", "HalfStorage", TN_F16, NULL},
                                     {"bfloat16", "BFloat16Storage", TN_BF16, NULL},
                                     {"float32", "FloatStorage", TN_F32, NULL},
                                     {"float64", "DoubleStorage", TN_F64, NULL},
                                     {"complex64", "ComplexFloatStorage", TN_C64, NULL},
                                     {"complex128", "ComplexDoubleStorage", TN_C128, NULL},
                                     {"uint16", NULL, TN_U16, NULL},
                                     {"uint32", NULL, TN_U32, NULL},
                                     {"uint64", NULL, TN_U64, NULL},
                                     {"float8_e5m2", NULL, TN_BF16, "F8_E5M2"},
                                     {"float8_e4m3fn", NULL, TN_BF16, "F8_E4M3"},
                                     {"float8_e5m2fnuz", NULL, TN_BF16, "F8_E5M2FNUZ"},
                                     {"float8_e4m3fnuz", NULL, TN_BF16, "F8_E4M3FNUZ"},
                                     {"float8_e8m0fnu", NULL, TN_BF16, "F8_E8M0"}};

/* The type that a global names, as a dtype or as the class of a storage; NULL if it names none. */
static const element_type *type_named(const char *global) {
    const char *name = tn_after(global, "torch.cuda.");
    if (!name && !(name = tn_after(global, "torch.")))
        return NULL;
    for (const element_type *type = types; type < types + sizeof types / sizeof *types; type++)
        if (strcmp(name, type->name) == 0 || (type->storage && strcmp(name, type->storage) == 0))
            return type;
    return NULL;
}

static const element_type *type_in(const tn_value *global) {
    return tn_is_name(global) ? type_named(global->bytes) : NULL;
}

static int64_t size_of(const element_type *type) {
    return type->narrow ? 1 : tn_itemsize(type->dtype);
}

/* A storage's bytes as one type. Tensors that use them in the same way share memory. */
typedef struct use {
    tn_region region;
    const element_type *type;
    struct use *next;
} use;

typedef struct {
    const element_type *type;
    int64_t count;
    tn_value *whole; /* the 1-d tensor that stands for it in the pickle */
    use *uses;
    bool found;
} storage;

typedef struct {
    tn_reader *reader;
    tn_names keys;
    storage *storages; /* in the order of the keys */
    size_t capacity;
    tn_table places; /* of those, by the address of `whole` */
} checkpoint;

static const tn_region *region_for(checkpoint *c, storage *s, const element_type *type,
                                   bool negated) {
    for (const use *u = s->uses; u; u = u->next)
        if (u->type == type && u->region.negated == negated)
            return &u->region;
    use fresh = {
        {.negated = negated, .narrow = type->narrow ? tn_float8_named(type->narrow) : NULL},
        type,
        s->uses};
    use *kept = tn_arena_alloc(&c->reader->arena, sizeof fresh, &fresh);
    s->uses = kept ? kept : s->uses;
    return kept ? &kept->region : NULL;
}

static tn_value *add_view(checkpoint *c, storage *s, const element_type *type, bool negated,
                          tn_tensor *layout) {
    const tn_region *region = layout ? region_for(c, s, type, negated) : NULL;
    if (!region || tn_reader_add(c->reader, NULL, (tn_stored){layout, region, type->narrow, 0}))
        return NULL;
    return tn_value_from_tensor(layout);
}

/* -1 for anything but an integer from 0 up. */
static int64_t as_size(const tn_value *value) {
    bool is_integer =
        tn_value_kind_of(value) == TN_VALUE_NUMBER && value->number.kind == TN_NUMBER_INT;
    return is_integer && value->number.i >= 0 ? value->number.i : -1;
}

static tn_value *add_storage(checkpoint *c, const char *key, const element_type *type,
                             int64_t count) {
    int place = c->keys.count;
    if (tn_reserve(&c->storages, &c->capacity, (size_t)place + 1, sizeof(storage)) ||
        tn_names_add(&c->keys, key))
        return NULL;
    storage *s = &c->storages[place];
    *s = (storage){.type = type, .count = count};
    s->whole = add_view(c, s, type, false, tn_layout_new(&(tn_dims){1, {count}}, type->dtype));
    return !s->whole || tn_table_set(&c->places, (uintptr_t)s->whole, place) ? NULL : s->whole;
}

/* The id is ("storage", class, key, device, count), and in old files then None. */
static tn_value *find_storage(void *context, const tn_value *id) {
    checkpoint *c = context;
    const element_type *type = type_in(tn_value_at(id, 1));
    const tn_value *key = tn_value_at(id, 2);
    int64_t count = as_size(tn_value_at(id, 4));
    if (!type || !tn_is_name(key) || count < 0 ||
        tn_value_kind_of(tn_value_at(id, 5)) != TN_VALUE_NONE) {
        TN_MALFORMED("the pickle refers to something that is not a whole storage");
        return NULL;
    }
    int place = tn_names_find(&c->keys, key->bytes);
    if (place >= 0 && c->storages[place].type == type && c->storages[place].count == count)
        return c->storages[place].whole;
    if (place < 0)
        return add_storage(c, key->bytes, type, count);
    TN_MALFORMED("storage \"%.200s\" has two types or sizes", key->bytes);
    return NULL;
}

static bool read_sizes(const tn_value *tuple, tn_dims *dims) {
    dims->rank = tn_value_count(tuple);
    if (!tn_is_container(tuple) || dims->rank > TN_MAX_RANK)
        return false;
    for (int i = 0; i < dims->rank; i++)
        if ((dims->sizes[i] = as_size(tn_value_at(tuple, i))) < 0)
            return false;
    return true;
}

static tn_status lay_over(tn_tensor *layout, const tn_dims *strides, int64_t offset,
                          int64_t capacity) {
    int64_t last = offset, reach;
    bool overflow = false;
    for (int i = 0; layout->count && i < layout->rank; i++)
        if (layout->shape[i] > 1) {
            layout->strides[i] = strides->sizes[i];
            overflow |= __builtin_mul_overflow(layout->shape[i] - 1, strides->sizes[i], &reach) ||
                        __builtin_add_overflow(last, reach, &last);
        }
    layout->offset = layout->count ? offset : 0;
    if (!layout->count || (!overflow && last < capacity))
        return TN_OK;
    return TN_MALFORMED("a tensor of shape %s with strides %s from element %" PRId64
                        " leaves its storage of %" PRId64,
                        TN_SHAPE_TEXT(layout), tn_ints_text(tn_dims_ints(strides)).text, offset,
                        capacity);
}

static bool has_flag(const tn_value *flags, const char *name) {
    const tn_value *flag = tn_value_find(flags, name);
    return tn_value_kind_of(flag) == TN_VALUE_BOOL && flag->number.i;
}

/* The arguments are (storage, offset, shape, strides, requires_grad, hooks), then a dtype in
 * version 3, and then perhaps flags for a view whose values are conjugated or negated. */
static tn_value *make_tensor(checkpoint *c, const char *global, const tn_value *arguments) {
    const tn_value *source = tn_value_at(arguments, 0);
    int place = source ? tn_table_find(&c->places, (uintptr_t)source) : -1;
    int64_t offset = as_size(tn_value_at(arguments, 1));
    tn_dims shape, strides;
    if (place < 0 || offset < 0 || !read_sizes(tn_value_at(arguments, 2), &shape) ||
        !read_sizes(tn_value_at(arguments, 3), &strides) || shape.rank != strides.rank)
        return tn_fail_arguments(global);
    storage *s = &c->storages[place];
    bool has_dtype = tn_ends_with(global, "_v3");
    const element_type *type = has_dtype ? type_in(tn_value_at(arguments, 6)) : s->type;
    const tn_value *flags = tn_value_at(arguments, 6 + has_dtype);
    if (!type)
        return tn_fail_arguments(global);
    tn_tensor *layout = tn_layout_new(&shape, type->dtype);
    if (!layout || lay_over(layout, &strides, offset, s->count * size_of(s->type) / size_of(type)))
        return NULL;
    layout->conj = has_flag(flags, "conj") && tn_isdtype(type->dtype, TN_KIND_COMPLEX);
    return add_view(c, s, type, has_flag(flags, "neg"), layout);
}

/* For a parameter, which is its tensor, and a size, which is its tuple. */
static tn_value *first_argument(checkpoint *c, const char *global, const tn_value *arguments) {
    (void)c;
    return arguments->count ? tn_value_at(arguments, 0) : tn_fail_arguments(global);
}

static tn_value *make_device(checkpoint *c, const char *global, const tn_value *arguments) {
    (void)c;
    tn_value *kind = tn_value_at(arguments, 0);
    if (!tn_is_name(kind) || arguments->count < 2)
        return tn_is_name(kind) ? kind : tn_fail_arguments(global);
    tn_text name;
    (void)snprintf(name.text, sizeof name.text, "%.100s:%" PRId64, kind->bytes,
                   as_size(tn_value_at(arguments, 1)));
    return tn_value_from_text(name.text);
}

static tn_value *call(void *context, const char *global, const tn_value *arguments);

/* A tensor that had attributes: (function, class, its arguments, the attributes). */
static tn_value *make_inner(checkpoint *c, const char *global, const tn_value *arguments) {
    const tn_value *function = tn_value_at(arguments, 0), *inner = tn_value_at(arguments, 2);
    if (!tn_is_name(function) || tn_value_kind_of(inner) != TN_VALUE_TUPLE)
        return tn_fail_arguments(global);
    return call(c, function->bytes, inner);
}

typedef struct {
    const char *global;
    tn_value *(*make)(checkpoint *c, const char *global, const tn_value *arguments);
} builder;

static const builder *builder_of(const char *global) {
    static const builder builders[] = {
        {"torch._utils._rebuild_tensor_v2", make_tensor},
        {"torch._utils._rebuild_tensor_v3", make_tensor},
        {"torch._utils._rebuild_tensor", make_tensor},
        {"torch._utils._rebuild_parameter", first_argument},
        {"torch._utils._rebuild_parameter_with_state", first_argument},
        {"torch._tensor._rebuild_from_type_v2", make_inner},
        {"torch.Size", first_argument},
        {"torch.device", make_device},
        {"torch.Tensor", NULL}};
    for (size_t i = 0; i < sizeof builders / sizeof *builders; i++)
        if (strcmp(global, builders[i].global) == 0)
            return &builders[i];
    return NULL;
}

static bool knows(const char *global) {
    return builder_of(global) || type_named(global);
}

static tn_value *call(void *context, const char *global, const tn_value *arguments) {
    const builder *known = builder_of(global);
    return known && known->make ? known->make(context, global, arguments)
                                : tn_fail_arguments(global);
}

static tn_value *unpickle(checkpoint *c, tn_cursor *cursor) {
    return cursor ? tn_unpickle(cursor, &(tn_dialect){knows, call, find_storage, c}) : NULL;
}

static tn_status place_storage(checkpoint *c, int place, tn_extent extent, bool swapped) {
    storage *s = &c->storages[place];
    int64_t bytes = s->count * size_of(s->type);
    if (extent.bytes < bytes)
        return TN_MALFORMED("is cut off: storage \"%.200s\" takes %" PRId64
                            " bytes, and has %" PRId64,
                            c->keys.list[place], bytes, extent.bytes);
    for (use *u = s->uses; u; u = u->next)
        u->region.extent = extent, u->region.swapped = swapped;
    s->found = true;
    return TN_OK;
}

/* Ends a parse that has come as far as `status` says. */
static tn_status finish(checkpoint *c, tn_value *value, tn_status status) {
    for (int i = 0; !status && i < c->keys.count; i++)
        if (!c->storages[i].found)
            status = TN_MALFORMED("storage \"%.200s\" is missing", c->keys.list[i]);
    tn_names_free(&c->keys);
    tn_free(c->storages);
    tn_table_free(&c->places);
    TN_TRY(status);
    c->reader->outline = tn_is_flat(value) ? NULL : tn_retain(value);
    const tn_dict *layouts = tn_dict_from_value(value);
    return layouts ? tn_dict_update(c->reader->layouts, "", layouts) : tn_raised();
}

/* Archives. PyTorch does not check their checksums, and can be told not to write them. */

int tn_find_pickle(const tn_archive *archive) {
    for (int i = 0; i < archive->names.count; i++) {
        const char *slash = strchr(archive->names.list[i], '/');
        if (slash && strcmp(slash, PICKLE) == 0)
            return i;
    }
    return -1;
}

/* The name of a member within the folder of the pickle, or "" if it is elsewhere. */
static const char *inner_name(const tn_archive *archive, int member, int pickle) {
    const char *folder = archive->names.list[pickle], *name = archive->names.list[member];
    size_t bytes = (size_t)(strchr(folder, '/') + 1 - folder);
    return strncmp(name, folder, bytes) == 0 ? name + bytes : "";
}

static tn_status find_members(checkpoint *c, const tn_archive *archive, int pickle) {
    bool big_endian = false;
    for (int i = 0; i < archive->names.count; i++)
        if (strcmp(inner_name(archive, i, pickle), "byteorder") == 0) {
            tn_cursor *cursor = tn_cursor_new(archive->members[i].extent);
            const char *order = cursor ? tn_take_bytes(cursor, 3, "the byte order") : NULL;
            if (!order)
                return tn_raised();
            big_endian = memcmp(order, "big", 3) == 0;
        }
    for (int i = 0; i < archive->names.count; i++) {
        const char *key = tn_after(inner_name(archive, i, pickle), "data/");
        int place = key ? tn_names_find(&c->keys, key) : -1;
        if (place >= 0)
            TN_TRY(place_storage(c, place, archive->members[i].extent, big_endian));
    }
    return TN_OK;
}

tn_status tn_parse_pytorch(tn_reader *reader, const tn_archive *archive) {
    checkpoint c = {.reader = reader};
    int pickle = tn_find_pickle(archive);
    tn_value *value = unpickle(&c, tn_cursor_new(archive->members[pickle].extent));
    return finish(&c, value, value ? find_members(&c, archive, pickle) : tn_raised());
}

/* Old files. Each storage follows its count, as a little-endian i64, in the order of `keys`. */
static tn_status find_in_sequence(checkpoint *c, const tn_value *keys, int64_t offset) {
    tn_source *source = c->reader->source;
    for (int i = 0; i < tn_value_count(keys); i++) {
        const tn_value *key = tn_value_at(keys, i);
        int place = tn_is_name(key) ? tn_names_find(&c->keys, key->bytes) : -1;
        int64_t count;
        TN_TRY(tn_check_fault(tn_source_read(source, offset, &count, sizeof count)));
        if (place < 0 || count != c->storages[place].count)
            return TN_MALFORMED("storage %d of the file is not one that the pickle describes", i);
        offset += (int64_t)sizeof count;
        TN_TRY(place_storage(c, place, tn_rest_of(source, offset), false));
        offset += count * size_of(c->storages[place].type);
    }
    return TN_OK;
}

tn_status tn_parse_old_pytorch(tn_reader *reader) {
    enum { MAGIC, VERSION, SYSTEM, VALUE, KEYS, PICKLES };
    checkpoint c = {.reader = reader};
    tn_cursor *cursor = tn_cursor_new(tn_rest_of(reader->source, 0));
    tn_value *parts[PICKLES] = {NULL};
    for (int i = 0; i < PICKLES && (parts[i] = unpickle(&c, cursor)); i++)
        continue;
    return finish(&c, parts[VALUE],
                  parts[KEYS] ? find_in_sequence(&c, parts[KEYS], cursor->position) : tn_raised());
}
