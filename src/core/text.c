#include "core/text.h"

#include "core/error.h"

#include <locale.h>
#include <stdlib.h>

char *tn_print_to_string(void (*write)(FILE *stream, const void *context), const void *context) {
    char *text = NULL;
    size_t size;
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    FILE *stream = plain ? open_memstream(&text, &size) : NULL;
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
    if (!failed)
        return text;
    free(text);
    tn_fail_no_memory();
    return NULL;
}
