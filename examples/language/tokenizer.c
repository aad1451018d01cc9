/* From text to tokens and back. Added tokens are found first, the rest is split into words, and in
 * each word the bytes are merged pair by pair. */
#include "vocabulary.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    int32_t id, before, after; /* the places of its neighbours */
} symbol;

typedef struct {
    const tokenizer *self;
    pcre2_match_data *match;
    int64_t *tokens, count;
    /* For one word. `best` is a tree in which each node is the least of its two children. Leaf i
     * has the rank of merging symbol i with the next, and i below that. */
    symbol *symbols;
    uint64_t *best;
    int32_t length;
} encoder;

static const merge *merge_at(const encoder *e, int32_t i) {
    symbol s = e->symbols[i];
    return s.id >= 0 && s.after < e->length ? find_merge(e->self, s.id, e->symbols[s.after].id)
                                            : NULL;
}

static void rank_pair(encoder *e, int32_t i) {
    const merge *m = merge_at(e, i);
    size_t node = (size_t)e->length + (size_t)i;
    e->best[node] = m ? (uint64_t)m->rank << 32 | (uint32_t)i : UINT64_MAX;
    for (; node > 1; node /= 2)
        e->best[node / 2] = e->best[node] < e->best[node ^ 1] ? e->best[node] : e->best[node ^ 1];
}

static void merge_pair(encoder *e, int32_t i) {
    symbol *left = &e->symbols[i];
    int32_t gone = left->after;
    left->id = merge_at(e, i)->result;
    left->after = e->symbols[gone].after;
    e->symbols[left->after].before = i;
    e->symbols[gone].id = -1;
    rank_pair(e, gone);
    rank_pair(e, i);
    if (i > 0)
        rank_pair(e, left->before);
}

static void encode_word(encoder *e, const char *word, size_t size) {
    int32_t whole = e->self->whole_words ? find_piece(e->self, word, size) : -1;
    if (whole >= 0) {
        e->tokens[e->count++] = whole;
        return;
    }
    e->length = 0;
    for (size_t i = 0; i < size; i++) {
        int32_t id = e->self->byte_ids[(unsigned char)word[i]];
        e->symbols[e->length] = (symbol){id, e->length - 1, e->length + 1};
        e->length += id >= 0; /* a byte that has no token is left out, as by Hugging Face */
    }
    memset(e->best, 0xff, (2 * (size_t)e->length + 2) * sizeof *e->best);
    for (int32_t i = 0; i < e->length; i++)
        rank_pair(e, i);
    while (e->best[1] != UINT64_MAX)
        merge_pair(e, (int32_t)(e->best[1] & INT32_MAX));
    for (int32_t i = 0; i < e->length; i = e->symbols[i].after)
        e->tokens[e->count++] = e->symbols[i].id;
}

static void split(encoder *e, pcre2_code *const *patterns, const char *text, size_t size) {
    if (!*patterns) {
        encode_word(e, text, size);
        return;
    }
    for (size_t done = 0, end; done < size; done = end) {
        int found = pcre2_match(*patterns, (PCRE2_SPTR)text, size, done,
                                PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, e->match, NULL);
        if (found < 0 && found != PCRE2_ERROR_NOMATCH)
            tn_fail(TN_ERROR_BACKEND_FAILURE, "tokenizer", "PCRE2 gave up, with error %d", found);
        size_t start = found < 0 ? size : pcre2_get_ovector_pointer(e->match)[0];
        end = found < 0 ? size : pcre2_get_ovector_pointer(e->match)[1];
        if (start > done)
            split(e, patterns + 1, text + done, start - done);
        if (end > start)
            split(e, patterns + 1, text + start, end - start);
    }
}

/* The longest added token that the text begins with. */
static const piece *added_at(const tokenizer *self, const char *text, size_t size) {
    for (size_t i = self->added_count; i--;) {
        const piece *p = &self->added[i];
        if (p->bytes[0] == text[0] && p->size <= size && memcmp(p->bytes, text, p->size) == 0)
            return p;
    }
    return NULL;
}

