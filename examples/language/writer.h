/* Continuing a text token by token. Errors are left pending in the caller's scope. */
#ifndef WRITER_H
#define WRITER_H

#include "model.h"

typedef struct {
    double temperature; /* 0 for the likeliest token */
    int64_t top_k;      /* draw from so many of the likeliest, with the default generator */
} sampling;

typedef struct {
    const language_model *model;
    sampling sampling;
    tn_kv_cache *caches;
    tn_function *step; /* compiled: from one token to the next */
} writer;

/* A writer with room for `capacity` tokens; NULL after an error. Free it before its scope ends. */
writer *writer_new(const language_model *model, int64_t capacity, sampling chosen);
void writer_free(writer *self);

/* Forgets the text so far, reads the i64 vector `prompt`, and gives the token after it, or -1 after
 * an error. */
int64_t writer_start(writer *self, tn_tensor *prompt);
/* Reads one more token, likewise. */
int64_t writer_next(writer *self, int64_t token);

#endif
