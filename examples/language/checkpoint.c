/* Reading a model folder and its settings. */
#include "checkpoint.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static bool locate(char path[PATH_MAX], const checkpoint *files, const char *name) {
    return snprintf(path, PATH_MAX, "%s/%s", files->path, name) < PATH_MAX && !access(path, F_OK);
}

static json_t *read_json(const checkpoint *files, const char *name, bool needed) {
    char path[PATH_MAX];
    if (!locate(path, files, name)) {
        if (needed)
            tn_fail(TN_ERROR_IO, "model", "%s has no %s", files->path, name);
        return NULL;
    }
    json_error_t error;
    json_t *value = json_load_file(path, JSON_ALLOW_NUL, &error);
    if (!value)
        tn_fail(TN_ERROR_FILE_FORMAT, "model", "%s, line %d: %s", path, error.line, error.text);
    return value;
}

static json_t *read_chat_template(const checkpoint *files) {
    char path[PATH_MAX], *text = NULL;
    FILE *file = locate(path, files, "chat_template.jinja") ? fopen(path, "r") : NULL;
    if (!file) {
        json_t *settings = read_json(files, "tokenizer_config.json", false);
        json_t *template = json_incref(json_object_get(settings, "chat_template"));
        json_decref(settings);
        return template;
    }
    json_t *template = getdelim(&text, &(size_t){0}, 0, file) < 0 ? NULL : json_string(text);
    free(text);
    fclose(file);
    return template;
}

static json_t *read_stops(const checkpoint *files) {
    json_t *settings = read_json(files, "generation_config.json", false);
    json_t *stops = json_object_get(settings, "eos_token_id");
    stops = stops ? stops : json_object_get(files->config, "eos_token_id");
    stops = json_is_array(stops) ? json_incref(stops) : json_pack("[O*]", stops);
    json_decref(settings);
    return stops;
}

static void read_weights(checkpoint *files) {
    static const char *const names[] = {"model.safetensors", "model.safetensors.index.json",
                                        "pytorch_model.bin", "pytorch_model.bin.index.json", NULL};
    char path[PATH_MAX];
    const char *const *name = names;
    while (*name && !locate(path, files, *name))
        name++;
    if (!*name) {
        tn_fail(TN_ERROR_IO, "model", "%s has no %s", files->path, names[0]);
        return;
    }
    tn_dict *stored = tn_read_dict(tn_reader_open(path), TN_LOAD(.map = true));
    files->weights = tn_retain(stored);
    tn_dict_update(stored, "", tn_dict_under(stored, "model."));
    tn_dict_update(stored, "", tn_dict_under(stored, "transformer."));
}

tn_status checkpoint_open(checkpoint *files, const char *path) {
    *files = (checkpoint){.path = path};
    struct stat found;
    if (stat(path, &found))
        return tn_fail(TN_ERROR_IO, "model", "%s: %s", path, strerror(errno));
    tn_scope_begin();
    if (S_ISDIR(found.st_mode)) {
        files->config = read_json(files, "config.json", true);
        files->tokenizer = read_json(files, "tokenizer.json", true);
        files->stops = read_stops(files);
        files->chat_template = read_chat_template(files);
        read_weights(files);
    } else {
        checkpoint_read_gguf(files);
    }
    return tn_scope_end_with_all(NULL, 0);
}

void checkpoint_close(checkpoint *files) {
    json_decref(files->config);
    json_decref(files->tokenizer);
    json_decref(files->stops);
    json_decref(files->chat_template);
    tn_release(files->weights);
    *files = (checkpoint){0};
}

bool is_text(const json_t *value, const char *text) {
    return json_is_string(value) && strcmp(json_string_value(value), text) == 0;
}

double positive_setting(const checkpoint *files, const json_t *settings, const char *key,
                        double fallback) {
    const json_t *given = json_object_get(settings, key);
    double value = given && !json_is_null(given) ? json_number_value(given) : fallback;
    if (value > 0)
        return value;
    tn_fail(TN_ERROR_FILE_FORMAT, "model", "%s: the setting \"%s\" must be a positive number",
            files->path, key);
    return 1;
}

int count_setting(const checkpoint *files, const char *key, int fallback) {
    double value = positive_setting(files, files->config, key, fallback);
    if (value < 1 << 28 && value == (int)value)
        return (int)value;
    tn_fail(TN_ERROR_FILE_FORMAT, "model", "%s: the setting \"%s\" cannot be %g", files->path, key,
            value);
    return 1;
}

void expect_setting(const checkpoint *files, const char *key, const char *supported) {
    char *given = json_dumps(json_object_get(files->config, key), JSON_ENCODE_ANY);
    if (given && strcmp(given, supported) != 0)
        tn_fail(TN_ERROR_FILE_FORMAT, "model", "%s: \"%s\" is %s, but only %s is supported",
                files->path, key, given, supported);
    free(given);
}
