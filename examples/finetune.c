/* Fine-tunes GPT-2 on a text file, in full or with LoRA. docs/finetuning.md has more. */
#include "canvas.h"
#include "language/model.h"
#include "language/tokenizer.h"

#include <errno.h>
#include <getopt.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

static const char usage[] =
    "usage: finetune [OPTION...] MODEL TEXT OUTPUT\n"
    "Trains the GPT-2 in the folder MODEL on the file TEXT, and makes OUTPUT a model folder.\n"
    "Ctrl-C stops after the step under way. The same command then resumes.\n"
    "  --steps COUNT   in all (200)\n"
    "  --batch COUNT   passages in a step (4)\n"
    "  --length COUNT  tokens in a passage (64)\n"
    "  --lora RANK     train only low-rank updates of the blocks' linear layers (0: train all)\n"
    "  --rate NUMBER   the highest learning rate (5e-5, or 5e-4 with --lora)\n"
    "  --seed NUMBER   for the passages, and LoRA's first values (0)\n"
    "  --device NAME   such as cuda (cpu)\n";

enum { STEPS, BATCH, LENGTH, LORA, RATE, SEED, SETTINGS, DEVICE = SETTINGS, HELP };
static const struct option options[] = {
    {"steps", 1, NULL, STEPS},   {"batch", 1, NULL, BATCH}, {"length", 1, NULL, LENGTH},
    {"lora", 1, NULL, LORA},     {"rate", 1, NULL, RATE},   {"seed", 1, NULL, SEED},
    {"device", 1, NULL, DEVICE}, {"help", 0, NULL, HELP},   {0}};

enum { SAVE_SECONDS = 600 };

typedef struct {
    double settings[SETTINGS];
    const char *output;
    language_model model;
    tn_dict *trained; /* the parameters that change */
    tn_optimizer *optimizer;
    tn_tensor *tokens, *losses; /* of the whole text; of each step */
    tn_tensor *origin;          /* a few of the pretrained weights, to know the model by */
    int64_t done;
} training;

typedef struct {
    char text[PATH_MAX];
} path;

static path path_in(const char *folder, const char *name) {
    path p;
    snprintf(p.text, sizeof p.text, "%s/%s", folder, name);
    return p;
}

static int64_t setting(const training *t, int which) {
    return (int64_t)t->settings[which];
}

/* LoRA: a layer's frozen weight [in, out] gains the product of two thin matrices. */

static const char *const adapted[] = {"attn.c_attn", "attn.c_proj", "mlp.c_fc", "mlp.c_proj", NULL};

static tn_tensor *forward_lora(tn_module *self, tn_tensor *x) {
    tn_tensor *thin = tn_matmul(x, tn_module_tensor(self, "down"));
    return tn_add(tn_forward(tn_module_child(self, "base"), x),
                  tn_matmul(thin, tn_module_tensor(self, "up")));
}

static void add_lora(const language_model *model, const char *name, int64_t rank) {
    tn_module *base = tn_module_child(model->net, name),
              *lora = tn_module_new(forward_lora, NULL, NULL);
    tn_tensor *weight = tn_module_tensor(base, "weight");
    int64_t in = tn_size(weight, 0), out = tn_size(weight, 1);
    tn_tensor *down = tn_randn(TN_SHAPE(in, rank), TN_F32, NULL);
    tn_module_set_child(lora, "base", base);
    tn_module_set_parameter(lora, "down", tn_divide(down, tn_scalar(sqrt((double)in), TN_F32)));
    tn_module_set_parameter(lora, "up", tn_zeros(TN_SHAPE(rank, out), TN_F32));
    add_layer(model, name, lora);
}

/* Puts the plain layer back, with the product in its weight. */
static void merge_lora(const language_model *model, const char *name, int64_t rank) {
    (void)rank;
    tn_scope_begin();
    tn_no_grad();
    tn_module *lora = tn_module_child(model->net, name);
    tn_add_(tn_module_tensor(lora, "base.weight"),
            tn_matmul(tn_module_tensor(lora, "down"), tn_module_tensor(lora, "up")));
    add_layer(model, name, tn_module_child(lora, "base"));
    tn_scope_end_with_all(NULL, 0);
}

