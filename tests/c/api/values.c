/* The theme of a call, and its plain arguments. */
#include "api.h"

#include "core/error.h"

#include <ctype.h>
#include <float.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

/* So many elements fit in no address space. */
#define HUGE_SIZE ((int64_t)1 << 55)

typedef const char *words;

call_theme theme;

int below(int limit) {
    return (int)(next_random(&theme.random) % (uint64_t)limit);
}

bool one_in(int count) {
    return below(count) == 0;
}

bool is_wild(void) {
    return theme.wildness && one_in(theme.wildness);
}

void draw_theme(const char *function, bool with_wild_arguments) {
    enum { LETTERS = sizeof theme.sizes / sizeof *theme.sizes };
    theme.function = function;
    theme.wildness = with_wild_arguments ? ONE_OF(int, 0, 2, 4, 4, 8) : 0;
    theme.variant = below(5040);
    theme.dtype =
        one_in(2) ? ONE_OF(tn_dtype, TN_F32, TN_F32, TN_F64) : (tn_dtype)below(TN_DTYPE_COUNT);
    theme.rank = ONE_OF(int, 0, 1, 1, 2, 2, 2, 3, 3, 4);
    for (int i = 0; i < LETTERS; i++)
        theme.sizes[i] = 1 + below(4);
    for (int i = 0; i < 3; i++) {
        int letter = one_in(3) ? LETTERS - 1 - below(3) : below(LETTERS);
        theme.sizes[letter] = ONE_OF(int, 1, 5, 8, 16, 17, 33, with_wild_arguments ? 0 : 7);
    }
}

int read_sizes(const char *hint, int64_t *sizes) {
    int count = 0;
    for (char *end; *hint && !strchr(",|", *hint); hint += *hint == ' ') {
        if (*hint == '*' || *hint == '~') {
            int rank = *hint++ == '*' ? theme.rank : theme.rank / 2;
            for (int i = 0; i < rank; i++)
                sizes[count++] = theme.sizes['z' - 'a' + 1 - rank + i];
        } else if (*hint != ' ') {
            int64_t size = strtol(hint, &end, 10);
            for (size = end == hint ? 1 : size, hint = end; islower(*hint); hint++)
                size *= theme.sizes[*hint - 'a'];
            sizes[count++] = size;
        }
    }
    return count;
}

bool sets_option(const char *name) {
    return hint_for(name) || one_in(4);
}

void *any_place(const char *name, size_t bytes) {
    bool is_null = is_wild() && one_in(2);
    tell(" %s=%s", name, is_null ? "NULL" : "&");
    return is_null ? NULL : room(bytes);
}

static int64_t tame_integer(const char *name) {
    const char *hint = hint_for(name);
    if (hint && *hint == '_')
        return TN_NONE;
    int64_t sizes[TN_MAX_RANK];
    if (hint && read_sizes(hint, sizes))
        return sizes[0];
    if (strstr(name, "axis"))
        return below(2 * theme.rank + !theme.rank) - theme.rank;
    return ONE_OF(int, -1, 0, 0, 1, 1, 1, 1, 2, 2, 2, 3, 4);
}

static int64_t wild_integer(const char *name) {
    if (one_in(2) || is_bounded(name))
        return ONE_OF(int, -65, -7, -2, -1, 0, 0, 1, 2, 3, 5, 7);
    return ONE_OF(int64_t, INT64_MIN, INT64_MIN + 1, INT64_MIN + 2, INT64_MAX, INT64_MAX - 1,
                  INT64_MAX / 2, INT64_MAX / 2 + 1, HUGE_SIZE, -HUGE_SIZE, HUGE_SIZE + 1);
}

int64_t any_int64(const char *name) {
    int64_t value = is_wild() ? wild_integer(name) : tame_integer(name);
    tell(" %s=%lld", name, (long long)value);
    return value;
}

int any_int(const char *name) {
    int64_t value = is_wild() ? wild_integer(name) : tame_integer(name);
    value = value > INT_MAX ? INT_MAX : value < INT_MIN ? INT_MIN : value;
    tell(" %s=%d", name, (int)value);
    return (int)value;
}

uint64_t any_uint64(const char *name) {
    return (uint64_t)any_int64(name);
}

size_t any_size(const char *name) {
    return (size_t)any_int64(name);
}

int any_enum(const char *name, int count) {
    int value = hint_for(name) ? (int)tame_integer(name) : below(count);
    if (is_wild())
        value = ONE_OF(int, -1, count - 1, count, count + 1, 32, 255, 256, INT_MAX, INT_MIN);
    tell(" %s=%d", name, value);
    return value;
}

bool any_bool(const char *name) {
    return any_enum(name, 2);
}

