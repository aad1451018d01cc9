/* Runs any program, which it is given among its values. A thread takes a row; where rows mean
 * nothing, each has one element. ROWS(X) lists the table's rows for each dtype. */
#include "cells.cl"
#include "fault.cl"
#include "walk.cl"

/* As in interpreter.c. */
typedef struct {
    u8 code, dtype, operand_dtype, conjugate;
    u8 args[3], per_row;
} instruction;

typedef struct {
    i64 rows, length;
    i32 rank, operands, count, outputs;
    union {
        i64 words[WORDS];
        instruction steps[WORDS];
    } tail; /* the instructions, the stores, guards, steps along a row, the walk, numbers */
} interpreter_values;

OUTLINE cell run_row(int code, int dtype, const cell *x, const cell *z, const cell *w) {
    cell y = {{0, 0}};
    switch (code * 16 + dtype) {
#define OPERANDS_1(X, T) TAKEN_FROM(*x, T)
#define OPERANDS_2(X, T) TAKEN_FROM(*x, T), TAKEN_FROM(*z, T)
#define OPERANDS_3(X, T) TAKEN_FROM(*x, X), TAKEN_FROM(*z, T), TAKEN_FROM(*w, T)
#define RUN_ROW(number, function, arity, Y, X, T)         \
    case number:                                          \
        HELD_IN(y, Y) = function(OPERANDS_##arity(X, T)); \
        break;
        ROWS(RUN_ROW)
    }
    return y;
}

OUTLINE cell fold(instruction s, cell total, cell x) {
    if (s.code == CODE_ROW_SUM)
        return run_row(CODE_ADD, s.operand_dtype, &total, &x, &x);
    return run_row(CODE_MAXIMUM, s.operand_dtype, &total, &x, &x);
}

typedef struct {
    GLOBAL char *starts[MOST_OPERANDS];
    cell registers[MOST_INSTRUCTIONS];
    const interpreter_values *v;
    const i64 *guards, *strides;
} machine;

/* Sets the registers before `end`, but for the reductions. */
OUTLINE void evaluate(machine *m, int end, i64 column) {
    for (int i = 0; i < end; i++) {
        const instruction s = m->v->tail.steps[i];
        cell *r = m->registers;
        if (s.code < CODE_LOAD) {
            r[i] = run_row(s.code, s.operand_dtype, r + s.args[0], r + s.args[1], r + s.args[2]);
        } else if (s.code == CODE_LOAD) {
            if (m->v->length || !m->strides[s.args[0]])
                r[i] = load_cell(s.dtype, m->starts[s.args[0]] + column * m->strides[s.args[0]]);
        } else if (s.code == CODE_CONSTANT) {
            const i64 *number = m->v->tail.words + (s.args[0] | s.args[1] << 8);
            r[i].words[0] = number[0];
            r[i].words[1] = number[1];
        } else if (s.code == CODE_INDEX) {
            r[i].as_i64 = column;
        } else if (s.code == CODE_CAST) {
            r[i] = cast_cell(s.dtype, s.operand_dtype, r[s.args[0]]);
        } else if (s.code == CODE_CONJ) {
            r[i] = r[s.args[0]];
        }
        if (s.conjugate)
            r[i] = conjugate_cell(s.dtype, r[i]);
    }
}

/* In a tree, which keeps a long sum accurate: `runs` has one for each bit set in the count. */
OUTLINE void reduce_row(machine *m, int i) {
    const instruction s = m->v->tail.steps[i];
    cell runs[64], total = cell_from_f32(s.operand_dtype, s.code == CODE_ROW_SUM ? 0 : -INFINITY);
    int count = 0;
    for (i64 column = 0; column < m->v->length; column++) {
        evaluate(m, i, column);
        cell run = m->registers[s.args[0]];
        for (i64 carry = column; carry & 1; carry >>= 1)
            run = fold(s, runs[--count], run);
        runs[count++] = run;
    }
    while (count)
        total = fold(s, runs[--count], total);
    m->registers[i] = total;
}

OUTLINE void write_outputs(machine *m, GLOBAL char *fault, i64 column) {
    const interpreter_values *v = m->v;
    for (int k = 0; k < v->outputs; k++) {
        const instruction s = v->tail.steps[v->count + k];
        if (!(s.per_row ? column + 1 >= v->length : column < v->length) ||
            !may_write(fault, m->guards[k]))
            continue;
        cell y = cast_cell(s.dtype, s.operand_dtype, m->registers[s.args[0]]);
        store_cell(s.dtype, m->starts[k] + column * m->strides[k],
                   s.conjugate ? conjugate_cell(s.dtype, y) : y);
    }
}

OUTLINE void interpret(machine *m, GLOBAL char *fault, GLOBAL char *const *addresses, u64 row) {
    const interpreter_values *v = m->v;
    for (int k = 0; k < v->operands; k++)
        m->starts[k] = addresses[k];
    m->guards = v->tail.words + v->count + v->outputs;
    m->strides = m->guards + v->outputs;
    const i64 *walk = m->strides + v->operands;
    for (int axis = 0; axis < v->rank; axis++, walk += WALK_WORDS(1, v->operands)) {
        divisor d = {(u64)walk[0], (u64)walk[1], (u64)walk[2]};
        u64 rest = divided(row, d);
        for (int k = 0; k < v->operands; k++)
            m->starts[k] += (i64)(row - rest * d.size) * walk[WALK_WORDS(1, k)];
        row = rest;
    }
    for (int i = 0; i < v->count; i++)
        if (v->tail.steps[i].code >= CODE_ROW_SUM)
            reduce_row(m, i);
    for (i64 column = 0; column < GREATER(v->length, 1); column++) {
        evaluate(m, v->count, column);
        write_outputs(m, fault, column);
    }
}

KERNEL interpreter(BUFFER(fault), BUFFERS, VALUES(interpreter_values, values)) {
    machine m;
    m.v = &values;
    GLOBAL char *const addresses[MOST_OPERANDS] = {ADDRESSES};
    const i64 share = (values.rows - 1) / GRID_THREADS + 1, first = GRID_THREAD * share;
    for (i64 row = first; row < LESSER(first + share, values.rows); row++)
        interpret(&m, ADDRESS(fault), addresses, row);
}