static void for_adapted_layers(const training *t,
                               void (*change)(const language_model *, const char *, int64_t)) {
    for (int block = 0; setting(t, LORA) && block < t->model.layers; block++)
        for (const char *const *layer = adapted; *layer; layer++)
            change(&t->model, name_in_block("h", block, *layer).text, setting(t, LORA));
}

/* Stopping and resuming */

static volatile sig_atomic_t stop_signal;

static void ask_to_stop(int number) {
    stop_signal = number;
}

static tn_tensor *settings_of(const training *t) {
    return tn_from_data(t->settings, sizeof t->settings, TN_SHAPE(SETTINGS), TN_F64);
}

static void plot_losses(const training *t) {
    tn_tensor *losses = tn_narrow(t->losses, 0, 0, t->done);
    double low = tn_item(tn_min(losses, TN_ALL_AXES, false));
    double high = tn_item(tn_max(losses, TN_ALL_AXES, false));
    char title[96];
    snprintf(title, sizeof title, "Loss between %.2f and %.2f, over %lld steps", low, high,
             (long long)t->done);
    tn_tensor *plot = new_plot(title, "each step in gray, and a running mean in red");
    tn_tensor *y = tn_divide(tn_subtract(losses, tn_scalar((high + low) / 2, TN_F32)),
                             tn_scalar(fmax(high - low, 1e-9) / 2, TN_F32));
    int64_t reach = t->done / 40 + 1;
    draw_curve(plot, y, 2, gray);
    draw_curve(
        plot,
        tn_avg_pool1d(tn_unsqueeze(y, 0), TN_INTS(2 * reach + 1),
                      TN_AVG_POOL(.stride = {1}, .padding = {reach}, .count_include_pad = false)),
        3, red);
    tn_save_png(path_in(t->output, "loss.png").text, plot);
}

static void save_run(const training *t) {
    tn_scope_begin();
    tn_dict *run = tn_dict_new();
    tn_dict_update(run, "model.", t->trained);
    tn_dict_update(run, "optimizer.", tn_optimizer_state_dict(t->optimizer));
    tn_dict_set(run, "random", tn_get_rng_state(NULL));
    tn_dict_set(run, "losses", tn_narrow(t->losses, 0, 0, t->done));
    tn_use_device(TN_CPU);
    tn_dict_set(run, "settings", settings_of(t));
    tn_dict_set(run, "tokens", t->tokens);
    tn_dict_set(run, "origin", t->origin);
    if (tn_save(path_in(t->output, "run.safetensors").text, run) == TN_OK)
        plot_losses(t);
    tn_scope_end_with_all(NULL, 0);
}

static void check_same(const training *t, const char *what, tn_tensor *a, tn_tensor *b) {
    if (tn_count(a) != tn_count(b) || tn_item(tn_all(tn_equal(a, b), TN_ALL_AXES, false)) == 0)
        tn_fail(TN_ERROR_BAD_ARGUMENT, "resume",
                "the run in %s is on another %s; use that, or another folder", t->output, what);
}

static void check_same_run(const training *t, const tn_dict *run) {
    double earlier[SETTINGS];
    if (tn_to_data(tn_dict_get(run, "settings"), earlier, sizeof earlier))
        return;
    for (int i = 0; i < SETTINGS; i++)
        if (earlier[i] != t->settings[i])
            tn_fail(TN_ERROR_BAD_ARGUMENT, "resume",
                    "the run in %s has --%s %g, not %g; use that, or another folder", t->output,
                    options[i].name, earlier[i], t->settings[i]);
    check_same(t, "text", t->tokens, tn_dict_get(run, "tokens"));
    check_same(t, "model", t->origin, tn_dict_get(run, "origin"));
}

static void resume(training *t) {
    tn_scope_begin();
    tn_dict *run = tn_read_dict(tn_reader_open(path_in(t->output, "run.safetensors").text),
                                TN_LOAD(.map = true));
    check_same_run(t, run);
    tn_load_state_into(t->trained, tn_dict_under(run, "model."), true);
    tn_optimizer_load_state_dict(t->optimizer, tn_dict_under(run, "optimizer."));
    tn_set_rng_state(NULL, tn_dict_get(run, "random"));
    t->done = tn_count(tn_dict_get(run, "losses"));
    tn_copy_from(tn_narrow(t->losses, 0, 0, t->done), tn_dict_get(run, "losses"));
    if (tn_scope_end_with_all(NULL, 0) == TN_OK)
        printf("resuming after step %lld\n", (long long)t->done);
}

