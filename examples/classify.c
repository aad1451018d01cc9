/* Names the subject of pictures with timm's ResNet-18. docs/vision.md has more.
 *
 *     classify [--save FILE] MODEL_FOLDER PICTURE...
 *
 * --save keeps the last picture's "input" and "logits", as safetensors or npz.
 */
#include <jansson.h>
#include <limits.h>
#include <stb_image.h>
#include <stdlib.h>
#include <string.h>
#include <tenon/tenon.h>

enum { STAGES = 4, BLOCKS = 2, SHOWN = 5 };

/* The network, as functions of its named weights */

static tn_tensor *weight(const tn_dict *weights, const char *layer, const char *kind) {
    char name[64];
    snprintf(name, sizeof name, "%s.%s", layer, kind);
    return tn_dict_get(weights, name);
}

static tn_tensor *conv_norm(const tn_dict *w, const char *conv, const char *norm, tn_tensor *x,
                            int64_t stride) {
    tn_tensor *kernel = weight(w, conv, "weight");
    int64_t padding = tn_size(kernel, -1) / 2;
    x = tn_conv2d(x, kernel, NULL,
                  TN_CONV(.stride = {stride, stride}, .padding = {padding, padding}));
    return tn_batch_norm(x, weight(w, norm, "running_mean"), weight(w, norm, "running_var"),
                         weight(w, norm, "weight"), weight(w, norm, "bias"),
                         TN_BATCH_NORM(.training = false));
}

static tn_tensor *residual_block(const tn_dict *weights, int stage, int block, tn_tensor *x) {
    char prefix[32];
    snprintf(prefix, sizeof prefix, "layer%d.%d.", stage, block);
    const tn_dict *w = tn_dict_under(weights, prefix);
    bool halves = stage > 1 && block == 0;
    tn_tensor *y = tn_relu(conv_norm(w, "conv1", "bn1", x, halves ? 2 : 1));
    y = conv_norm(w, "conv2", "bn2", y, 1);
    return tn_relu(tn_add(y, halves ? conv_norm(w, "downsample.0", "downsample.1", x, 2) : x));
}

static tn_tensor *resnet18(tn_tensor *const *inputs, void *weights) {
    tn_tensor *x = tn_relu(conv_norm(weights, "conv1", "bn1", inputs[0], 2));
    x = tn_max_pool2d(x, TN_INTS(3), TN_MAX_POOL(.stride = {2, 2}, .padding = {1, 1}));
    for (int stage = 1; stage <= STAGES; stage++)
        for (int block = 0; block < BLOCKS; block++)
            x = residual_block(weights, stage, block, x);
    return tn_linear(tn_mean(x, TN_AXES(2, 3), false), weight(weights, "fc", "weight"),
                     weight(weights, "fc", "bias"));
}

/* Pictures */

typedef struct {
    int size;        /* of the square that the network sees */
    double crop_pct; /* its share of the shorter side */
    double mean[3], std[3];
} preprocessing;

/* [1, 3, height, width], from 0 to 255. */
static tn_tensor *read_picture(const char *path) {
    int width, height, channels;
    uint8_t *rgb = stbi_load(path, &width, &height, &channels, 3);
    if (!rgb)
        return tn_error_tensor(TN_ERROR_IO, "picture", "%s: %s", path, stbi_failure_reason());
    tn_tensor *pixels =
        tn_from_data(rgb, (size_t)height * width * 3, TN_SHAPE(1, height, width, 3), TN_U8);
    stbi_image_free(rgb);
    return tn_astype(tn_permute_dims(pixels, TN_AXES(0, 3, 1, 2)), TN_F32);
}

/* Scales one axis by `to` over `from`, to whole levels as Pillow does, and keeps its middle. */
static tn_tensor *scale_and_crop(tn_tensor *x, int axis, int64_t to, int64_t from, int size) {
    int64_t shape[] = {tn_size(x, 2), tn_size(x, 3)}, length = tn_size(x, axis) * to / from;
    shape[axis - 2] = length;
    x = tn_interpolate(
        x, TN_INTERPOLATE(.size = {shape, 2}, .mode = TN_RESIZE_CUBIC, .antialias = true));
    x = tn_narrow(x, axis, lrint((double)(length - size) / 2), size);
    return tn_clip(tn_round(x), tn_scalar(0, TN_F32), tn_scalar(255, TN_F32));
}

