/* Continues a prompt, or answers it, with GPT-2 or a Llama-style model. docs/models.md has more. */
#include "language/tokenizer.h"
#include "language/writer.h"

#include <getopt.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static const char usage[] =
    "usage: generate [OPTION...] MODEL [PROMPT]\n"
    "MODEL is a Hugging Face folder or a GGUF file. Without PROMPT, it is read from standard "
    "input.\n"
    "  --tokens COUNT     the most to generate (200)\n"
    "  --chat             answer the prompt, by the model's chat template\n"
    "  --system TEXT      the same, with this system message\n"
    "  --temperature T    draw tokens at random; 0 takes the likeliest (0)\n"
    "  --top-k COUNT      draw from so many of the likeliest (40)\n"
    "  --seed NUMBER      for those draws (0)\n"
    "  --device NAME      such as cuda (cpu)\n"
    "  --stats            report speed, compiling and memory\n"
    "  --ids              only print the prompt's tokens\n"
    "  --logits FILE      only save the logits after each of them, as npy or safetensors\n";

typedef struct {
    const char *model, *prompt, *system, *logits;
    int64_t tokens;
    sampling sampling;
    bool chat, stats, ids;
} request;

/* Templates are Jinja programs. Only ChatML's form is known here, with the system message that the
 * template spells out, if it has one. */
static void begin_chat(FILE *text, const checkpoint *files, const char *system) {
    static const char opening[] = "<|im_start|>system\n";
    const char *template = json_string_value(files->chat_template);
    if (!template || !strstr(template, "<|im_start|>")) {
        tn_fail(TN_ERROR_BAD_ARGUMENT, "chat",
                "%s has no ChatML template; write the turns out in the prompt", files->path);
        return;
    }
    const char *own = strstr(template, opening), *end = own ? strstr(own, "<|im_end|>") : NULL;
    if (system)
        fprintf(text, "%s%s<|im_end|>\n", opening, system);
    else if (end && strcspn(own, "{}+") > (size_t)(end - own))
        fprintf(text, "%.*s<|im_end|>\n", (int)(end - own), own);
    fputs("<|im_start|>user\n", text);
}

static tn_tensor *read_prompt(const request *asked, const checkpoint *files,
                              const tokenizer *words) {
    char *bytes = NULL;
    size_t size = 0;
    FILE *text = open_memstream(&bytes, &size);
    if (!text)
        return tn_error_tensor(TN_ERROR_OUT_OF_MEMORY, "prompt", "out of memory");
    if (asked->chat)
        begin_chat(text, files, asked->system);
    if (asked->prompt)
        fputs(asked->prompt, text);
    for (int c; !asked->prompt && (c = getchar()) != EOF;)
        fputc(c, text);
    if (asked->chat)
        fputs("<|im_end|>\n<|im_start|>assistant\n", text);
    tn_tensor *tokens = fclose(text) || ferror(stdin)
                            ? tn_error_tensor(TN_ERROR_IO, "prompt", "it cannot be read")
                            : tokenizer_encode(words, bytes, size);
    free(bytes);
    return tokens;
}

static bool is_among(const json_t *stops, int64_t token) {
    for (size_t i = 0; i < json_array_size(stops); i++)
        if (json_is_integer(json_array_get(stops, i)) &&
            json_integer_value(json_array_get(stops, i)) == token)
            return true;
    return false;
}

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static void write_text(const request *asked, const language_model *model, const tokenizer *words,
                       const json_t *stops, tn_tensor *prompt) {
    long long given = tn_count(prompt), room = model->context - given + 1;
    long long most = asked->tokens < room ? asked->tokens : room, count = 0;
    writer *author = writer_new(model, given + most - 1, asked->sampling);
    if (!author)
        return;
    text_stream out = {.file = stdout};
    double start = seconds();
    int64_t token = writer_start(author, prompt);
    double read = seconds();
    size_t size, first_bytes = 0;
    for (; token >= 0 && !is_among(stops, token); token = writer_next(author, token)) {
        const char *bytes = tokenizer_bytes(words, token, &size);
        text_stream_write(&out, bytes, size);
        if (++count <= 2)
            first_bytes = tn_memory_stats().live_bytes;
        if (count == most)
            break;
    }
    text_stream_end(&out);
    if (puts("") < 0 || fflush(stdout) || ferror(stdout))
        tn_fail(TN_ERROR_IO, "output", "it cannot be written");
    if (count == room && room < asked->tokens)
        fprintf(stderr, "stopped at the end of the model's context of %d tokens\n", model->context);
    tn_compile_info info;
    if (asked->stats && token >= 0 && tn_compile_stats(author->step, &info) == TN_OK)
        fprintf(stderr,
                "read %lld tokens in %.3f s, and wrote %lld in %.3f s\n"
                "recordings: %llu, replays: %llu, eager calls: %llu\n"
                "bytes in use after the first step: %zu, and the last: %zu\n",
                given, read - start, count, seconds() - read, (unsigned long long)info.recordings,
                (unsigned long long)info.replays, (unsigned long long)info.eager_calls, first_bytes,
                tn_memory_stats().live_bytes);
    writer_free(author);
}