/* Training */

/* One step on passages that are drawn from the text `inputs[0]`. */
static tn_tensor *learn(tn_tensor *const *inputs, void *context) {
    const training *t = context;
    int64_t length = setting(t, LENGTH), places = tn_count(inputs[0]) - length;
    tn_tensor *starts = tn_randint(TN_SHAPE(setting(t, BATCH), 1), 0, places, TN_I64, NULL);
    tn_tensor *passages =
        tn_take(inputs[0], tn_add(starts, tn_arange(0, (double)length + 1, 1, TN_I64)), 0);
    tn_tensor *features = t->model.features(&t->model, tn_narrow(passages, 1, 0, length), NULL);
    tn_tensor *loss = tn_cross_entropy(model_logits(&t->model, tn_flatten(features, 0, 1)),
                                       tn_flatten(tn_narrow(passages, 1, 1, length), 0, 1), NULL);
    tn_backward(loss);
    tn_clip_grad_norm(tn_dict_values(t->trained), 1, 2);
    tn_optimizer_step(t->optimizer);
    tn_optimizer_zero_grad(t->optimizer);
    return loss;
}

/* It rises over the first tenth of the steps, and then falls evenly towards 0. */
static double rate_now(const training *t) {
    double steps = t->settings[STEPS], done = (double)t->done;
    return t->settings[RATE] * fmin((done + 1) / ceil(steps / 10), 1) * (1 - done / steps);
}

static void train(training *t) {
    tn_function *step = tn_compile(tn_function_of(learn, t));
    tn_tensor *text = tn_to(t->tokens, tn_current_device());
    long long first = t->done, steps = setting(t, STEPS);
    time_t start = time(NULL); /* like `first`, since the last save */
    while (t->done < steps && !stop_signal && !tn_pending_error()) {
        tn_scope_begin();
        tn_optimizer_set_lr(t->optimizer, rate_now(t));
        tn_tensor *loss = tn_invoke(step, TN_TENSORS(text));
        double value = tn_item(loss);
        if (!isfinite(value))
            tn_fail(TN_ERROR_USER, "train", "the loss is %g; try a lower --rate", value);
        tn_copy_from(tn_select(t->losses, 0, t->done++), loss);
        if (tn_scope_end_with_all(NULL, 0))
            return;
        double left =
            difftime(time(NULL), start) / (double)(t->done - first) * (double)(steps - t->done);
        printf("step %lld of %lld   loss %.4f   %.0f s left\n", (long long)t->done, steps, value,
               left);
        fflush(stdout);
        if (t->done == steps || stop_signal || difftime(time(NULL), start) >= SAVE_SECONDS)
            save_run(t), first = t->done, start = time(NULL);
    }
    if (t->done > first) /* the signal came just between two steps */
        save_run(t);
}

/* A folder that `generate` and transformers read. */
static void save_model(const training *t, const checkpoint *files) {
    for_adapted_layers(t, merge_lora);
    tn_dict *weights = tn_named_parameters(t->model.net);
    tn_dict_set_metadata(weights, "format", "pt");
    if (json_dump_file(files->config, path_in(t->output, "config.json").text, JSON_INDENT(2)) ||
        json_dump_file(files->tokenizer, path_in(t->output, "tokenizer.json").text, 0))
        tn_fail(TN_ERROR_IO, "output", "%s: %s", t->output, strerror(errno));
    if (tn_save(path_in(t->output, "model.safetensors").text, weights) == TN_OK)
        printf("the model and loss.png are in %s\n", t->output);
}

static tn_tensor *read_tokens(const checkpoint *files, const char *name) {
    FILE *file = fopen(name, "rb");
    if (!file)
        return tn_error_tensor(TN_ERROR_IO, "text", "%s: %s", name, strerror(errno));
    char *text = NULL;
    ssize_t size = getdelim(&text, &(size_t){0}, 0, file);
    tokenizer *words = tokenizer_new(files);
    tn_tensor *tokens =
        !feof(file) ? tn_error_tensor(TN_ERROR_IO, "text", "%s is not a text file", name)
        : words     ? tokenizer_encode(words, size > 0 ? text : "", size > 0 ? (size_t)size : 0)
                    : NULL;
    tokenizer_free(words);
    free(text);
    fclose(file);
    return tokens;
}