static tn_tensor *per_channel(const double values[3]) {
    return tn_astype(tn_from_data(values, 3 * sizeof *values, TN_SHAPE(3, 1, 1), TN_F64), TN_F32);
}

static tn_tensor *prepare(const preprocessing *p, tn_tensor *x) {
    if (tn_status_of(x))
        return x;
    int64_t shorter = tn_size(x, tn_size(x, 2) < tn_size(x, 3) ? 2 : 3);
    for (int axis = 3; axis >= 2; axis--)
        x = scale_and_crop(x, axis, (int64_t)(p->size / p->crop_pct), shorter, p->size);
    x = tn_subtract(tn_divide(x, tn_scalar(255, TN_F32)), per_channel(p->mean));
    return tn_divide(x, per_channel(p->std));
}

/* The model's folder */

static void read_settings(json_t *config, const char *folder, preprocessing *p) {
    const char *architecture, *filter;
    int channels;
    json_error_t error;
    if (json_unpack_ex(config, &error, 0, "{s:s, s:{s:[ii], s:s, s:F, s:[FFF], s:[FFF]}}",
                       "architecture", &architecture, "pretrained_cfg", "input_size", &channels,
                       &p->size, "interpolation", &filter, "crop_pct", &p->crop_pct, "mean",
                       p->mean, p->mean + 1, p->mean + 2, "std", p->std, p->std + 1, p->std + 2))
        tn_fail(TN_ERROR_FILE_FORMAT, "model", "%s has no config.json as timm writes it: %s",
                folder, config ? error.text : "it cannot be read");
    else if (strcmp(architecture, "resnet18") != 0 || strcmp(filter, "bicubic") != 0 ||
             !(p->crop_pct >= 0.1 && p->crop_pct <= 1))
        tn_fail(TN_ERROR_FILE_FORMAT, "model",
                "%s has a %s with %s resizing and a crop of %g, not a resnet18 with bicubic and "
                "from 0.1 to 1",
                folder, architecture, filter, p->crop_pct);
}

/* NULL if there is none. */
static json_t *read_json(const char *folder, const char *name) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    return json_load_file(path, 0, NULL);
}

static void print_likeliest(const json_t *names, tn_tensor *logits) {
    tn_tensor *chances = tn_softmax(tn_select(logits, 0, 0), 0);
    const int64_t *order = tn_data(tn_argsort(chances, 0, true));
    for (int64_t i = 0; order && i < SHOWN && i < tn_count(chances); i++) {
        char number[24];
        snprintf(number, sizeof number, "%lld", (long long)order[i]);
        const char *name = json_string_value(json_object_get(names, number));
        printf("%6.1f%%  %s\n", 100 * tn_item(tn_select(chances, 0, order[i])),
               name ? name : number);
    }
}

static void run(const char *folder, char **pictures, const char *saved) {
    json_t *config = read_json(folder, "config.json"), *labels = read_json(folder, "labels.json");
    preprocessing settings = {0};
    read_settings(config, folder, &settings);
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/model.safetensors", folder);
    tn_function *net = tn_compile(tn_function_of(resnet18, tn_load(path)));
    for (; *pictures && !tn_pending_error(); pictures++) {
        tn_scope_begin();
        tn_dict *results = tn_dict_new();
        tn_tensor *x = prepare(&settings, read_picture(*pictures));
        tn_tensor *logits = tn_invoke(net, TN_TENSORS(x));
        if (!tn_dict_set(results, "input", x) && !tn_dict_set(results, "logits", logits))
            puts(*pictures);
        print_likeliest(json_object_get(labels, "id2label"), logits);
        if (saved)
            tn_save(saved, results);
        tn_scope_end_with_all(NULL, 0);
    }
    json_decref(config);
    json_decref(labels);
}

int main(int argc, char **argv) {
    bool saves = argc > 1 && strcmp(argv[1], "--save") == 0;
    int folder = saves ? 3 : 1;
    if (argc < folder + 2)
        return fputs("usage: classify [--save FILE] MODEL_FOLDER PICTURE...\n", stderr), 2;
    tn_scope_begin();
    run(argv[folder], argv + folder + 1, saves ? argv[2] : NULL);
    if (tn_scope_end() == TN_OK)
        return 0;
    fprintf(stderr, "classify: %s\n", tn_last_error()->message);
    return 1;
}
