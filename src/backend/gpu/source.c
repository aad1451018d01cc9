/* Puts the embedded files of device/ together. */
#include "backend/gpu/source.h"

#include <stdarg.h>
#include <string.h>

static void include(FILE *source, const char *name, size_t length) {
    static const char directive[] = "\n#include \"";
    const tn_gpu_file *file = tn_gpu_files;
    while (file->name && (strncmp(file->name, name, length) != 0 || file->name[length]))
        file++;
    if (!file->name) {
        fprintf(source, "#error no file %.*s\n", (int)length, name);
        return;
    }
    const char *text = file->text;
    for (const char *found; (found = strstr(text, directive));) {
        fwrite(text, 1, (size_t)(found + 1 - text), source);
        const char *inner = found + sizeof directive - 1;
        include(source, inner, strcspn(inner, "\""));
        text = inner + strcspn(inner, "\n");
    }
    fputs(text, source);
}

void tn_gpu_include(FILE *source, const char *name) {
    include(source, name, strlen(name));
}

void tn_gpu_prelude(FILE *source) {
    tn_gpu_include(source, "prelude.cl");
}

void tn_gpu_define(FILE *source, const char *name, const char *format, ...) {
    fprintf(source, "#undef %.*s\n#define %s ", (int)strcspn(name, "("), name, name);
    va_list arguments;
    va_start(arguments, format);
    vfprintf(source, format, arguments);
    va_end(arguments);
    fputc('\n', source);
}

void tn_gpu_define_all(FILE *source, const tn_gpu_constant *constants) {
    for (; constants->name; constants++)
        tn_gpu_define(source, constants->name, "%d", constants->value);
}
