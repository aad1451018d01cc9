/* A table of a model's parameters. */
#include "core/memory.h"
#include "core/tensor.h"

#include <stdio.h>
#include <string.h>
#include <tenon/autograd.h>
#include <tenon/module.h>

enum { LINE_ROOM = 128 }; /* for all of a line but its name and its shape */

/* A count with commas, whatever the locale. */
static tn_text count_text(int64_t count) {
    char digits[24];
    int length = snprintf(digits, sizeof digits, "%lld", (long long)count);
    tn_text text = {""};
    for (int i = 0, end = 0; i < length; i++) {
        if (i && (length - i) % 3 == 0)
            text.text[end++] = ',';
        text.text[end++] = digits[i];
    }
    return text;
}

static int widest(int width, const char *text) {
    return (int)strlen(text) > width ? (int)strlen(text) : width;
}

char *tn_summarize(const tn_dict *parameters) {
    if (tn_check_pointer("summarize", "parameters", parameters))
        return NULL;
    tn_tensors all = tn_dict_values(parameters);
    int names = widest(0, "name"), shapes = widest(0, "shape"), counts = widest(0, "count");
    int64_t total = 0, trained = 0, bytes = 0;
    for (int i = 0; i < all.count; i++) {
        tn_tensor *t = all.values[i];
        names = widest(names, tn_dict_name(parameters, i));
        shapes = widest(shapes, TN_SHAPE_TEXT(t));
        counts = widest(counts, count_text(t->count).text);
        total += t->count;
        trained += tn_requires_grad(t) ? t->count : 0;
        bytes += t->count * tn_itemsize(t->dtype);
    }
    size_t room = ((size_t)all.count + 2) * (size_t)(names + shapes + LINE_ROOM);
    char *text = tn_malloc(room);
    if (!text)
        return NULL;
    size_t end = (size_t)snprintf(text, room, "%-*s  %-*s  %*s  dtype  device\n", names, "name",
                                  shapes, "shape", counts, "count");
    for (int i = 0; i < all.count; i++) {
        tn_tensor *t = all.values[i];
        end += (size_t)snprintf(text + end, room - end, "%-*s  %-*s  %*s  %-5s  %s%s\n", names,
                                tn_dict_name(parameters, i), shapes, TN_SHAPE_TEXT(t), counts,
                                count_text(t->count).text, tn_dtype_name(t->dtype),
                                tn_device_name(tn_device_of(t)),
                                tn_requires_grad(t) ? "" : "  frozen");
    }
    (void)snprintf(text + end, room - end, "%s parameters, %s trained, in %s bytes",
                   count_text(total).text, count_text(trained).text, count_text(bytes).text);
    return text;
}

char *tn_module_summary(const tn_module *module) {
    tn_scope_begin();
    char *text = tn_summarize(tn_named_parameters(module));
    tn_scope_end_status();
    return text;
}