static void encode(encoder *e, const char *text, size_t size) {
    if (e->self->start >= 0)
        e->tokens[e->count++] = e->self->start;
    size_t done = 0;
    for (size_t at = 0; at < size;) {
        const piece *added = added_at(e->self, text + at, size - at);
        if (added) {
            split(e, e->self->patterns, text + done, at - done);
            e->tokens[e->count++] = added->id;
            done = at + added->size;
        }
        at += added ? added->size : 1;
    }
    split(e, e->self->patterns, text + done, size - done);
}

/* How many bytes the character that starts with `first` has; 0 if none does. */
static int character_size(unsigned char first) {
    return first < 0x80   ? 1
           : first < 0xc2 ? 0
           : first < 0xe0 ? 2
           : first < 0xf0 ? 3
           : first < 0xf5 ? 4
                          : 0;
}

/* Whether `next` can be byte `place` of such a character. Some second bytes would make one that has
 * a shorter form, is a surrogate, or is past the last. */
static bool continues(unsigned char first, int place, unsigned char next) {
    int lead = place == 1 ? first : 0;
    return next >= (lead == 0xe0   ? 0xa0
                    : lead == 0xf0 ? 0x90
                                   : 0x80) &&
           next <= (lead == 0xed   ? 0x9f
                    : lead == 0xf4 ? 0x8f
                                   : 0xbf);
}

static tn_status check_text(const unsigned char *text, size_t size) {
    if (size > INT32_MAX / 2)
        return tn_fail(TN_ERROR_OVERFLOW, "tokenizer",
                       "the text has %zu bytes; cut it into parts below 1 GiB", size);
    for (size_t at = 0; at < size;) {
        int count = character_size(text[at]), place = 1;
        while (place < count && at + place < size && continues(text[at], place, text[at + place]))
            place++;
        if (place != count)
            return tn_fail(TN_ERROR_BAD_ARGUMENT, "tokenizer",
                           "the text is not UTF-8 at byte %zu; convert it, as with iconv", at);
        at += (size_t)count;
    }
    return TN_OK;
}

tn_tensor *tokenizer_encode(const tokenizer *self, const char *text, size_t size) {
    if (check_text((const unsigned char *)text, size))
        return tn_failure();
    tn_scope_begin();
    tn_use_device(TN_CPU);
    encoder e = {self, pcre2_match_data_create(1, NULL),
                 .tokens = calloc(size + 1, sizeof(int64_t)),
                 .symbols = calloc(size + 1, sizeof(symbol)),
                 .best = calloc(2 * size + 2, sizeof(uint64_t))};
    if (e.match && e.tokens && e.symbols && e.best)
        encode(&e, text, size);
    else
        tn_fail(TN_ERROR_OUT_OF_MEMORY, "tokenizer", "out of memory");
    tn_tensor *tokens =
        tn_from_data(e.tokens, (size_t)e.count * sizeof(int64_t), TN_SHAPE(e.count), TN_I64);
    pcre2_match_data_free(e.match);
    free(e.tokens);
    free(e.symbols);
    free(e.best);
    return tn_scope_end_with(tokens);
}

const char *tokenizer_bytes(const tokenizer *self, int64_t token, size_t *size) {
    *size = token >= 0 && (size_t)token < self->id_count ? self->by_id[token].size : 0;
    return *size ? self->by_id[token].bytes : "";
}

void text_stream_end(text_stream *stream) {
    if (stream->count)
        fputs("\xef\xbf\xbd", stream->file);
    stream->count = 0;
}

void text_stream_write(text_stream *stream, const char *bytes, size_t size) {
    for (size_t i = 0; i < size; i++) {
        unsigned char byte = (unsigned char)bytes[i];
        if (stream->count && !continues(stream->held[0], stream->count, byte))
            text_stream_end(stream);
        stream->held[stream->count++] = byte;
        if (character_size(stream->held[0]) == 0) {
            text_stream_end(stream);
        } else if (stream->count == character_size(stream->held[0])) {
            fwrite(stream->held, 1, (size_t)stream->count, stream->file);
            stream->count = 0;
        }
    }
    fflush(stream->file);
}
