/* Compiling: recording a whole function once, and replaying it faster. No C compiler is needed. */
#ifndef TENON_COMPILE_H
#define TENON_COMPILE_H

#include <tenon/func.h>

/** The function that does what `f` does, faster. `f` may be a whole training step, with zero_grad,
 * backward and the optimizer's step, or may nest transforms. Call it with tn_invoke.
 *
 * The first call records the kernels that `f` asks for, and makes a plan of them. Later calls run
 * the plan. The host code of `f` runs only while recording: its own variables, counters and
 * printing are not replayed. Whatever changes between calls must be in a tensor, either an input or
 * one that `f` reaches by itself, such as a weight, whose values are read afresh by each call.
 *
 * Other shapes, dtypes, layouts or aliasing of the inputs, another gradient mode, a module's switch
 * between train and eval, and a frozen parameter each get a plan of their own, of which the latest
 * 16 are kept. Results stay valid after later calls. An index that is out of range leaves every
 * tensor as it was, though a gradient that `f` replaces unread is dropped.
 *
 * While recording, reading a tensor's values is an error, as is an op whose shape depends on them.
 * The results can be differentiated from outside. Inside a transform `f` runs as it is. */
TN_API tn_function *tn_compile(tn_function *f);

typedef struct {
    uint64_t recordings;   /**< calls that recorded the function */
    uint64_t replays;      /**< calls that ran a plan made earlier */
    uint64_t eager_calls;  /**< calls that ran the function as it is */
    const char *why_eager; /**< the reason for the latest of those, or NULL */
    int plans;             /**< now kept */
    /* Of the latest plan to be used: */
    int launches_recorded;
    int launches;      /**< left after removing and fusing */
    size_t work_bytes; /**< for all that is neither an input nor a result */
} tn_compile_info;

/** What a compiled function has done so far. */
TN_API tn_status tn_compile_stats(tn_function *compiled, tn_compile_info *info);

typedef enum { TN_DUMP_TEXT, TN_DUMP_GRAPHVIZ } tn_dump_format;

/** The latest plan to be used, as a string for the caller to `free`. NULL after an error. */
TN_API char *tn_compile_dump(tn_function *compiled, tn_dump_format format);

#endif