double any_double(const char *name) {
    double value = ONE_OF(double, 0, 1e-3, 0.1, 0.25, 0.5, 0.5, 0.9, 1, 1, 2);
    if (is_wild())
        value = ONE_OF(double, NAN, INFINITY, -INFINITY, -0.0, -1, -0.5, 0, 1, 1.5, DBL_MAX,
                       -DBL_MAX, DBL_TRUE_MIN, 1e-300, 0x1p63, -0x1p63, 1e39);
    else if (hint_for(name))
        value = strtod(hint_for(name), NULL);
    tell(" %s=%g", name, value);
    return value;
}

tn_number any_number(const char *name) {
    switch (below(theme.wildness ? 7 : 3)) {
    case 0:
    case 3:
        return tn_float(any_double(name));
    case 4:
        return tn_uint(any_uint64(name));
    case 5: {
        double real = any_double(name);
        return tn_complex_number(real, any_double("imag"));
    }
    case 6:
        return (tn_number){.kind = (tn_number_kind)any_enum("kind", TN_NUMBER_COMPLEX + 1)};
    default:
        return tn_int(any_int64(name));
    }
}

/* Distinct axes of the theme's shape, in any order. */
static int draw_axes(int64_t *axes, int count) {
    for (int i = 0; i < theme.rank; i++) {
        int other = below(i + 1);
        axes[i] = axes[other];
        axes[other] = one_in(3) ? i - theme.rank : i;
    }
    return count;
}

static int tame_ints(const char *name, int64_t *values) {
    if (hint_for(name))
        return read_sizes(hint_for(name), values);
    if (strstr(name, "shape"))
        return read_sizes("*", values);
    if (name_matches("*axes|source|destination", name))
        return one_in(5) ? -1 : draw_axes(values, one_in(3) ? theme.rank : below(theme.rank + 1));
    int count = ONE_OF(int, 1, 1, 2, theme.rank);
    for (int i = 0; i < count; i++)
        values[i] = tame_integer(name);
    return count;
}

tn_ints any_ints(const char *name) {
    int64_t values[4 * TN_MAX_RANK] = {0};
    int count = tame_ints(name, values), fault = is_wild() ? below(8) : -1;
    if (fault == 0) {
        count = ONE_OF(int, TN_MAX_RANK - 1, TN_MAX_RANK, TN_MAX_RANK + 1, 4 * TN_MAX_RANK);
        for (int i = 0; i < count; i++)
            values[i] = strstr(name, "axes") ? i : 1;
    } else if (fault == 1) {
        count = ONE_OF(int, -2, -1, 0, INT_MIN);
    } else if (fault > 2) {
        count = fault == 3 || count < 1 ? 1 + below(5) : count;
        for (int changes = 1 + below(2); changes--;) {
            int place = below(count);
            values[place] = wild_integer(name);
        }
    }
    tn_ints list = {NULL, count};
    if (count > 0 && fault != 2)
        list.values = memcpy(room(sizeof *values * count), values, sizeof *values * count);
    tell(" %s=%d:%s", name, count, tn_ints_text(list).text);
    return list;
}

tn_dtype any_dtype(const char *name) {
    if (is_wild() || one_in(4))
        return (tn_dtype)any_enum(name, TN_DTYPE_COUNT);
    tell(" %s=%s", name, tn_dtype_name(theme.dtype));
    return theme.dtype;
}

/* Never a GPU that is there: this is a test of the library, and not of drivers. */
tn_device any_device(const char *name) {
    int device = one_in(4) ? TN_META : TN_CPU;
    if (is_wild())
        device = ONE_OF(int, TN_PINNED, TN_MANAGED, TN_OPENCL - 1, TN_DEVICE_LIMIT - 1,
                        TN_DEVICE_LIMIT, 255, 256, -1, INT_MAX, INT_MIN);
    tell(" %s=%d", name, device);
    return (tn_device)device;
}

/* No character here can lead a path out of the session's folder. */
static void garble(char *text, size_t length) {
    static const char marks[] = "%s.,:;->*()[]#=aZ09 \n\"\xff\x80";
    for (int changes = 1 + below(3); length && changes--;) {
        int place = below((int)length);
        text[place] = marks[below(sizeof marks)];
    }
}

const char *any_const_char_p(const char *name) {
    const char *source = hint_for(name) ? hint_for(name) : ONE_OF(words, "weight", "bias");
    int fault = is_wild() ? below(6) : -1;
    if (fault == 0) {
        tell(" %s=NULL", name);
        return NULL;
    }
    if (fault == 1)
        source = ONE_OF(words, "", ".", "missing/file", "0.", ".weight", "%n%s", "\xff\xfe");
    size_t piece = strcspn(source, "|"), length = fault == 2 ? 5000 : piece;
    char *text = room(length + 1);
    for (size_t i = 0; piece && i < length; i++)
        text[i] = source[i % piece];
    if (fault > 2)
        garble(text, length);
    tell(" %s=\"%.60s\"", name, text);
    return text;
}
