/* Looking for words in the text of a header or a name. */
#ifndef TN_IO_SCAN_H
#define TN_IO_SCAN_H

#include <stdbool.h>
#include <string.h>
#include <strings.h>

/* What follows `prefix` in `text`; NULL if it starts otherwise. */
static inline const char *tn_after(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

/* Whether `text` ends in `suffix`, in either case. */
static inline bool tn_ends_with(const char *text, const char *suffix) {
    size_t length = strlen(text), tail = strlen(suffix);
    return length >= tail && strcasecmp(text + length - tail, suffix) == 0;
}

/* The part of a text that is still to be read. It needs no NUL. */
typedef struct {
    const char *at, *end;
} tn_scanner;

static inline void tn_skip_spaces(tn_scanner *s) {
    while (s->at < s->end && *s->at && strchr(" \t\r\n", *s->at))
        s->at++;
}

/* Passes over spaces, and then over `word` if that is next. */
static inline bool tn_accept(tn_scanner *s, const char *word) {
    tn_skip_spaces(s);
    size_t length = strlen(word);
    bool found = (size_t)(s->end - s->at) >= length && memcmp(s->at, word, length) == 0;
    s->at += found ? length : 0;
    return found;
}

#endif
