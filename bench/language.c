/* Times a language model as llama-bench does, after a warm-up: reading a prompt of random tokens,
 * and generating from an empty cache. It prints the seconds of each repetition, as JSON.
 *
 *     language_timer MODEL PROMPT_TOKENS GENERATED_TOKENS REPETITIONS
 */
#include "clock.h"
#include "language/writer.h"

#include <stdlib.h>

static void time_model(const language_model *model, int prompted, int generated, int repetitions) {
    tn_tensor *prompt = tn_randint(TN_SHAPE(prompted), 0, 256, TN_I64, NULL);
    writer *author = writer_new(model, prompted + generated, (sampling){0});
    for (int i = -1; author && i < repetitions && !tn_pending_error(); i++) {
        double start = seconds_now();
        int64_t token = writer_start(author, prompt);
        double read = seconds_now();
        tn_fill_(author->caches->position, 0);
        for (int k = 0; k < generated; k++)
            token = writer_next(author, token);
        if (i >= 0)
            printf("{\"prompt\": %g, \"generation\": %g}\n", read - start, seconds_now() - read);
    }
    writer_free(author);
}

int main(int argc, char **argv) {
    if (argc != 5) {
        fputs("usage: language_timer MODEL PROMPT_TOKENS GENERATED_TOKENS REPETITIONS\n", stderr);
        return 2;
    }
    tn_scope_begin();
    checkpoint files;
    language_model model;
    bool loaded = checkpoint_open(&files, argv[1]) == TN_OK && model_load(&model, &files) == TN_OK;
    checkpoint_close(&files);
    if (loaded)
        time_model(&model, atoi(argv[2]), atoi(argv[3]), atoi(argv[4]));
    if (tn_scope_end() == TN_OK)
        return 0;
    fprintf(stderr, "language_timer: %s\n", tn_last_error()->message);
    return 1;
}
