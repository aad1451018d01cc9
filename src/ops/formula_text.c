/* Reads the text of a formula, whose expressions are Python's.
 *
 *     formula     name {"," name} ":" statement {end statement}
 *     statement   expression | name "=" expression | "d" [name] "/d" name "=" expression
 *     end         ";" or a new line outside parentheses */
#include "ops/formula.h"

#include "core/error.h"

#include <locale.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DIGITS "0123456789"
#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_"

enum { MOST_NAMES = 128, MOST_DEPTH = 100 };
enum { COMPARISON = 1, UNARY = 8, POWER };

typedef struct {
    const char *start;
    int length;
} span;

typedef struct {
    span name;
    int term;
    bool used;
} binding;

typedef struct {
    tn_formula *formula;
    const char *text, *at;
    locale_t locale;
    int depth, parentheses;
    bool failed; /* after which the rest of the text counts as empty */
    int binding_count;
    binding bindings[MOST_NAMES];
} parser;

/* An operator comes before any that it starts with. */
static const struct {
    const char *text;
    tn_opcode code;
    int precedence;
} operators[] = {
    {"**", TN_OP_pow, POWER},
    {"*", TN_OP_multiply, 7},
    {"//", TN_OP_floor_divide, 7},
    {"/", TN_OP_divide, 7},
    {"%", TN_OP_remainder, 7},
    {"+", TN_OP_add, 6},
    {"-", TN_OP_subtract, 6},
    {"<<", TN_OP_bitwise_left_shift, 5},
    {">>", TN_OP_bitwise_right_shift, 5},
    {"&", TN_OP_bitwise_and, 4},
    {"^", TN_OP_bitwise_xor, 3},
    {"|", TN_OP_bitwise_or, 2},
    {"<=", TN_OP_less_equal, COMPARISON},
    {"<", TN_OP_less, COMPARISON},
    {">=", TN_OP_greater_equal, COMPARISON},
    {">", TN_OP_greater, COMPARISON},
    {"==", TN_OP_equal, COMPARISON},
    {"!=", TN_OP_not_equal, COMPARISON},
};

