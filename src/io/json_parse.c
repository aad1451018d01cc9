/* Reading JSON into Jansson's values. Its own reader drops characters when memory runs out, and
 * then gives another value or overruns a buffer. */
#include "core/memory.h"
#include "io/json.h"
#include "io/scan.h"
#include "io/source.h"

#include <errno.h>
#include <locale.h>
#include <math.h>
#include <stdlib.h>

/* A nested value takes two levels for each of its own. */
enum { MAX_DEPTH = 4 * TN_MAX_NESTING };

typedef struct {
    tn_scanner rest;
    const char *text, *what;
    bool allow_nul;
    char *token; /* the latest string or number */
    size_t capacity;
} parser;

static tn_status fail_syntax(const parser *p, const char *cause) {
    return TN_MALFORMED("%s is not a JSON object: %s, at byte %td", p->what, cause,
                        p->rest.at - p->text);
}

/* Passes over one character if it is among `choices`. */
static bool accept_one(tn_scanner *s, const char *choices) {
    bool found = s->at < s->end && *s->at && strchr(choices, *s->at);
    s->at += found;
    return found;
}

static bool accept_digits(tn_scanner *s) {
    const char *start = s->at;
    while (s->at < s->end && *s->at >= '0' && *s->at <= '9')
        s->at++;
    return s->at > start;
}

static tn_status read_number(parser *p, json_t **json) {
    tn_scanner *s = &p->rest;
    const char *start = s->at;
    accept_one(s, "-");
    bool valid = accept_one(s, "0") || accept_digits(s);
    const char *whole_end = s->at;
    if (valid && accept_one(s, "."))
        valid = accept_digits(s);
    if (valid && accept_one(s, "eE")) {
        accept_one(s, "+-");
        valid = accept_digits(s);
    }
    if (!valid)
        return fail_syntax(p, "a value expected");
    size_t length = (size_t)(s->at - start);
    TN_TRY(tn_reserve(&p->token, &p->capacity, length + 1, 1));
    ((char *)memcpy(p->token, start, length))[length] = 0;
    if (s->at == whole_end) {
        errno = 0;
        long long integer = strtoll(p->token, NULL, 10);
        if (errno)
            return fail_syntax(p, "too big an integer");
        *json = json_integer(integer);
        return TN_OK;
    }
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain)
        return tn_fail_no_memory();
    double real = strtod_l(p->token, NULL, plain);
    freelocale(plain);
    *json = json_real(real);
    return isfinite(real) ? TN_OK : fail_syntax(p, "too big a number");
}

/* The four digits after `\u`, or -1. */
static long read_code_unit(tn_scanner *s) {
    char digits[5] = "";
    for (int i = 0; i < 4; i++) {
        if (!accept_one(s, "0123456789abcdefABCDEF"))
            return -1;
        digits[i] = s->at[-1];
    }
    return strtol(digits, NULL, 16);
}

/* The character that a backslash has begun, or -1. */
static long read_escape(tn_scanner *s) {
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    if (accept_one(s, letters))
        return meanings[strchr(letters, s->at[-1]) - letters];
    long high = accept_one(s, "u") ? read_code_unit(s) : -1;
    if (high < 0xd800 || high > 0xdfff)
        return high;
    long low = high < 0xdc00 && accept_one(s, "\\") && accept_one(s, "u") ? read_code_unit(s) : -1;
    return low < 0xdc00 || low > 0xdfff ? -1 : 0x10000 + ((high & 0x3ff) << 10 | (low & 0x3ff));
}

static size_t write_utf8(char *out, long code) {
    size_t bytes = code < 0x80 ? 1 : code < 0x800 ? 2 : code < 0x10000 ? 3 : 4;
    for (size_t i = bytes - 1; i > 0; i--, code >>= 6)
        out[i] = (char)(0x80 | (code & 0x3f));
    out[0] = (char)(bytes == 1 ? code : 0xf00 >> bytes | code);
    return bytes;
}

