/* Building a string with stdio. */
#ifndef TN_CORE_TEXT_H
#define TN_CORE_TEXT_H

#include <stdio.h>

/* What `write` prints in the C locale, for `free`. NULL after raising. */
char *tn_print_to_string(void (*write)(FILE *stream, const void *context), const void *context);

#endif
