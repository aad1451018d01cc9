/* Random calls of every public function, which generate.py finds in the headers.
 *
 * A call has a *theme*: a dtype, and a size for each letter. *Tame* arguments follow it, and the
 * hints of hints.c, so that many calls succeed. A *wild* one is anything that its type can hold,
 * short of a dangling pointer or a size that is slow and yet fits in memory. */
#ifndef TN_TESTS_API_H
#define TN_TESTS_API_H

#include "support.h"

typedef struct {
    const char *name;    /* without `tn_` */
    void *(*draw)(void); /* the arguments */
    void (*call)(void *arguments);
} api_function;

extern const api_function api_functions[];
extern const int api_function_count;

/* session.c: what the test programs share. */

/* Group set-up and teardown, which make and remove the folder that the calls' files are in. */
int begin_session(void **state);
int end_session(void **state);
extern FILE *scratch_stream;
/* Whether TENON_TEST_ONLY lets a function be tested. */
bool is_chosen(const api_function *f);
/* Starts the draws that TENON_TEST_SEED gives for a function and a round, and a new story. */
void begin_story(const api_function *f, long round);
/* Adds to the story, which is printed if the test fails, crashes or hangs before the next. */
void tell(const char *format, ...) TN_PRINTF(1, 2);
void end_story(void);

/* call.c: one call, under some transforms, and the use of its results. */

enum { MAX_RESULTS = 512 };

typedef struct {
    bool called;      /* the function itself succeeded */
    tn_status status; /* the first error of the call, or of what was done with its results */
    double checksum;  /* of all the values that came out */
} outcome;

/* Draws arguments, which the innermost scope owns, and perhaps transforms. */
void draw_call(const api_function *f, bool with_wild_arguments, bool with_transforms);
/* Makes that call, in a scope of its own. It may be made again. */
outcome make_call(void);
void drop_call(void);
/* Zeroed memory that lasts until drop_call. Each make_call finds it as the draws left it. */
void *room(size_t bytes);
/* Has transforms act on the tensor there. */
void add_input(tn_tensor **place);
/* Fills an array with rubbish, and has what the call puts there count as results. */
void add_outputs(tn_tensor **places, int count);

void got_tensor_p(tn_tensor *t);
void got_tensors(tn_tensors tensors);
void got_handle(void *handle, const char *type);
void got_status(tn_status status);
void got_double(double value);
void got_number(tn_number value);
void got_ints(tn_ints values);
void got_const_char_p(const char *text);
void got_char_p(char *text);
void got_const_error_p(const tn_error *error);
void got_const_tensor_info_p(const tn_tensor_info *info);
void got_iterator(tn_iterator it);

/* hints.c */

/* What a parameter of the function in hand should be, from the theme's own choice among the
 * alternatives. It ends at '|' or with the text. NULL if there is no hint. */
const char *hint_for(const char *name);
/* Whether large values of it would make the call slow, or overrun the room for its results. */
bool is_bounded(const char *name);
bool name_matches(const char *pattern, const char *name);

/* values.c: the theme, and plain values. */

typedef struct {
    const char *function;
    uint64_t random;
    int wildness; /* one argument in so many is wild; 0 for none */
    int variant;
    tn_dtype dtype;
    int64_t sizes['z' - 'a' + 1];
    int rank; /* of the shape that tensors have by default, whose sizes are the last letters */
} call_theme;
extern call_theme theme;

void draw_theme(const char *function, bool with_wild_arguments);
int below(int limit);
bool one_in(int count);
bool is_wild(void);
#define ONE_OF(type, ...) \
    ((const type[]){__VA_ARGS__})[below(sizeof((const type[]){__VA_ARGS__}) / sizeof(type))]
/* The sizes that a hint lists, up to its next ',' or its end. Returns their count. */
int read_sizes(const char *hint, int64_t *sizes);

bool sets_option(const char *name);
void *any_place(const char *name, size_t bytes);
int any_enum(const char *name, int count);
bool any_bool(const char *name);
int any_int(const char *name);
int64_t any_int64(const char *name);
uint64_t any_uint64(const char *name);
size_t any_size(const char *name);
double any_double(const char *name);
tn_number any_number(const char *name);
tn_ints any_ints(const char *name);
tn_dtype any_dtype(const char *name);
tn_device any_device(const char *name);
const char *any_const_char_p(const char *name);

/* tensors.c */

/* A tame tensor from a hint, such as "index: b 2c", in any layout. */
tn_tensor *tensor_like(const char *hint);
void any_tensor_in(tn_tensor **place, const char *name);
tn_tensors any_tensors(const char *name);
tn_tensor **any_tensor_pp(const char *name);
tn_index_items any_index_items(const char *name);
tn_rnn_state *any_rnn_state_p(const char *name);

/* handles.c: the other objects, and those that earlier calls of a story have left. */

void *any_handle(const char *name, const char *type);
tn_modules any_modules(const char *name);
/* Does with a new handle what it is for. `inputs` are tensors that should suit it. */
void use_handle(void *handle, const char *type, tn_tensors inputs);
void remember(void *handle, const char *type);
/* One that has been remembered, or NULL. */
void *recall(const char *type);
void forget_all(void);

/* callbacks.c */

typedef void release_fn(void *context);

/* The context of one call, which counts as live until `release` has seen it. */
void *new_context(release_fn *release);
extern int live_contexts;
release_fn *any_release_callback(const char *name);
tn_hook_fn *any_hook_fn_p(const char *name);
tn_forward_fn *any_forward_fn_p(const char *name);
tn_tensor *(*any_pool_callback(const char *name))(tn_tensor *, tn_ints);
double (*any_factor_callback(const char *name))(int64_t, int, void *);
tn_function *new_function(void);

#endif
