/* A pickle is a program for a stack machine. This runs the instructions that build plain data. */
#include "io/pickle.h"

#include "core/memory.h"
#include "io/reader.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* A pickle can use one value many times, so what it stands for may far outgrow it. */
enum { FREE_WEIGHT = 1 << 20, WEIGHT_PER_BYTE = 16, MAX_WORK = 20000000, MAX_GLOBAL = 256 };

/* clang-format off */
enum {
    MARK = '(', STOP = '.', POP = '0', POP_MARK = '1', BINFLOAT = 'G', BININT = 'J', BININT1 = 'K',
    BININT2 = 'M', NONE = 'N', BINPERSID = 'Q', REDUCE = 'R', BINSTRING = 'T', SHORT_BINSTRING = 'U',
    BINUNICODE = 'X', BINBYTES = 'B', SHORT_BINBYTES = 'C', EMPTY_LIST = ']', APPEND = 'a',
    BUILD = 'b', GLOBAL = 'c', APPENDS = 'e', BINGET = 'h', LONG_BINGET = 'j', BINPUT = 'q',
    LONG_BINPUT = 'r', SETITEM = 's', TUPLE = 't', SETITEMS = 'u', EMPTY_TUPLE = ')',
    EMPTY_DICT = '}', PROTO = 0x80, TUPLE1 = 0x85, TUPLE2, TUPLE3, NEWTRUE, NEWFALSE, LONG1, LONG4,
    SHORT_BINUNICODE, BINUNICODE8, BINBYTES8, EMPTY_SET, FROZENSET = 0x91, STACK_GLOBAL = 0x93,
    MEMOIZE, FRAME, BYTEARRAY8
};

/* The bytes of the little-endian number that follows each instruction. */
static const uint8_t argument_bytes[256] = {
    [BINFLOAT] = 8, [BININT] = 4, [BININT1] = 1, [BININT2] = 2, [BINSTRING] = 4,
    [SHORT_BINSTRING] = 1, [BINUNICODE] = 4, [SHORT_BINUNICODE] = 1, [BINUNICODE8] = 8,
    [BINBYTES] = 4, [SHORT_BINBYTES] = 1, [BINBYTES8] = 8, [LONG1] = 1, [LONG4] = 4, [BINGET] = 1,
    [LONG_BINGET] = 4, [BINPUT] = 1, [LONG_BINPUT] = 4, [PROTO] = 1, [FRAME] = 8};
/* clang-format on */

typedef struct {
    tn_value **items;
    size_t count, capacity;
} pile;

/* The scope owns every value. */
typedef struct {
    tn_cursor *cursor;
    const tn_dialect *dialect;
    pile stack; /* NULL is a mark */
    pile memo;
    tn_table places; /* in the memo, by the pickle's index plus 1 */
    int64_t work;    /* the instructions run, and the weight that calls have copied */
} machine;

static tn_status pile_up(pile *p, tn_value *value) {
    TN_TRY(tn_reserve(&p->items, &p->capacity, p->count + 1, sizeof value));
    p->items[p->count++] = value;
    return TN_OK;
}

static tn_status push(machine *m, tn_value *value) {
    return value ? pile_up(&m->stack, value) : tn_raised();
}

static tn_status fail_stack(const machine *m) {
    return TN_MALFORMED("the pickle is corrupt: an instruction before byte %" PRId64
                        " lacks its operands",
                        m->cursor->position);
}

/* Values that have left the stack, lent until the next push. */
typedef struct {
    tn_value **items;
    size_t count;
} operands;

enum { TO_MARK = -1 };

static tn_status pop(machine *m, int count, operands *taken) {
    pile *stack = &m->stack;
    size_t found = 0;
    while (found < stack->count && found < (size_t)count && stack->items[stack->count - 1 - found])
        found++;
    if (count == TO_MARK ? found == stack->count : found < (size_t)count)
        return fail_stack(m);
    *taken = (operands){found ? stack->items + stack->count - found : NULL, found};
    stack->count -= found + (count == TO_MARK);
    return TN_OK;
}

static tn_value *top(const machine *m) {
    return m->stack.count ? m->stack.items[m->stack.count - 1] : NULL;
}

