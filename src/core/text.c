#include "core/text.h"

#include "core/error.h"
#include "core/memory.h"

#include <locale.h>
#include <string.h>

typedef struct {
    char *text;
    size_t length, capacity;
    tn_status status;
} growing_text;

/* Not open_memstream, which drops text without a word when memory runs out. */
static ssize_t append(void *cookie, const char *data, size_t bytes) {
    growing_text *g = cookie;
    if (g->status || (g->status = tn_reserve(&g->text, &g->capacity, g->length + bytes + 1, 1)))
        return 0;
    memcpy(g->text + g->length, data, bytes);
    g->text[g->length += bytes] = 0;
    return (ssize_t)bytes;
}

char *tn_print_to_string(void (*write)(FILE *stream, const void *context), const void *context) {
    growing_text g = {0};
    append(&g, "", 0);
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    FILE *stream = plain ? fopencookie(&g, "w", (cookie_io_functions_t){.write = append}) : NULL;
    bool failed = !stream;
    if (stream) {
        locale_t callers = uselocale(plain);
        write(stream, context);
        uselocale(callers);
        failed = ferror(stream);
        failed |= fclose(stream) != 0;
    }
    if (plain)
        freelocale(plain);
    if (!failed && !g.status)
        return g.text;
    tn_free(g.text);
    tn_fail_no_memory();
    return NULL;
}