/* From after the opening quote. */
static tn_status read_string(parser *p, bool allow_nul, json_t **json) {
    tn_scanner *s = &p->rest;
    size_t length = 0;
    for (;;) {
        TN_TRY(tn_reserve(&p->token, &p->capacity, length + 4, 1));
        if (s->at == s->end || (unsigned char)*s->at < ' ')
            return fail_syntax(p, "a string is not closed");
        char c = *s->at++;
        if (c == '"')
            break;
        long code = c == '\\' ? read_escape(s) : c;
        if (c != '\\')
            p->token[length++] = c;
        else if (code > 0 || (code == 0 && allow_nul))
            length += write_utf8(p->token + length, code);
        else
            return fail_syntax(p, code ? "a bad escape" : "a NUL in a string");
    }
    errno = 0;
    if ((*json = json_stringn(p->token, length)))
        return TN_OK;
    return errno == ENOMEM ? tn_fail_no_memory() : fail_syntax(p, "a string is not UTF-8");
}

/* `*json` is the caller's to release, after an error too. */
static tn_status read_value(parser *p, int depth, json_t **json);

static tn_status read_member(parser *p, int depth, tn_member_fn *take, void *context) {
    json_t *key = NULL, *item = NULL;
    tn_status status =
        tn_accept(&p->rest, "\"") ? read_string(p, false, &key) : fail_syntax(p, "a name expected");
    if (!status)
        status =
            tn_accept(&p->rest, ":") ? read_value(p, depth, &item) : fail_syntax(p, "':' expected");
    if (!status && take)
        status = take(context, json_string_value(key), item);
    else if (!status && json_object_get(context, json_string_value(key)))
        status = fail_syntax(p, "a name comes twice");
    else if (!status && json_object_set_nocheck(context, json_string_value(key), item))
        status = tn_fail_no_memory();
    json_decref(key);
    json_decref(item);
    return status;
}

/* From after the brace. Without `take`, the members go into the object `context`. */
static tn_status read_members(parser *p, int depth, tn_member_fn *take, void *context) {
    for (bool is_first = true; !tn_accept(&p->rest, "}"); is_first = false) {
        if (!is_first && !tn_accept(&p->rest, ","))
            return fail_syntax(p, "',' or '}' expected");
        TN_TRY(read_member(p, depth, take, context));
    }
    return TN_OK;
}

static tn_status read_items(parser *p, int depth, json_t *array) {
    for (bool is_first = true; !tn_accept(&p->rest, "]"); is_first = false) {
        if (!is_first && !tn_accept(&p->rest, ","))
            return fail_syntax(p, "',' or ']' expected");
        json_t *item = NULL;
        tn_status status = read_value(p, depth, &item);
        if (!status && json_array_append(array, item))
            status = tn_fail_no_memory();
        json_decref(item);
        TN_TRY(status);
    }
    return TN_OK;
}

static tn_status read_value(parser *p, int depth, json_t **json) {
    tn_status status = TN_OK;
    if (depth > MAX_DEPTH)
        return TN_MALFORMED("in %s, values nest more than %d deep", p->what, TN_MAX_NESTING);
    if (tn_accept(&p->rest, "\""))
        status = read_string(p, p->allow_nul, json);
    else if (tn_accept(&p->rest, "{"))
        status = (*json = json_object()) ? read_members(p, depth + 1, NULL, *json) : TN_OK;
    else if (tn_accept(&p->rest, "["))
        status = (*json = json_array()) ? read_items(p, depth + 1, *json) : TN_OK;
    else if (tn_accept(&p->rest, "true"))
        *json = json_true();
    else if (tn_accept(&p->rest, "false"))
        *json = json_false();
    else if (tn_accept(&p->rest, "null"))
        *json = json_null();
    else
        status = read_number(p, json);
    return status || *json ? status : tn_fail_no_memory();
}

static tn_status finish(parser *p, tn_status status) {
    tn_free(p->token);
    tn_skip_spaces(&p->rest);
    return status || p->rest.at == p->rest.end ? status : fail_syntax(p, "more follows its end");
}

json_t *tn_json_parse(const char *text, size_t bytes, bool allow_nul, const char *what) {
    parser p = {.rest = {text, text + bytes}, .text = text, .what = what, .allow_nul = allow_nul};
    json_t *json = NULL;
    if (!finish(&p, read_value(&p, 0, &json)))
        return tn_json_give(json);
    json_decref(json);
    return NULL;
}

tn_status tn_json_parse_members(const char *text, size_t bytes, const char *what,
                                tn_member_fn *take, void *context) {
    parser p = {.rest = {text, text + bytes}, .text = text, .what = what};
    if (!tn_accept(&p.rest, "{"))
        return fail_syntax(&p, "'{' expected");
    return finish(&p, read_members(&p, 1, take, context));
}