static tn_status check_weight(const machine *m, int64_t weight) {
    int64_t allowed = tn_least(FREE_WEIGHT + WEIGHT_PER_BYTE * m->cursor->position, MAX_WORK);
    if (weight <= allowed)
        return TN_OK;
    return TN_MALFORMED("%" PRId64 " bytes of pickle expand to over %" PRId64 " values",
                        m->cursor->position, allowed);
}

static tn_status add_all(tn_value *container, operands taken) {
    size_t step = container->kind == TN_VALUE_DICT ? 2 : 1;
    for (size_t i = 0; i + step <= taken.count; i += step)
        TN_TRY(step == 2 ? tn_value_set_item(container, taken.items[i], taken.items[i + 1])
                         : tn_value_append(container, taken.items[i]));
    return TN_OK;
}

static tn_status fill_top(machine *m, tn_value_kind kind, int count) {
    operands taken = {0};
    TN_TRY(pop(m, count, &taken));
    if (tn_value_kind_of(top(m)) != kind || (kind == TN_VALUE_DICT && taken.count % 2))
        return fail_stack(m);
    for (size_t i = 0; kind == TN_VALUE_DICT && i < taken.count; i += 2)
        m->work += taken.items[i]->weight - 1; /* a key is hashed and copied at each use */
    TN_TRY(check_weight(m, m->work));
    return add_all(top(m), taken);
}

static tn_status make_tuple(machine *m, int count) {
    operands taken = {0};
    TN_TRY(pop(m, count, &taken));
    tn_value *tuple = tn_value_new(TN_VALUE_TUPLE);
    TN_TRY(tuple ? add_all(tuple, taken) : TN_ERROR_OUT_OF_MEMORY);
    return push(m, tuple);
}

static tn_status push_bytes(machine *m, tn_value_kind kind, uint64_t length) {
    const char *data = tn_take_bytes(m->cursor, length, "a pickled string");
    return push(m, data ? tn_value_from_bytes(kind, data, length) : NULL);
}

static tn_status push_float(machine *m, uint64_t bits) {
    double real;
    bits = __builtin_bswap64(bits);
    memcpy(&real, &bits, sizeof real);
    return push(m, tn_value_from_number(tn_float(real)));
}

static tn_status remember(machine *m, uint64_t index) {
    if (!top(m))
        return fail_stack(m);
    TN_TRY(tn_table_set(&m->places, index + 1, (int)m->memo.count));
    return pile_up(&m->memo, top(m));
}

static tn_status recall(machine *m, uint64_t index) {
    int place = tn_table_find(&m->places, index + 1);
    return place < 0 ? fail_stack(m) : push(m, m->memo.items[place]);
}

/* Plain types */

tn_value *tn_fail_arguments(const char *global) {
    TN_MALFORMED("the pickle calls %.200s with arguments that it does not take", global);
    return NULL;
}

/* From nothing, a dictionary, or a list of pairs. */
static tn_value *make_dict(const char *global, const tn_value *arguments) {
    const tn_value *source = tn_value_at(arguments, 0);
    if (source && !tn_is_container(source))
        return tn_fail_arguments(global);
    tn_value *dict = tn_value_new(TN_VALUE_DICT);
    for (int i = 0; dict && i < tn_value_count(source); i++) {
        tn_value *key = tn_value_key_at(source, i), *item = tn_value_at(source, i);
        if (!key && tn_value_count(item) != 2)
            return tn_fail_arguments(global);
        if (tn_value_set_item(dict, key ? key : tn_value_at(item, 0),
                              key ? item : tn_value_at(item, 1)))
            return NULL;
    }
    return dict;
}

/* Protocol 2 has no bytes, and writes them as text in which each is a character. */
static tn_value *make_bytes(const char *global, const tn_value *arguments) {
    if (!arguments->count)
        return tn_value_from_bytes(TN_VALUE_BYTES, NULL, 0);
    const tn_value *text = tn_value_at(arguments, 0), *codec = tn_value_at(arguments, 1);
    if (text->kind != TN_VALUE_TEXT || !tn_is_name(codec) || strcmp(codec->bytes, "latin1") != 0)
        return tn_fail_arguments(global);
    char *data = tn_scope_alloc(text->length, 1);
    size_t bytes = 0;
    for (size_t i = 0; data && i < text->length; i++) {
        int byte = (uint8_t)text->bytes[i];
        if (byte >= 0x80 && byte >> 1 != 0xc2 >> 1)
            return tn_fail_arguments(global);
        data[bytes++] = (char)(byte < 0x80 ? byte : byte << 6 | (text->bytes[++i] & 0x3f));
    }
    return data ? tn_value_from_bytes(TN_VALUE_BYTES, data, bytes) : NULL;
}

