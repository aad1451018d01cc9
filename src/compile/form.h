/* A program command in a standard form, in which two can be compared and joined. Every operand has
 * the program's whole shape, with stride 0 where it is broadcast. Axes run from the slowest in the
 * first output, and are merged wherever all operands allow. */
#ifndef TN_COMPILE_FORM_H
#define TN_COMPILE_FORM_H

#include "compile/ir.h"
#include "kernel/program.h"

#define TN_FORM_RANK 12

typedef struct {
    int buffer;
    tn_dtype dtype;
    bool conj;
    bool known; /* an input whose every element is `value` */
    double value;
    int64_t offset;
    int64_t strides[TN_FORM_RANK];
} tn_access;

typedef struct {
    const char *op;
    tn_device device;
    bool rows; /* the last axis is the program's row, and is never merged or split */
    int rank;
    int64_t shape[TN_FORM_RANK];
    int input_count, output_count;
    tn_access inputs[2 * TN_MAX_PROGRAM_INPUTS], outputs[2 * TN_MAX_PROGRAM_OUTPUTS];
    tn_register stored[2 * TN_MAX_PROGRAM_OUTPUTS];
    tn_program program; /* its outputs are `stored` */
} tn_form;

/* False for a command that is no program, is an update with a CPU loop of its own, or has too many
 * axes or no elements. */
bool tn_form_of(const tn_command *command, tn_form *form);

/* One of a form's accesses as an operand, which borrows from both. */
tn_operand tn_form_operand(const tn_form *form, const tn_access *access);

/* Whether an access is broadcast along no axis but the row; and how many inputs are so. */
bool tn_is_whole(const tn_form *form, const tn_access *access);
int tn_whole_inputs(const tn_form *form);

/* Starts `form` with the shape of `like`, and no instructions. */
void tn_form_begin(tn_form *form, const tn_form *like);

/* Appends the work of `next`, which has the same shape. What it loads from the very elements that
 * `form` stores comes from the register. False if it touches those in any other way. */
bool tn_form_append(tn_form *form, const tn_form *next);

void tn_form_drop_output(tn_form *form, int output);

/* Drops the instructions and inputs that no output needs. False if it is still too long to run. */
bool tn_form_finish(tn_form *form);

/* Makes a command of a finished form. */
tn_status tn_form_store(tn_trace *trace, const tn_form *form, tn_command *command);

/* Gives two forms one shape, if they run over the same elements in the same order, or one runs over
 * the other's rows. */
bool tn_form_align(tn_form *a, tn_form *b);

#endif