static tn_status check_request(const training *t, const checkpoint *files, bool resumes) {
    long long length = setting(t, LENGTH), count = tn_count(t->tokens);
    if (files->from_gguf || !is_text(json_object_get(files->config, "model_type"), "gpt2"))
        return tn_fail(TN_ERROR_BAD_ARGUMENT, "model", "%s is not a folder with a GPT-2",
                       files->path);
    if (length > t->model.context || length >= count)
        return tn_fail(TN_ERROR_BAD_ARGUMENT, "--length",
                       "%lld must be at most the model's %d tokens, and below the text's %lld",
                       length, t->model.context, count);
    if (!resumes && access(path_in(t->output, "config.json").text, F_OK) == 0)
        return tn_fail(TN_ERROR_IO, "output", "%s already holds a model; name another folder",
                       t->output);
    mkdir(t->output, 0777);
    if (access(t->output, W_OK | X_OK) != 0) /* better to know before the training than after */
        return tn_fail(TN_ERROR_IO, "output", "%s: %s", t->output, strerror(errno));
    return TN_OK;
}

static void run(training *t, const checkpoint *files, const char *text) {
    bool resumes = access(path_in(t->output, "run.safetensors").text, F_OK) == 0;
    t->tokens = read_tokens(files, text);
    if (tn_pending_error() || model_load(&t->model, files) || check_request(t, files, resumes))
        return;
    t->origin = tn_select(tn_dict_get(files->weights, "h.0.attn.c_attn.weight"), 0, 0);
    tn_manual_seed((uint64_t)setting(t, SEED));
    tn_module_requires_grad(t->model.net, !setting(t, LORA));
    for_adapted_layers(t, add_lora);
    tn_dict *all = tn_named_parameters(t->model.net);
    t->trained = tn_dict_new();
    for (int i = 0; i < tn_dict_count(all); i++)
        if (tn_requires_grad(tn_dict_values(all).values[i]))
            tn_dict_set(t->trained, tn_dict_name(all, i), tn_dict_values(all).values[i]);
    t->optimizer = tn_adamw(tn_dict_values(t->trained), NULL);
    t->losses = tn_empty_on(TN_CPU, TN_SHAPE(setting(t, STEPS)), TN_F32, TN_ROW_MAJOR);
    if (resumes)
        resume(t);

    struct sigaction action = {.sa_handler = ask_to_stop, .sa_flags = SA_RESTART};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    train(t);
    if (tn_pending_error())
        return;
    if (t->done < setting(t, STEPS))
        printf("stopped after step %lld; the same command resumes\n", (long long)t->done);
    else
        save_model(t, files);
}

static bool read_options(double *settings, int argc, char **argv) {
    for (int i; (i = getopt_long(argc, argv, "", options, NULL)) != -1;) {
        tn_device device;
        char *end;
        if (i == HELP)
            exit(fputs(usage, stdout) < 0);
        if (i == '?')
            return false;
        if (i == DEVICE && tn_device_named(optarg, &device) == TN_OK)
            tn_use_device(device);
        if (i == DEVICE)
            continue;
        double value = settings[i] = strtod(optarg, &end);
        bool may_be_zero = i == LORA || i == SEED;
        if (end == optarg || *end || !(value < 0x1p53) || (may_be_zero ? value < 0 : value <= 0) ||
            (i != RATE && value != floor(value)))
            tn_fail(TN_ERROR_BAD_ARGUMENT, "options", "--%s cannot be \"%s\"", options[i].name,
                    optarg);
    }
    if (settings[RATE] == 0)
        settings[RATE] = settings[LORA] > 0 ? 5e-4 : 5e-5;
    return argc - optind == 3;
}

int main(int argc, char **argv) {
    tn_scope_begin();
    training t = {.settings = {[STEPS] = 200, [BATCH] = 4, [LENGTH] = 64}};
    checkpoint files = {0};
    bool understood = read_options(t.settings, argc, argv);
    if (understood && !tn_pending_error() && checkpoint_open(&files, argv[optind]) == TN_OK) {
        t.output = argv[optind + 2];
        run(&t, &files, argv[optind + 1]);
    }
    checkpoint_close(&files);
    if (tn_scope_end() != TN_OK)
        return fprintf(stderr, "finetune: %s\n", tn_last_error()->message), 1;
    if (!understood)
        return fputs(usage, stderr), 2;
    return t.done < setting(&t, STEPS) ? 128 + stop_signal : 0;
}