static tn_value *make_complex(const char *global, const tn_value *arguments) {
    const tn_value *real = tn_value_at(arguments, 0), *imag = tn_value_at(arguments, 1);
    if (tn_value_kind_of(real) != TN_VALUE_NUMBER || tn_value_kind_of(imag) != TN_VALUE_NUMBER)
        return tn_fail_arguments(global);
    return tn_value_from_number(
        tn_complex_number(tn_number_to_double(real->number), tn_number_to_double(imag->number)));
}

typedef tn_value *maker(const char *global, const tn_value *arguments);

static maker *maker_of(const char *global) {
    static const struct {
        const char *global;
        maker *make;
    } plain[] = {{"collections.OrderedDict", make_dict}, {"collections.Counter", make_dict},
                 {"_codecs.encode", make_bytes},         {"__builtin__.bytes", make_bytes},
                 {"__builtin__.complex", make_complex},  {"builtins.complex", make_complex}};
    for (size_t i = 0; i < sizeof plain / sizeof *plain; i++)
        if (strcmp(global, plain[i].global) == 0)
            return plain[i].make;
    return NULL;
}

/* Globals */

static tn_status refuse(const char *global) {
    return TN_MALFORMED(
        "holds a pickled %.200s; only tensors, dictionaries, lists and plain values "
        "are read, and no code is run",
        global);
}

static tn_status push_global(machine *m, const char *module, const char *name) {
    char global[2 * MAX_GLOBAL];
    (void)snprintf(global, sizeof global, "%.200s.%.200s", module, name);
    return maker_of(global) || m->dialect->knows(global) ? push(m, tn_value_from_text(global))
                                                         : refuse(global);
}

static tn_status take_line(machine *m, char line[MAX_GLOBAL]) {
    for (int i = 0; i < MAX_GLOBAL; i++) {
        const char *next = tn_take_bytes(m->cursor, 1, "a pickled name");
        if (!next)
            return tn_raised();
        line[i] = *next == '\n' ? 0 : *next;
        if (*next == '\n')
            return TN_OK;
    }
    return TN_MALFORMED("a pickled name has over %d bytes", MAX_GLOBAL);
}

static tn_status read_global(machine *m) {
    char module[MAX_GLOBAL], name[MAX_GLOBAL];
    TN_TRY(take_line(m, module));
    TN_TRY(take_line(m, name));
    return push_global(m, module, name);
}

static tn_status pop_global(machine *m) {
    operands names = {0};
    TN_TRY(pop(m, 2, &names));
    if (names.items[0]->kind != TN_VALUE_TEXT || names.items[1]->kind != TN_VALUE_TEXT)
        return fail_stack(m);
    return push_global(m, names.items[0]->bytes, names.items[1]->bytes);
}

static tn_status reduce(machine *m) {
    operands call = {0};
    TN_TRY(pop(m, 2, &call));
    const tn_value *global = call.items[0], *arguments = call.items[1];
    if (global->kind != TN_VALUE_TEXT || arguments->kind != TN_VALUE_TUPLE)
        return fail_stack(m);
    TN_TRY(check_weight(m, m->work += arguments->weight));
    maker *make = maker_of(global->bytes);
    return push(m, make ? make(global->bytes, arguments)
                        : m->dialect->call(m->dialect->context, global->bytes, arguments));
}

static tn_status load_persistent(machine *m) {
    operands id = {0};
    TN_TRY(pop(m, 1, &id));
    TN_TRY(check_weight(m, m->work += id.items[0]->weight));
    return push(m, m->dialect->persistent(m->dialect->context, id.items[0]));
}

