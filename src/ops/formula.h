/* A formula as formula_text.c leaves it: a graph of terms, which have no dtypes yet. */
#ifndef TN_OPS_FORMULA_H
#define TN_OPS_FORMULA_H

#include "core/object.h"
#include "kernel/program.h"

#include <tenon/formula.h>

enum {
    /* A derivative's program also loads the result and the seed. */
    TN_MAX_FORMULA_INPUTS = TN_MAX_PROGRAM_INPUTS - 2,
    TN_MAX_TERMS = 512,
    TN_MAX_FORMULA_NAME = 47,
    TN_NO_TERM = -1
};

/* A row of the table or TN_CONJ on earlier terms, TN_CONSTANT, or TN_LOAD of an input. */
typedef struct {
    tn_opcode code;
    int arity;
    int args[3];
    double constant;
} tn_formula_term;

struct tn_formula {
    tn_object object;
    int input_count, term_count;
    /* The first terms are the inputs. The next loads the result, which only derivatives read. */
    tn_formula_term terms[TN_MAX_TERMS];
    int value;
    bool has_partials;
    int partials[TN_MAX_FORMULA_INPUTS]; /* each a term, or TN_NO_TERM */
    char input_names[TN_MAX_FORMULA_INPUTS][TN_MAX_FORMULA_NAME + 1];
};

#endif
