/* What a tokenizer holds. vocabulary.c reads it, and tokenizer.c encodes with it. */
#ifndef VOCABULARY_H
#define VOCABULARY_H

#include "tokenizer.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

enum { MOST_PATTERNS = 8 };

typedef struct {
    const char *bytes;
    size_t size;
    int32_t id;
} piece;

typedef struct {
    int32_t left, right, result;
    uint32_t rank; /* the lowest is merged first */
} merge;

struct tokenizer {
    char *storage;   /* of all the pieces' bytes */
    piece *by_id;    /* every token */
    piece *by_bytes; /* those that words are made of, in order */
    piece *added;    /* those that are found in the text before it is split */
    merge *merges;   /* in the order of their pairs */
    size_t id_count, piece_count, added_count, merge_count;
    int32_t byte_ids[256];
    /* Each cuts the parts that the one before left, on both sides of every match. NULL ends them.
     */
    pcre2_code *patterns[MOST_PATTERNS + 1];
    bool whole_words; /* a word that is a token is not built by merges */
    int32_t start;    /* the first token of every text, or -1 */
};

/* -1 if there is no such token. */
int32_t find_piece(const tokenizer *self, const char *bytes, size_t size);
const merge *find_merge(const tokenizer *self, int32_t left, int32_t right);

#endif