static void answer(const request *asked, checkpoint *files, const tokenizer *words) {
    tn_tensor *prompt = read_prompt(asked, files, words);
    const int64_t *ids = tn_data(prompt);
    for (int64_t i = 0; asked->ids && ids && i < tn_count(prompt); i++)
        printf("%lld\n", (long long)ids[i]);
    language_model model;
    if (asked->ids || tn_pending_error() || model_load(&model, files))
        return;
    tn_release(files->weights); /* the model has copies */
    files->weights = NULL;
    if (tn_is_empty(prompt) || tn_count(prompt) > model.context) {
        tn_fail(TN_ERROR_BAD_ARGUMENT, "prompt",
                "it has %lld tokens, but the model takes from 1 to %d", (long long)tn_count(prompt),
                model.context);
    } else if (asked->logits) {
        tn_tensor *features =
            model.features(&model, tn_unsqueeze(tn_to(prompt, tn_current_device()), 0), NULL);
        tn_save_tensor(asked->logits, tn_select(model_logits(&model, features), 0, 0));
    } else {
        write_text(asked, &model, words, files->stops, prompt);
    }
}

static double number(const char *option, double least, bool whole) {
    char *end;
    double value = strtod(optarg, &end);
    if (end > optarg && !*end && value >= least && value < 0x1p53 &&
        (!whole || value == floor(value)))
        return value;
    tn_fail(TN_ERROR_BAD_ARGUMENT, option, "\"%s\" is not a %snumber from %g up", optarg,
            whole ? "whole " : "", least);
    return least;
}

static bool read_options(request *asked, int argc, char **argv) {
    static const struct option options[] = {
        {"tokens", 1, NULL, 'n'},      {"chat", 0, NULL, 'c'},  {"system", 1, NULL, 'y'},
        {"temperature", 1, NULL, 't'}, {"top-k", 1, NULL, 'k'}, {"seed", 1, NULL, 's'},
        {"device", 1, NULL, 'd'},      {"stats", 0, NULL, 'v'}, {"ids", 0, NULL, 'i'},
        {"logits", 1, NULL, 'l'},      {"help", 0, NULL, 'h'},  {0}};
    tn_device device;
    for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
        asked->chat |= option == 'c' || option == 'y';
        asked->stats |= option == 'v';
        asked->ids |= option == 'i';
        if (option == 'n')
            asked->tokens = (int64_t)number("--tokens", 1, true);
        else if (option == 'y')
            asked->system = optarg;
        else if (option == 't')
            asked->sampling.temperature = number("--temperature", 0, false);
        else if (option == 'k')
            asked->sampling.top_k = (int64_t)number("--top-k", 1, true);
        else if (option == 's')
            tn_manual_seed((uint64_t)number("--seed", 0, true));
        else if (option == 'd' && tn_device_named(optarg, &device) == TN_OK)
            tn_use_device(device);
        else if (option == 'l')
            asked->logits = optarg;
        else if (option == 'h')
            exit(fputs(usage, stdout) < 0);
        else if (option == '?')
            return false;
    }
    asked->model = argv[optind];
    asked->prompt = asked->model ? argv[optind + 1] : NULL;
    return asked->model && argc - optind <= 2;
}

int main(int argc, char **argv) {
    tn_scope_begin();
    tn_no_grad();
    request asked = {.tokens = 200, .sampling.top_k = 40};
    checkpoint files = {0};
    tokenizer *words = NULL;
    bool understood = read_options(&asked, argc, argv);
    if (understood && !tn_pending_error() && checkpoint_open(&files, asked.model) == TN_OK &&
        (words = tokenizer_new(&files)))
        answer(&asked, &files, words);
    tokenizer_free(words);
    checkpoint_close(&files);
    if (tn_scope_end() != TN_OK)
        return fprintf(stderr, "generate: %s\n", tn_last_error()->message), 1;
    return understood ? 0 : (fputs(usage, stderr), 2);
}
