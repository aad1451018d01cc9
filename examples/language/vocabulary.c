/* Reading tokenizer.json. Whatever would give other tokens than Hugging Face's is refused. */
#include "vocabulary.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_IDS = 1 << 24, LONGEST_PIECE = 4096 };

static bool refuse(const char *what, const json_t *which) {
    char *text = json_dumps(which, JSON_ENCODE_ANY);
    tn_fail(TN_ERROR_FILE_FORMAT, "tokenizer", "%s is not supported: %.200s", what,
            text ? text : "none");
    free(text);
    return false;
}

static int compare_pieces(const void *a, const void *b) {
    const piece *x = a, *y = b;
    return x->size != y->size ? (x->size < y->size ? -1 : 1) : memcmp(x->bytes, y->bytes, x->size);
}

static int compare_merges(const void *a, const void *b) {
    const merge *x = a, *y = b;
    return x->left != y->left ? x->left - y->left : x->right - y->right;
}

int32_t find_piece(const tokenizer *self, const char *bytes, size_t size) {
    const piece *found = bsearch(&(piece){bytes, size, 0}, self->by_bytes, self->piece_count,
                                 sizeof(piece), compare_pieces);
    return found ? found->id : -1;
}

const merge *find_merge(const tokenizer *self, int32_t left, int32_t right) {
    return bsearch(&(merge){.left = left, .right = right}, self->merges, self->merge_count,
                   sizeof(merge), compare_merges);
}

static bool is_visible(int code) {
    return (code > ' ' && code < 127) || (code > 160 && code != 173);
}

/* The file spells each byte as a character: itself if it is visible in Latin-1, and the others in
 * turn from U+0100. Returns the number of bytes, which is 0 for text that is not spelled so. */
static size_t unspell(char *bytes, const char *text, size_t length) {
    size_t size = 0;
    for (const unsigned char *c = (const void *)text, *end = c + length; c < end; c++) {
        int code = *c;
        if (code >= 0x80)
            code = (code & 0x3f) << 6 | (*++c & 0x3f);
        if (code >= 256 + 68 || !is_visible(code))
            return 0;
        int turn = code - 256;
        bytes[size++] = (char)(turn < 0 ? code : turn < 33 ? turn : turn < 67 ? turn + 94 : 173);
    }
    return size;
}

static bool count_token(tokenizer *self, const char *text, const json_t *id, size_t *bytes) {
    json_int_t value = json_integer_value(id);
    if (!text || !*text || !json_is_integer(id) || value < 0 || value >= MOST_IDS)
        return refuse("the token with this id", id);
    self->id_count = (size_t)value < self->id_count ? self->id_count : (size_t)value + 1;
    *bytes += strlen(text);
    return true;
}

static bool allocate(tokenizer *self, json_t *vocabulary, json_t *added, json_t *merges) {
    const char *text;
    json_t *item;
    size_t i, bytes = 0;
    json_object_foreach(vocabulary, text, item) {
        if (!count_token(self, text, item, &bytes))
            return false;
    }
    json_array_foreach(added, i, item) {
        text = json_string_value(json_object_get(item, "content"));
        if (!count_token(self, text, json_object_get(item, "id"), &bytes))
            return false;
        if (json_is_true(json_object_get(item, "lstrip")) ||
            json_is_true(json_object_get(item, "rstrip")) ||
            json_is_true(json_object_get(item, "single_word")))
            return refuse("this added token", item);
    }
    self->storage = malloc(bytes + 1);
    self->by_id = calloc(self->id_count + 1, sizeof(piece));
    self->by_bytes = calloc(json_object_size(vocabulary) + 1, sizeof(piece));
    self->added = calloc(json_array_size(added) + 1, sizeof(piece));
    self->merges = calloc(json_array_size(merges) + 1, sizeof(merge));
    if (self->storage && self->by_id && self->by_bytes && self->added && self->merges)
        return true;
    return !tn_fail(TN_ERROR_OUT_OF_MEMORY, "tokenizer", "out of memory");
}

