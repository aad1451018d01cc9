/* Python's pickles, in protocols 2 to 5, as nested values. Nothing is imported or run: a global is
 * one of a few plain types, or one that the dialect knows, and any other is refused by name. */
#ifndef TN_IO_PICKLE_H
#define TN_IO_PICKLE_H

#include "io/cursor.h"
#include "io/value.h"

/* A global becomes the text of its dotted name. The functions that make a value give it to the
 * scope, or NULL after raising. */
typedef struct {
    bool (*knows)(const char *global);
    tn_value *(*call)(void *context, const char *global, const tn_value *arguments);
    tn_value *(*persistent)(void *context, const tn_value *id);
    void *context;
} tn_dialect;

/* The next pickle, for the innermost scope; NULL after raising. */
tn_value *tn_unpickle(tn_cursor *cursor, const tn_dialect *dialect);

/* Raises that `global` was given arguments that it does not take, and returns NULL. */
tn_value *tn_fail_arguments(const char *global);

#endif