/* Raises, unless it has already. Returns a term that is safe to go on with. */
static TN_PRINTF(3, 4) int fail(parser *p, const char *where, const char *format, ...) {
    if (p->failed)
        return 0;
    int line = 1, column = 1;
    for (const char *c = p->text; c < where; c++, column++)
        if (*c == '\n')
            line++, column = 0;
    char message[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    tn_fail(TN_ERROR_BAD_ARGUMENT, "formula", "line %d, column %d: %s", line, column, message);
    p->failed = true;
    p->at += strlen(p->at);
    return 0;
}

/* Skips blanks and comments. */
static const char *peek(parser *p) {
    for (;;) {
        p->at += strspn(p->at, p->parentheses ? " \t\r\n" : " \t\r");
        if (*p->at && *p->at != '\n' && (*p->at < ' ' || *p->at > '~'))
            fail(p, p->at, "this is the byte 0x%02x; write plain ASCII", (unsigned char)*p->at);
        if (*p->at != '#')
            return p->at;
        p->at += strcspn(p->at, "\r\n");
    }
}

static bool take(parser *p, const char *text) {
    bool found = strncmp(peek(p), text, strlen(text)) == 0;
    p->at += found ? strlen(text) : 0;
    return found;
}

static int fail_expecting(parser *p, const char *what) {
    const char *at = peek(p);
    int word = (int)strspn(at, LETTERS DIGITS);
    if (!*at || *at == '\n')
        return fail(p, at, "expected %s, but the %s ends", what, *at ? "line" : "text");
    return fail(p, at, "expected %s, not `%.*s`", what, word ? word : 1, at);
}

/* Its length is 0 if none comes next. */
static span take_name(parser *p) {
    span name = {peek(p), 0};
    size_t length = strspn(name.start, LETTERS) ? strspn(name.start, LETTERS DIGITS) : 0;
    if (length > TN_MAX_FORMULA_NAME) {
        fail(p, name.start, "a name has at most %d characters", TN_MAX_FORMULA_NAME);
        return name;
    }
    name.length = (int)length;
    p->at += length;
    return name;
}

static bool is_same(span a, span b) {
    return a.length == b.length && memcmp(a.start, b.start, (size_t)a.length) == 0;
}

static bool is(span name, const char *text) {
    return is_same(name, (span){text, (int)strlen(text)});
}

static binding *find(parser *p, span name) {
    for (int i = p->binding_count - 1; i >= 0; i--)
        if (is_same(p->bindings[i].name, name))
            return &p->bindings[i];
    return NULL;
}

static void bind(parser *p, span name, int term) {
    if (p->binding_count == MOST_NAMES)
        fail(p, name.start, "a formula has at most %d names", MOST_NAMES);
    else
        p->bindings[p->binding_count++] = (binding){name, term, false};
}

static int add(parser *p, tn_formula_term term) {
    tn_formula *formula = p->formula;
    if (formula->term_count == TN_MAX_TERMS)
        return fail(p, p->at, "a formula has at most %d terms; split it in two", TN_MAX_TERMS);
    formula->terms[formula->term_count] = term;
    return formula->term_count++;
}

static int add_constant(parser *p, double value) {
    return add(p, (tn_formula_term){.code = TN_CONSTANT, .constant = value});
}

static int read_variable(parser *p, span name) {
    static const struct {
        const char *name;
        double value;
    } constants[] = {{"pi", M_PI}, {"e", M_E}, {"inf", INFINITY}, {"nan", NAN}};
    binding *known = find(p, name);
    if (known) {
        known->used = true;
        return known->term;
    }
    for (size_t i = 0; i < sizeof constants / sizeof *constants; i++)
        if (is(name, constants[i].name))
            return add_constant(p, constants[i].value);
    return fail(p, name.start, "`%.*s` is not an input, and nothing above sets it", name.length,
                name.start);
}

/* TN_LOAD if there is none. */
static tn_opcode function_named(span name) {
    for (tn_opcode code = 0; code < TN_ROW_COUNT; code++)
        if (is(name, tn_rows[code].name))
            return code;
    return is(name, "clip") ? TN_OP_clamp : is(name, "conj") ? TN_CONJ : TN_LOAD;
}

static int read_expression(parser *p, int weakest);

/* From after "(" to after ")". Returns how many expressions there were, and keeps the first 3. */
static int read_list(parser *p, int *terms, bool single) {
    int count = 0;
    p->parentheses++;
    do {
        int term = read_expression(p, COMPARISON);
        if (count < 3)
            terms[count] = term;
        count++;
    } while (!single && take(p, ","));
    if (!take(p, ")"))
        fail_expecting(p, "an operator or `)`");
    p->parentheses--;
    return count;
}

static int read_call(parser *p, span name) {
    tn_formula_term term = {.code = function_named(name)};
    if (term.code == TN_LOAD)
        return fail(p, name.start, "no pointwise function is called `%.*s`%s", name.length,
                    name.start,
                    is(name, "max") || is(name, "min") ? "; write maximum or minimum" : "");
    term.arity = term.code == TN_CONJ ? 1 : tn_rows[term.code].arity;
    int count = read_list(p, term.args, false);
    if (count != term.arity)
        return fail(p, name.start, "%.*s takes %d argument%s, not %d", name.length, name.start,
                    term.arity, term.arity == 1 ? "" : "s", count);
    return add(p, term);
}

static int read_operand(parser *p) {
    const char *start = peek(p);
    if (take(p, "-") || take(p, "~")) {
        tn_opcode code = *start == '-' ? TN_OP_negative : TN_OP_bitwise_invert;
        return add(p, (tn_formula_term){code, 1, {read_expression(p, UNARY)}, 0});
    }
    if (take(p, "+"))
        return read_expression(p, UNARY);
    if (take(p, "(")) {
        int terms[3];
        read_list(p, terms, true);
        return terms[0];
    }
    if (strspn(start + (*start == '.'), DIGITS)) {
        char *end;
        double value = strtod_l(start, &end, p->locale);
        p->at = end;
        return add_constant(p, value);
    }
    span name = take_name(p);
    if (!name.length)
        return fail_expecting(p, "a number, a name or `(`");
    return take(p, "(") ? read_call(p, name) : read_variable(p, name);
}

/* As far as its operators bind at least as tightly as `weakest`. */
static int read_expression(parser *p, int weakest) {
    if (p->depth == MOST_DEPTH)
        return fail(p, p->at, "it is nested more than %d deep", MOST_DEPTH);
    p->depth++;
    int left = read_operand(p), previous = 0;
    for (size_t i = 0; i < sizeof operators / sizeof *operators;) {
        const char *start = peek(p);
        int precedence = operators[i].precedence;
        if (strncmp(start, operators[i].text, strlen(operators[i].text)) != 0) {
            i++;
            continue;
        }
        if (precedence < weakest)
            break;
        take(p, operators[i].text);
        if (precedence == COMPARISON && previous == COMPARISON)
            fail(p, start, "comparisons do not chain; write (a < b) & (b < c)");
        int right = read_expression(p, precedence == POWER ? UNARY : precedence + 1);
        left = add(p, (tn_formula_term){operators[i].code, 2, {left, right}, 0});
        previous = precedence;
        i = 0;
    }
    p->depth--;
    return left;
}

/* Returns whether more text follows. */
static bool skip_ends(parser *p) {
    while (take(p, "\n") || take(p, ";"))
        continue;
    return *peek(p);
}

static void read_inputs(parser *p) {
    tn_formula *formula = p->formula;
    do {
        skip_ends(p);
        span name = take_name(p);
        if (!name.length)
            fail_expecting(p, "the name of an input, as in `x, z: x * z`");
        else if (find(p, name))
            fail(p, name.start, "two inputs are called `%.*s`", name.length, name.start);
        else if (formula->input_count == TN_MAX_FORMULA_INPUTS)
            fail(p, name.start, "a formula has at most %d inputs", TN_MAX_FORMULA_INPUTS);
        if (p->failed)
            return;
        memcpy(formula->input_names[formula->input_count], name.start, (size_t)name.length);
        formula->partials[formula->input_count++] = TN_NO_TERM;
        bind(p, name, add(p, (tn_formula_term){.code = TN_LOAD}));
    } while (take(p, ","));
    if (!take(p, ":"))
        fail_expecting(p, "`:` after the inputs, as in `x, z: x * z`");
    add(p, (tn_formula_term){.code = TN_LOAD});
}

/* What a statement sets: `name`, or if `by` is not empty the derivative name/by. */
typedef struct {
    span name, by;
} target;

/* Takes it and its "=", if the statement has one. */
static target take_target(parser *p) {
    const char *start = p->at;
    target t = {take_name(p), {start, 0}};
    if (t.name.length && take(p, "/"))
        t.by = take_name(p);
    if (t.name.length && strncmp(peek(p), "==", 2) != 0 && take(p, "="))
        return t;
    p->at = p->failed ? p->at : start;
    return (target){{start, 0}, {start, 0}};
}

/* `result` is the name of the value, which may be empty. */
static void read_partial(parser *p, target t, span result) {
    tn_formula *formula = p->formula;
    span of = {t.name.start + 1, t.name.length - 1}, by = {t.by.start + 1, t.by.length - 1};
    int input = 0;
    while (input < formula->input_count && !is(by, formula->input_names[input]))
        input++;
    if (*t.name.start != 'd' || *t.by.start != 'd' || input == formula->input_count)
        fail(p, t.name.start, "a derivative is by an input, as in `d/d%s = ...`",
             formula->input_names[0]);
    else if (of.length && !is_same(of, result))
        fail(p, of.start, "`%.*s` is not the value, which is what the last statement above sets",
             of.length, of.start);
    else if (formula->partials[input] != TN_NO_TERM)
        fail(p, t.name.start, "the derivative by %s is given twice", formula->input_names[input]);
    else
        formula->partials[input] = read_expression(p, COMPARISON);
}

static void end_statement(parser *p) {
    if (*peek(p) && !strchr("\n;", *p->at))
        fail_expecting(p, "an operator");
}

/* Reads statements as far as the value. Returns the binding that has its name, or NULL. */
static binding *read_value(parser *p) {
    binding *result = NULL;
    p->formula->value = TN_NO_TERM;
    while (skip_ends(p)) {
        const char *start = p->at;
        target t = take_target(p);
        if (t.by.length) {
            p->at = start;
            break;
        }
        if (p->formula->value != TN_NO_TERM && !result)
            fail(p, start, "the value is above; to go on across lines, use parentheses");
        p->formula->value = read_expression(p, COMPARISON);
        if (t.name.length)
            bind(p, t.name, p->formula->value);
        result = t.name.length ? find(p, t.name) : NULL;
        end_statement(p);
    }
    if (p->formula->value == TN_NO_TERM)
        fail_expecting(p, "the value");
    return result;
}

static void read_formula(parser *p) {
    tn_formula *formula = p->formula;
    read_inputs(p);
    binding *result = read_value(p);
    if (result)
        *result = (binding){result->name, formula->input_count, true};
    while (skip_ends(p)) {
        formula->has_partials = true;
        target t = take_target(p);
        if (t.by.length)
            read_partial(p, t, result ? result->name : (span){p->at, 0});
        else if (t.name.length)
            bind(p, t.name, read_expression(p, COMPARISON));
        else
            fail(p, p->at, "expected a derivative; to go on across lines, use parentheses");
        end_statement(p);
    }
    /* This catches an expression that was meant to go on in the next line. */
    for (int i = formula->input_count; i < p->binding_count; i++) {
        span name = p->bindings[i].name;
        if (!p->bindings[i].used)
            fail(p, name.start, "`%.*s` is never used", name.length, name.start);
    }
}

tn_formula *tn_formula_new(const char *text) {
    if (tn_check_pointer("formula", "the text", text))
        return NULL;
    parser p = {.text = text, .at = text, .locale = newlocale(LC_ALL_MASK, "C", (locale_t)0)};
    if (!p.locale) {
        tn_fail_no_memory();
        return NULL;
    }
    if ((p.formula = tn_object_new(sizeof *p.formula, NULL)))
        read_formula(&p);
    freelocale(p.locale);
    if (!p.failed)
        return tn_give(p.formula);
    tn_release(p.formula);
    return NULL;
}