static void read_pieces(tokenizer *self, json_t *vocabulary, json_t *added) {
    char *next = self->storage;
    const char *text;
    json_t *item;
    json_object_foreach(vocabulary, text, item) {
        piece p = {next, unspell(next, text, strlen(text)), (int32_t)json_integer_value(item)};
        if (p.size) /* any other stands for its own text, and no word is made of it */
            self->by_bytes[self->piece_count++] = p;
        else
            p.size = (size_t)((char *)mempcpy(next, text, strlen(text)) - next);
        self->by_id[p.id] = p;
        next += p.size;
    }
    json_array_foreach(added, self->added_count, item) {
        text = json_string_value(json_object_get(item, "content"));
        piece p = {next, strlen(text), (int32_t)json_integer_value(json_object_get(item, "id"))};
        self->by_id[p.id] = self->added[self->added_count] = p;
        next = mempcpy(next, text, p.size);
    }
    qsort(self->by_bytes, self->piece_count, sizeof(piece), compare_pieces);
    qsort(self->added, self->added_count, sizeof(piece), compare_pieces);
    for (int byte = 0; byte < 256; byte++)
        self->byte_ids[byte] = find_piece(self, &(char){(char)byte}, 1);
}

/* A merge is "left right", or a list of the two. */
static bool read_merge(tokenizer *self, const json_t *pair) {
    const char *left = json_string_value(json_is_array(pair) ? json_array_get(pair, 0) : pair);
    const char *space = left ? strchr(left, ' ') : NULL;
    const char *right = space ? space + 1 : json_string_value(json_array_get(pair, 1));
    if (!left || !right || strlen(left) + strlen(right) > LONGEST_PIECE)
        return refuse("this merge", pair);
    char bytes[LONGEST_PIECE];
    size_t first = unspell(bytes, left, strcspn(left, " "));
    size_t second = unspell(bytes + first, right, strlen(right));
    merge m = {find_piece(self, bytes, first), find_piece(self, bytes + first, second),
               find_piece(self, bytes, first + second), (uint32_t)self->merge_count};
    self->merges[self->merge_count++] = m;
    return (first && second && m.left >= 0 && m.right >= 0 && m.result >= 0) ||
           refuse("a merge of unknown tokens", pair);
}

/* PCRE2's \s has U+180E too, so Unicode's white space is spelled out in its place. */
static char *spell_out_spaces(const char *pattern) {
    static const char spaces[] = "\\t-\\r\\x85\\p{Z}";
    char *spelled = pattern ? calloc(strlen(pattern) + 1, sizeof spaces) : NULL, *to = spelled;
    for (bool in_class = false; to && *pattern; pattern++) {
        if (*pattern != '\\' || !pattern[1]) {
            in_class = *pattern == '[' || (in_class && *pattern != ']');
            *to++ = *pattern;
        } else if (*++pattern == 's') {
            to += sprintf(to, in_class ? "%s" : "[%s]", spaces);
        } else if (*pattern == 'S' && !in_class) {
            to += sprintf(to, "[^%s]", spaces);
        } else {
            to += sprintf(to, "\\%c", *pattern);
        }
    }
    return spelled;
}

static bool add_pattern(tokenizer *self, const char *pattern, const json_t *step) {
    int count = 0, error;
    while (self->patterns[count])
        count++;
    char *spelled = spell_out_spaces(pattern);
    if (spelled && count < MOST_PATTERNS)
        self->patterns[count] =
            pcre2_compile((PCRE2_SPTR)spelled, PCRE2_ZERO_TERMINATED, PCRE2_UTF | PCRE2_UCP, &error,
                          &(PCRE2_SIZE){0}, NULL);
    free(spelled);
    if (!self->patterns[count])
        return refuse("this pre-tokenizer", step);
    pcre2_jit_compile(self->patterns[count], PCRE2_JIT_COMPLETE);
    return true;
}

