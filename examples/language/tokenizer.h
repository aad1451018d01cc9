/* Byte-level byte-pair encoding, as GPT-2 and Llama 3 have it. Errors are left pending in the
 * caller's scope. */
#ifndef TOKENIZER_H
#define TOKENIZER_H

#include "checkpoint.h"

typedef struct tokenizer tokenizer;

/* NULL after an error. It does not need the checkpoint afterwards. */
tokenizer *tokenizer_new(const checkpoint *files);
void tokenizer_free(tokenizer *self);

/* The tokens of UTF-8 text, as an i64 vector in main memory. It begins with a special token if the
 * model's texts do. */
tn_tensor *tokenizer_encode(const tokenizer *self, const char *text, size_t size);
/* The bytes of a token, lent. They may begin or end inside a character. An unknown token has none.
 */
const char *tokenizer_bytes(const tokenizer *self, int64_t token, size_t *size);

/* Writes whole characters to a file, and holds back one that is not yet whole. Bytes that are not
 * UTF-8 become U+FFFD. */
typedef struct {
    FILE *file;
    unsigned char held[4];
    int count;
} text_stream;

void text_stream_write(text_stream *stream, const char *bytes, size_t size);
void text_stream_end(text_stream *stream);

#endif
