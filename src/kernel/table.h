/* The rows of ops.def as data. */
#ifndef TN_KERNEL_TABLE_H
#define TN_KERNEL_TABLE_H

#include "core/dtype.h"

/* An instruction of a kernel program: a row of the table, or one of the codes after them. */
typedef enum {
#define TN_ROW_CODE(name, ...) TN_OP_##name,
#define UNARY TN_ROW_CODE
#define BINARY TN_ROW_CODE
#define TERNARY TN_ROW_CODE
#define TEST TN_ROW_CODE
#define COMPARE TN_ROW_CODE
#define MEASURE TN_ROW_CODE
#define SELECT TN_ROW_CODE
#include "kernel/ops.def"
    TN_ROW_COUNT,
    TN_LOAD = TN_ROW_COUNT, /* the launch's input number args[0] */
    TN_CONSTANT,            /* `constant`, in the instruction's dtype */
    TN_INDEX,               /* i64: the position along the last axis */
    TN_CAST,                /* args[0] as tn_astype converts it; to 16 bits it rounds */
    TN_CONJ,                /* the conjugate of a complex args[0] */
    TN_ROW_SUM,             /* of a floating-point args[0] along the last axis */
    TN_ROW_MAX
} tn_opcode;

typedef enum { TN_FORM_PLAIN, TN_FORM_TEST, TN_FORM_MEASURE, TN_FORM_SELECT } tn_row_form;

typedef struct {
    const char *name;
    unsigned kinds; /* of its operands; of the last two in TN_FORM_SELECT */
    int arity;
    tn_row_form form;
} tn_row;

extern const tn_row tn_rows[TN_ROW_COUNT];

/* The dtype of a row's result, given that of its last operand. */
static inline tn_dtype tn_row_dtype(tn_opcode code, tn_dtype operand) {
    tn_row_form form = tn_rows[code].form;
    return form == TN_FORM_TEST      ? TN_BOOL
           : form == TN_FORM_MEASURE ? tn_real_dtype(operand)
                                     : operand;
}

#endif