/* The attributes of a dictionary, such as a state_dict's `_metadata`, are dropped. */
static tn_status build(machine *m) {
    TN_TRY(pop(m, 1, &(operands){0}));
    return tn_value_kind_of(top(m)) == TN_VALUE_DICT ? TN_OK : fail_stack(m);
}

/* Runs an instruction that pushes a new value. */
static tn_status run_constant(machine *m, int code, uint64_t argument) {
    switch (code) {
    case NONE:
        return push(m, tn_value_new(TN_VALUE_NONE));
    case NEWTRUE:
    case NEWFALSE:
        return push(m, tn_value_from_bool(code == NEWTRUE));
    case BININT:
    case BININT1:
    case BININT2:
        return push(m, tn_value_from_number(tn_int((int32_t)argument)));
    case LONG1:
    case LONG4:
        return push_bytes(m, TN_VALUE_LONG, argument);
    case BINFLOAT:
        return push_float(m, argument);
    case BINSTRING:
    case SHORT_BINSTRING:
    case BINUNICODE:
    case SHORT_BINUNICODE:
    case BINUNICODE8:
        return push_bytes(m, TN_VALUE_TEXT, argument);
    case BINBYTES:
    case SHORT_BINBYTES:
    case BINBYTES8:
        return push_bytes(m, TN_VALUE_BYTES, argument);
    case EMPTY_LIST:
    case EMPTY_DICT:
        return push(m, tn_value_new(code == EMPTY_LIST ? TN_VALUE_LIST : TN_VALUE_DICT));
    case EMPTY_SET:
    case FROZENSET:
    case BYTEARRAY8:
        return refuse(code == EMPTY_SET ? "set" : code == FROZENSET ? "frozenset" : "bytearray");
    default:
        return TN_MALFORMED("the pickle has the instruction 0x%02x at byte %" PRId64
                            ", which is not one of those for plain data",
                            code, m->cursor->position - 1);
    }
}

static tn_status run(machine *m, int code, uint64_t argument) {
    switch (code) {
    case PROTO:
    case FRAME:
        return TN_OK;
    case MARK:
        return pile_up(&m->stack, NULL);
    case POP:
    case POP_MARK:
        return pop(m, code == POP ? 1 : TO_MARK, &(operands){0});
    case EMPTY_TUPLE:
    case TUPLE:
        return make_tuple(m, code == TUPLE ? TO_MARK : 0);
    case TUPLE1:
    case TUPLE2:
    case TUPLE3:
        return make_tuple(m, code - TUPLE1 + 1);
    case APPEND:
    case APPENDS:
        return fill_top(m, TN_VALUE_LIST, code == APPEND ? 1 : TO_MARK);
    case SETITEM:
    case SETITEMS:
        return fill_top(m, TN_VALUE_DICT, code == SETITEM ? 2 : TO_MARK);
    case BINPUT:
    case LONG_BINPUT:
    case MEMOIZE:
        return remember(m, code == MEMOIZE ? m->places.count : argument);
    case BINGET:
    case LONG_BINGET:
        return recall(m, argument);
    case GLOBAL:
        return read_global(m);
    case STACK_GLOBAL:
        return pop_global(m);
    case REDUCE:
        return reduce(m);
    case BINPERSID:
        return load_persistent(m);
    case BUILD:
        return build(m);
    default:
        return run_constant(m, code, argument);
    }
}

static tn_status run_all(machine *m) {
    for (;;) {
        uint64_t code, argument;
        TN_TRY(tn_take_unsigned(m->cursor, 1, "the pickle", &code));
        if (code == STOP)
            return m->stack.count == 1 && top(m) ? TN_OK : fail_stack(m);
        TN_TRY(tn_take_unsigned(m->cursor, argument_bytes[code], "the pickle", &argument));
        TN_TRY(check_weight(m, ++m->work));
        TN_TRY(run(m, (int)code, argument));
        if (top(m))
            TN_TRY(check_weight(m, top(m)->weight));
    }
}

tn_value *tn_unpickle(tn_cursor *cursor, const tn_dialect *dialect) {
    machine m = {.cursor = cursor, .dialect = dialect};
    tn_value *value = run_all(&m) ? NULL : top(&m);
    tn_free(m.stack.items);
    tn_free(m.memo.items);
    tn_table_free(&m.places);
    return value;
}
