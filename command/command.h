/* The subcommands of `tenon`. Each runs inside a scope, whose error is reported for it. */
#ifndef TN_COMMAND_COMMAND_H
#define TN_COMMAND_COMMAND_H

#include <tenon/tenon.h>

/* The exit codes, which are those of `diff` and `cmp`. */
enum { SUCCESS, DIFFERENT, TROUBLE };

typedef struct {
    char **operands;
    int count;
    bool all, compress, dequantize;
    tn_dtype dtype; /* TN_DTYPE_COUNT unless it was given */
    double rtol, atol, shard_bytes;
} arguments;

int run_info(const arguments *given);
int run_show(const arguments *given);
int run_convert(const arguments *given);
int run_diff(const arguments *given);

/* Prints text from a file, with escapes for what a terminal would obey. Gives its width. */
int print_text(FILE *stream, const char *text);
void print_shape(tn_ints shape);
/* Prints a value on one short line. */
void print_value(const tn_value *value);
/* Prints tn_last_error to standard error. */
void report_error(void);

enum { LONGEST_NAME = 1024 };

/* Stores and returns the dotted name of an item of a container, for printing. */
const char *item_name(char name[LONGEST_NAME], const char *parent, const tn_value *container,
                      int index);

#endif
