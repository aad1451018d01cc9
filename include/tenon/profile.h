/* Where the time goes, in eager and compiled code alike. */
#ifndef TENON_PROFILE_H
#define TENON_PROFILE_H

#include <tenon/error.h>

/** A counted handle to the times of the kernels that ran in some span. */
typedef struct tn_profile tn_profile;

/** Starts timing every kernel that any thread runs. One profile runs at a time. It is a handle like
 * a tensor, and ends when it is freed. */
TN_API tn_profile *tn_profile_begin(void);
/** Stops timing. A profile keeps its first two million kernels, and counts the rest. */
TN_API tn_status tn_profile_end(tn_profile *profile);
/** A table of an ended profile with a line for each op, the slowest first, as a string for the
 * caller to `free`; NULL after an error. With `by_shape`, each shape of an op has a line. Kernels
 * that run side by side count their share of the time. A derivative counts under its op's name. A
 * GPU's work is timed by its own clock; a copy to or from it is a "transfer", whose shape is its
 * bytes, and an op that had to visit the CPU has the kernel "host". */
TN_API char *tn_profile_table(const tn_profile *profile, bool by_shape);
/** Saves an ended profile in the JSON format that Chrome's and Perfetto's trace viewers open. */
TN_API tn_status tn_profile_save(const tn_profile *profile, const char *path);

#endif
