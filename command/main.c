/* The `tenon` command: its arguments, its help and its exit codes. */
#include "command.h"

#include <errno.h>
#include <getopt.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static const char help[] =
    "Usage: tenon COMMAND [OPTION...] FILE...\n"
    "Looks into npy, npz, safetensors, GGUF and PyTorch files, and the index of shards.\n"
    "\n"
    "  tenon info FILE...          list the tensors and the metadata, reading only the header\n"
    "  tenon show FILE [NAME...]   print the values of the named tensors, or of all\n"
    "      --all                   every value, with no ellipsis\n"
    "  tenon convert FROM TO [NAME...]\n"
    "                              write the named tensors, or all, in the format that TO ends "
    "in:\n"
    "                              .safetensors, .npz, .npy, or .safetensors.index.json for "
    "shards\n"
    "      --dtype DTYPE           convert floating-point tensors to f16, bf16, f32 or f64\n"
    "      --dequantize            widen quantized tensors, to DTYPE or f32\n"
    "      --compress              deflate an npz file\n"
    "      --shard-bytes BYTES     the size of a shard (default 5e9)\n"
    "  tenon diff A B              compare names, shapes, dtypes, values and a checkpoint's plain\n"
    "                              values; NaN equals NaN, and metadata is not compared\n"
    "      --atol X, --rtol X      allow |a - b| <= atol + rtol * |b|, and other dtypes\n"
    "\n"
    "  -h, --help                  print this\n"
    "      --version               print the version\n"
    "\n"
    "Exit status: 0 for success, 1 if the files differ, 2 for an error.\n";

typedef struct {
    const char *name;
    int (*run)(const arguments *given);
    int least, most; /* operands; 0 for any number */
    const char *operands, *options;
} command;

static const command commands[] = {{"info", run_info, 1, 0, "FILE...", ""},
                                   {"show", run_show, 1, 0, "FILE [NAME...]", "A"},
                                   {"convert", run_convert, 2, 0, "FROM TO [NAME...]", "tqcs"},
                                   {"diff", run_diff, 2, 2, "A B", "ar"}};

static const struct option options[] = {{"all", no_argument, NULL, 'A'},
                                        {"dtype", required_argument, NULL, 't'},
                                        {"dequantize", no_argument, NULL, 'q'},
                                        {"compress", no_argument, NULL, 'c'},
                                        {"shard-bytes", required_argument, NULL, 's'},
                                        {"atol", required_argument, NULL, 'a'},
                                        {"rtol", required_argument, NULL, 'r'},
                                        {"help", no_argument, NULL, 'h'},
                                        {"version", no_argument, NULL, 'V'},
                                        {NULL, 0, NULL, 0}};

#define MISUSE(...) (tn_fail(TN_ERROR_USER, "usage", __VA_ARGS__), TROUBLE)

static int read_number(const char *option, double *number) {
    char *end;
    *number = strtod(optarg, &end);
    if (end > optarg && !*end && *number >= 0 && isfinite(*number))
        return SUCCESS;
    return MISUSE("--%s takes a number from 0 up, such as 1e-5 or 5e9, not \"%s\"", option, optarg);
}

static int read_dtype(tn_dtype *dtype) {
    static const char *const long_names[] = {"float16", "bfloat16", "float32", "float64"};
    for (*dtype = TN_F16; *dtype <= TN_F64; ++*dtype)
        if (strcmp(optarg, tn_dtype_name(*dtype)) == 0 ||
            strcmp(optarg, long_names[*dtype - TN_F16]) == 0)
            return SUCCESS;
    return MISUSE("--dtype takes f16, bf16, f32 or f64, not \"%s\"", optarg);
}

static int read_option(const struct option *option, arguments *given) {
    given->all |= option->val == 'A';
    given->compress |= option->val == 'c';
    given->dequantize |= option->val == 'q';
    if (option->val == 't')
        return read_dtype(&given->dtype);
    double *number = option->val == 'a'   ? &given->atol
                     : option->val == 'r' ? &given->rtol
                                          : &given->shard_bytes;
    return option->has_arg ? read_number(option->name, number) : SUCCESS;
}

static const command *command_named(const char *name) {
    for (size_t i = 0; i < sizeof commands / sizeof *commands; i++)
        if (strcmp(name, commands[i].name) == 0)
            return &commands[i];
    return NULL;
}

static int run(int count, char **words) {
    const command *chosen = count > 1 ? command_named(words[1]) : NULL;
    arguments given = {.dtype = TN_DTYPE_COUNT, .shard_bytes = (double)TN_SAVE()->shard_bytes};
    opterr = 0;
    for (int code, index; (code = getopt_long(count, words, ":h", options, &index)) != -1;) {
        if (code == 'h' || code == 'V')
            return (code == 'h' ? fputs(help, stdout) : printf("tenon %s\n", tn_version())) < 0
                       ? TROUBLE
                       : SUCCESS;
        if (code == '?' && optopt && strncmp(words[optind - 1], "--", 2) != 0)
            return MISUSE("-%c is no option; see tenon --help", optopt);
        if (code == ':' || code == '?')
            return MISUSE("%s %s; see tenon --help", words[optind - 1],
                          code == ':' ? "needs a value" : "is no option");
        if (chosen && !strchr(chosen->options, code))
            return MISUSE("tenon %s takes no --%s", chosen->name, options[index].name);
        if (read_option(&options[index], &given))
            return TROUBLE;
    }
    if (!chosen)
        return MISUSE("the first word must be info, show, convert or diff; see tenon --help");
    given.operands = words + optind + 1;
    given.count = count - optind - 1;
    if (given.count < chosen->least || (chosen->most && given.count > chosen->most))
        return MISUSE("tenon %s %s", chosen->name, chosen->operands);
    return chosen->run(&given);
}

int main(int count, char **words) {
    tn_scope_begin();
    int code = run(count, words);
    if (fflush(stdout) || ferror(stdout))
        tn_fail(TN_ERROR_IO, "output", "%s", strerror(errno));
    if (tn_scope_end() == TN_OK)
        return code;
    report_error();
    return TROUBLE;
}