static bool read_step(tokenizer *self, const json_t *step, bool is_last) {
    static const char gpt2[] =
        "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+";
    const json_t *type = json_object_get(step, "type");
    const char *pattern = NULL;
    if (is_last && is_text(type, "ByteLevel") &&
        !json_is_true(json_object_get(step, "add_prefix_space")))
        return json_is_false(json_object_get(step, "use_regex")) || add_pattern(self, gpt2, step);
    if (is_text(type, "Digits"))
        pattern = json_is_true(json_object_get(step, "individual_digits")) ? "\\p{N}" : "\\p{N}+";
    else if (is_text(type, "Split") && is_text(json_object_get(step, "behavior"), "Isolated"))
        pattern = json_string_value(json_object_get(json_object_get(step, "pattern"), "Regex"));
    return add_pattern(self, is_last ? NULL : pattern, step);
}

static bool read_splitting(tokenizer *self, const json_t *splitting) {
    const json_t *steps = json_object_get(splitting, "pretokenizers");
    size_t count = json_array_size(steps), i = 0;
    while (i < count && read_step(self, json_array_get(steps, i), i + 1 == count))
        i++;
    return count ? i == count : read_step(self, splitting, true);
}

/* Of a template, only a special token before the text is supported. */
static bool read_start(tokenizer *self, const json_t *processor) {
    const json_t *steps = json_object_get(processor, "processors"),
                 *single = json_object_get(processor, "single");
    for (size_t i = 0; i < json_array_size(steps); i++)
        if (!read_start(self, json_array_get(steps, i)))
            return false;
    const json_t *special = json_object_get(json_array_get(single, 0), "SpecialToken");
    if (json_array_size(single) > (special ? 2U : 1U) || json_object_get(processor, "cls"))
        return refuse("this post-processor", processor);
    const json_t *token = json_object_get(json_object_get(processor, "special_tokens"),
                                          json_string_value(json_object_get(special, "id")));
    if (token)
        self->start = (int32_t)json_integer_value(json_array_get(json_object_get(token, "ids"), 0));
    return true;
}

static bool read_all(tokenizer *self, const json_t *file) {
    json_t *model = json_object_get(file, "model"), *type = json_object_get(model, "type"),
           *vocabulary = json_object_get(model, "vocab"),
           *merges = json_object_get(model, "merges"),
           *added = json_object_get(file, "added_tokens"),
           *normalizer = json_object_get(file, "normalizer");
    if ((type && !is_text(type, "BPE")) || !json_is_object(vocabulary) || !json_is_array(merges))
        return refuse("any model but byte-level BPE", type);
    if (normalizer && !json_is_null(normalizer))
        return refuse("a normalizer", normalizer);
    self->whole_words = json_is_true(json_object_get(model, "ignore_merges"));
    self->start = -1;
    if (!read_splitting(self, json_object_get(file, "pre_tokenizer")) ||
        !read_start(self, json_object_get(file, "post_processor")) ||
        !allocate(self, vocabulary, added, merges))
        return false;
    read_pieces(self, vocabulary, added);
    for (size_t i = 0; i < json_array_size(merges); i++)
        if (!read_merge(self, json_array_get(merges, i)))
            return false;
    qsort(self->merges, self->merge_count, sizeof(merge), compare_merges);
    return true;
}

tokenizer *tokenizer_new(const checkpoint *files) {
    tn_scope_begin();
    tokenizer *self = calloc(1, sizeof *self);
    if (!self)
        tn_fail(TN_ERROR_OUT_OF_MEMORY, "tokenizer", "out of memory");
    else if (!read_all(self, files->tokenizer))
        tn_add_context("%s", files->path);
    if (tn_scope_end_with_all(NULL, 0) == TN_OK)
        return self;
    tokenizer_free(self);
    return NULL;
}

void tokenizer_free(tokenizer *self) {
    if (!self)
        return;
    for (int i = 0; i < MOST_PATTERNS; i++)
        pcre2_code_free(self->patterns[i]);
    free(self->storage);
    free(self->by_id);
    free(self->by_bytes);
    free(self->added);
    free(self->merges);
    free(self);
}
