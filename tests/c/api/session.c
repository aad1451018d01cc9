/* What lies around the calls: the settings of a run, its folder, and the story of a failure. */
#include "api.h"

#include <ftw.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <unistd.h>

/* Of CPU time, for one story. Only a hang takes so long. */
enum { MOST_SECONDS = 10 };

void __sanitizer_set_death_callback(void (*callback)(void)) __attribute__((weak));

static char story[1 << 14];
static size_t told;

void tell(const char *format, ...) {
    va_list args;
    va_start(args, format);
    int length = vsnprintf(story + told, sizeof story - 1 - told, format, args);
    va_end(args);
    told += told + (size_t)length < sizeof story - 1 ? (size_t)length : 0;
}

static void print_story(void) {
    story[told] = '\n';
    if (told && write(STDERR_FILENO, story, told + 1) > 0)
        told = 0;
}

static void stop_hang(int signal) {
    (void)signal;
    print_story();
    abort();
}

bool is_chosen(const api_function *f) {
    const char *only = getenv("TENON_TEST_ONLY");
    return !only || name_matches(only, f->name);
}

void begin_story(const api_function *f, long round) {
    long seed = test_setting("TENON_TEST_SEED", 1);
    theme.random = (uint64_t)seed << 32 ^ (uint64_t)round;
    for (const char *c = f->name; *c; c++)
        theme.random = next_random(&theme.random) + (uint64_t)*c;
    told = 0;
    tell("In round %ld of TENON_TEST_SEED=%ld TENON_TEST_ONLY=%s:", round, seed, f->name);
    setitimer(ITIMER_VIRTUAL, &(struct itimerval){.it_value.tv_sec = MOST_SECONDS}, NULL);
}

void end_story(void) {
    drop_call();
    forget_all();
    tn_clear_error();
    assert_int_equal(live_contexts, 0);
    told = 0;
}

static void write_old_files(void) {
    tn_scope_begin();
    tn_dict *dict = tn_dict_new();
    tn_dict_set(dict, "weight", noise(TN_F32, TN_SHAPE(3, 2), 1));
    tn_dict_set(dict, "bias", noise(TN_F16, TN_SHAPE(3), 2));
    tn_value *value = tn_value_from_dict(dict);
    tn_save_value("old.npz", value, TN_SAVE(.compress = true));
    tn_save_value("old.index.json", value, TN_SAVE(.shard_bytes = 8));
    tn_value_set(value, "epoch", tn_value_from_number(tn_int(3)));
    tn_save_value("old.safetensors", value, NULL);
    tn_save_tensor("old.npy", tn_dict_find(dict, "weight"));
    assert_ok(tn_scope_end());
    FILE *idx = fopen("images.idx", "wb");
    assert_true(idx && fwrite("\0\0\x08\x01\0\0\0\x02xy", 10, 1, idx) && fclose(idx) == 0);
}

FILE *scratch_stream;
static char folder[] = "/tmp/tenon-api-XXXXXX";

int begin_session(void **state) {
    (void)state;
    /* No driver is to be found, whatever device is named. */
    if (!mkdtemp(folder) || chdir(folder) || setenv("OCL_ICD_VENDORS", folder, 1) ||
        setenv("CUDA_VISIBLE_DEVICES", "", 1) || signal(SIGVTALRM, stop_hang) == SIG_ERR)
        return -1;
    if (__sanitizer_set_death_callback)
        __sanitizer_set_death_callback(print_story);
    write_old_files();
    if (!(scratch_stream = fopen("/dev/null", "w")))
        return -1;
    for (int i = 0; i < api_function_count; i++)
        if (is_chosen(&api_functions[i]))
            return 0;
    print_error("There is nothing to test. TENON_TEST_ONLY takes names without tn_.\n");
    return -1;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status, (void)kind, (void)place;
    return remove(path);
}

int end_session(void **state) {
    (void)state;
    print_story();
    return fclose(scratch_stream) || chdir("/") ||
           nftw(folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}
