/* Sharded checkpoints: a JSON index whose "weight_map" names the file beside it that has each
 * tensor. */
#include "core/memory.h"
#include "io/json.h"
#include "io/reader.h"
#include "io/save.h"

#include <errno.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#define MAP_KEY "weight_map"
#define SHARD_SUFFIX ".safetensors"

static const char *last_part(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

/* The path of `name` in the folder of `index`, until the scope ends; NULL after raising. */
static const char *beside(const char *index, const char *name) {
    size_t folder = (size_t)(last_part(index) - index), bytes = strlen(name) + 1;
    char *path = tn_scope_alloc(folder + bytes, 1);
    if (path)
        memcpy(mempcpy(path, index, folder), name, bytes);
    return path;
}

/* Loading */

static bool leaves_folder(const char *name) {
    return *name == '/' || tn_after(name, "../") || strstr(name, "/../");
}

static tn_status open_shard(tn_reader *reader, const char *file) {
    if (leaves_folder(file))
        return TN_MALFORMED("the shard \"%.200s\" is outside the index's folder", file);
    const char *path = beside(reader->source->path, file);
    tn_reader *shard = path ? tn_open_shard(path) : NULL;
    if (!shard)
        return tn_raised();
    TN_TRY(tn_reserve(&reader->shards, &reader->shard_capacity, reader->shard_count + 1,
                      sizeof shard));
    reader->shards[reader->shard_count++] = tn_retain(shard);
    for (int i = 0; i < shard->metadata->count; i++)
        TN_TRY(tn_value_set_item(reader->metadata, tn_value_key_at(shard->metadata, i),
                                 tn_value_at(shard->metadata, i)));
    return TN_OK;
}

/* `files` has the names of the open shards. */
static tn_status add_tensor(tn_reader *reader, tn_names *files, const char *name,
                            const char *file) {
    if (!file)
        return TN_MALFORMED("\"%.200s\" has no file's name in the " MAP_KEY, name);
    if (tn_names_find(files, file) < 0) {
        TN_TRY(open_shard(reader, file));
        TN_TRY(tn_names_add(files, file));
    }
    const tn_reader *shard = reader->shards[tn_names_find(files, file)];
    const tn_tensor *layout = tn_dict_find(shard->layouts, name);
    if (layout)
        return tn_reader_add(reader, name, *tn_stored_of(shard, layout));
    tn_fail_unknown_name("load", "tensor", name, tn_dict_names(shard->layouts));
    return tn_add_context("%.200s", file);
}

static json_t *read_weight_map(tn_source *source) {
    tn_cursor *cursor = tn_cursor_new(tn_rest_of(source, 0));
    const char *text = cursor ? tn_take_bytes(cursor, (uint64_t)source->size, "the index") : NULL;
    size_t mark = text && source->size >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    json_t *index =
        text ? tn_json_parse(text + mark, (size_t)source->size - mark, false, "the index") : NULL;
    json_t *map = json_object_get(index, MAP_KEY);
    if (index && !json_is_object(map))
        TN_MALFORMED("is JSON, but not the index of a sharded checkpoint: it has no " MAP_KEY);
    return json_is_object(map) ? map : NULL;
}

tn_status tn_parse_index(tn_reader *reader) {
    json_t *map = read_weight_map(reader->source), *file;
    tn_status status = map ? TN_OK : tn_raised();
    tn_names files = {0};
    const char *name;
    json_object_foreach(map, name, file) {
        if ((status = add_tensor(reader, &files, name, json_string_value(file))))
            break;
    }
    tn_names_free(&files);
    return status;
}

/* Saving. The shards get names that no file has, so the old checkpoint is whole until the new index
 * takes the place of its own. */

typedef struct {
    const tn_save_job *job;
    int stem_bytes; /* of the path, without the suffixes */
    int count, generation;
} plan;

/* Where the shard that starts at tensor `first` ends. */
static int shard_end(const tn_save_job *job, int first) {
    tn_tensors tensors = tn_dict_values(job->tensors);
    int64_t bytes = tn_bytes_of(tensors.values[first]);
    while (++first < tensors.count &&
           (bytes += tn_bytes_of(tensors.values[first])) <= job->options.shard_bytes)
        continue;
    return first;
}

/* "model-00001-of-00003.safetensors", or in a later generation "model.2-00001-of-...". */
static const char *shard_path(const plan *p, int shard, char path[PATH_MAX]) {
    char generation[16] = "";
    if (p->generation > 1)
        (void)snprintf(generation, sizeof generation, ".%d", p->generation);
    (void)snprintf(path, PATH_MAX, "%.*s%s-%05d-of-%05d" SHARD_SUFFIX, p->stem_bytes, p->job->path,
                   generation, shard + 1, p->count);
    return path;
}

static plan make_plan(const tn_save_job *job) {
    plan p = {job, (int)(strlen(job->path) - strlen(TN_INDEX_SUFFIX)), 0, 1};
    if (tn_ends_with(job->path, SHARD_SUFFIX TN_INDEX_SUFFIX))
        p.stem_bytes -= (int)strlen(SHARD_SUFFIX);
    for (int first = 0; first < tn_dict_count(job->tensors); first = shard_end(job, first))
        p.count++;
    char path[PATH_MAX];
    for (int shard = 0; shard < p.count; shard++)
        if (access(shard_path(&p, shard, path), F_OK) == 0)
            p.generation++, shard = -1;
    return p;
}

static tn_status write_shard(const tn_save_job *job, const char *path, int first, int end,
                             json_t *map) {
    tn_value *part = tn_value_new(TN_VALUE_DICT);
    for (int i = first; i < end; i++) {
        TN_TRY(tn_value_set_item(part, tn_value_key_at(job->value, i), tn_value_at(job->value, i)));
        TN_TRY(tn_json_set(map, tn_dict_name(job->tensors, i),
                           tn_json_text(last_part(path), strlen(last_part(path)))));
    }
    return tn_save_value(path, part, &job->options);
}

static tn_status write_index(const tn_file *file, void *index) {
    size_t bytes;
    const char *text = tn_json_print(index, JSON_INDENT(2), &bytes);
    TN_TRY(text ? tn_file_write(file, text, bytes) : tn_raised());
    return tn_file_write(file, "\n", 1);
}

static tn_status write_all(const plan *p) {
    const tn_save_job *job = p->job;
    json_int_t total = 0;
    for (int i = 0; i < tn_dict_count(job->tensors); i++)
        total += tn_bytes_of(tn_dict_values(job->tensors).values[i]);
    json_t *index =
        tn_json_give(json_pack("{s:{s:I}, s:{}}", "metadata", "total_size", total, MAP_KEY));
    if (!index)
        return tn_raised();
    char path[PATH_MAX];
    for (int shard = 0, first = 0; shard < p->count; shard++, first = shard_end(job, first))
        TN_TRY(write_shard(job, shard_path(p, shard, path), first, shard_end(job, first),
                           json_object_get(index, MAP_KEY)));
    return tn_write_file("save", job->path, write_index, index);
}

/* Whether `file` has a name that a save to the same path could have given it. */
static bool is_own_shard(const plan *p, const char *file) {
    const char *stem = last_part(p->job->path), *digits = "0123456789";
    size_t bytes = (size_t)(p->job->path + p->stem_bytes - stem);
    if (!file || strncmp(file, stem, bytes) != 0)
        return false;
    file += bytes;
    file += *file == '.' ? 1 + strspn(file + 1, digits) : 0;
    if (*file != '-')
        return false;
    file += 1 + strspn(file + 1, digits);
    return tn_after(file, "-of-") && strcmp(file + 4 + strspn(file + 4, digits), SHARD_SUFFIX) == 0;
}

/* The map of the index at `path`, for the innermost scope. A file that is no index has none. */
static json_t *map_if_any(const char *path) {
    tn_scope_begin();
    tn_source *source = tn_source_open(path);
    json_t *map = source ? json_incref(read_weight_map(source)) : NULL;
    if (!map && tn_raised() != TN_ERROR_OUT_OF_MEMORY)
        tn_clear_error();
    tn_scope_end_status();
    return map ? tn_json_give(map) : NULL;
}

/* The paths of the shards that the index being replaced lists and that exist, as the keys of an
 * object. */
static json_t *old_shards(const plan *p) {
    json_t *paths = tn_json_give(json_object()), *file;
    json_t *map = map_if_any(p->job->path);
    const char *name;
    json_object_foreach(map, name, file) {
        const char *path = is_own_shard(p, json_string_value(file))
                               ? beside(p->job->path, json_string_value(file))
                               : NULL;
        if (path && access(path, F_OK) == 0)
            json_object_set_new_nocheck(paths, path, json_null());
    }
    return paths;
}

tn_status tn_save_shards(const tn_save_job *job) {
    if (!tn_is_flat(job->value))
        return TN_FAIL_SAVE(job, TN_ERROR_BAD_ARGUMENT,
                            "shards hold only named tensors; save any other value as %s",
                            SHARD_SUFFIX);
    if (strlen(job->path) > PATH_MAX - 64)
        return tn_fail_system("save", job->path, ENAMETOOLONG);
    plan p = make_plan(job);
    json_t *old = old_shards(&p), *unused;
    TN_TRY(tn_pending_error());
    tn_status status = write_all(&p);
    char fresh[PATH_MAX];
    for (int shard = 0; status && shard < p.count; shard++)
        unlink(shard_path(&p, shard, fresh));
    const char *path;
    json_object_foreach(status ? NULL : old, path, unused) {
        unlink(path);
    }
    return status;
}
