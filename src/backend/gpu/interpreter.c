/* One kernel that runs any program. Where building a kernel takes far longer than running a small
 * launch does, as with PoCL, it spares a pause for each new op. */
#include "backend/gpu/program.h"

#include "core/integer.h"

#include <stdlib.h>
#include <string.h>

enum { DEFAULT_LIMIT = 1 << 19, ROWS_PER_THREAD = 256, WORDS = 256 };

/* As in device/program/interpreter.cl. */
typedef struct {
    uint8_t code, dtype, operand_dtype, conjugate;
    uint8_t args[3], per_row;
} step;
_Static_assert(TN_ROW_MAX <= UINT8_MAX, "a step holds its code in a byte");

typedef struct {
    int64_t rows, length;
    int32_t rank, operands, count, outputs;
    union {
        int64_t words[WORDS];
        step steps[WORDS];
    } tail;
} values;

bool tn_gpu_prefers_general(const tn_gpu *gpu, int64_t count) {
    const char *limit = getenv("TENON_GPU_GENERAL_LIMIT");
    return count <= (limit && *limit ? strtoll(limit, NULL, 10) : gpu->is_cpu ? DEFAULT_LIMIT : 0);
}

tn_dtype tn_gpu_cell_dtype(tn_dtype dtype) {
    return tn_isdtype(dtype, TN_KIND_SIGNED)    ? TN_I64
           : tn_isdtype(dtype, TN_KIND_INEXACT) ? tn_compute_dtype(dtype)
                                                : TN_U64;
}

void tn_gpu_write_cells(FILE *source) {
    fputs("#define EACH_DTYPE(X)", source);
    for (tn_dtype dtype = 0; dtype < TN_DTYPE_COUNT; dtype++)
        fprintf(source, tn_real_dtype(dtype) == TN_F64 ? " WITH_F64(X(%d, %s))" : " X(%d, %s)",
                (int)dtype, tn_dtype_name(dtype));
    fputc('\n', source);
    tn_gpu_include(source, "cells.cl");
}

/* The key is the set of dtypes that it has rows for. */
static void write_interpreter(FILE *source, const void *key) {
    tn_gpu_words words = {{0}};
    tn_gpu_prelude(source);
    fputs("#define ROWS(X)", source);
    for (int code = 0; code < TN_ROW_COUNT; code++) {
        const tn_row *row = &tn_rows[code];
        for (tn_dtype dtype = 0; dtype < TN_DTYPE_COUNT; dtype++) {
            if (!tn_isdtype(dtype, row->kinds & *(const unsigned *)key))
                continue;
            const char *type = tn_dtype_name(dtype);
            tn_gpu_words_add_row(&words, code, dtype);
            fprintf(source, " \\\n    X(%d, %s_%s, %d, %s, %s, %s)", code * 16 + (int)dtype,
                    row->name, type, row->arity, tn_dtype_name(tn_row_dtype(code, dtype)),
                    row->form == TN_FORM_SELECT ? "bool" : type, type);
        }
    }
    fputc('\n', source);
    tn_gpu_words_write(source, &words);
    tn_gpu_write_cells(source);
    const tn_gpu_constant constants[] = {
        {"WIDE", 1},
        {"WORDS", WORDS},
        {"MOST_OPERANDS", TN_MAX_OPERANDS},
        {"MOST_INSTRUCTIONS", TN_MAX_INSTRUCTIONS},
        {"CODE_ADD", TN_OP_add},
        {"CODE_MAXIMUM", TN_OP_maximum},
        {"CODE_LOAD", TN_LOAD},
        {"CODE_CONSTANT", TN_CONSTANT},
        {"CODE_INDEX", TN_INDEX},
        {"CODE_CAST", TN_CAST},
        {"CODE_CONJ", TN_CONJ},
        {"CODE_ROW_SUM", TN_ROW_SUM},
        {NULL, 0},
    };
    tn_gpu_define_all(source, constants);
    tn_gpu_define_buffers(source, TN_MAX_OPERANDS);
    tn_gpu_include(source, "program/interpreter.cl");
}

/* Makes `s` the constant `number`, which goes at word `*next`. */
static void add_number(values *v, step *s, int *next, const void *number, tn_dtype dtype) {
    int64_t value[2];
    tn_dtype computed = tn_compute_dtype(s->dtype), held = tn_gpu_cell_dtype(s->dtype);
    tn_gpu_put_number(value, computed, number, dtype);
    s->code = TN_CONSTANT;
    s->args[0] = (uint8_t)*next;
    s->args[1] = (uint8_t)(*next >> 8);
    *next = (int)(tn_gpu_put_number(v->tail.words + *next, held, value, computed) - v->tail.words);
}

/* Numbers go from word `next`. Returns false if they do not fit. */
static bool encode(values *v, const tn_gpu_job *job, int next, unsigned *dtypes) {
    const tn_program *program = job->program;
    for (int i = 0; i < program->count; i++) {
        if (next + 2 > WORDS)
            return false;
        const tn_instruction *instruction = &program->instructions[i];
        step *s = &v->tail.steps[i];
        *s = (step){(uint8_t)instruction->code,
                    instruction->dtype,
                    0,
                    instruction->code == TN_CONJ,
                    {0},
                    0};
        int arity = tn_instruction_arity(instruction), k = v->outputs + instruction->args[0];
        memcpy(s->args, instruction->args, (size_t)arity);
        if (arity)
            s->operand_dtype = (uint8_t)tn_gpu_operand_dtype(program, i);
        if (s->code < TN_ROW_COUNT)
            *dtypes |= 1U << s->operand_dtype;
        if (s->code == TN_CONSTANT) {
            add_number(v, s, &next, &instruction->constant, TN_F64);
        } else if (s->code == TN_LOAD) {
            s->args[0] = (uint8_t)k;
            s->conjugate = job->operands[k].conj;
            if (job->operands[k].on_host)
                add_number(v, s, &next, job->operands[k].address, job->operands[k].dtype);
        }
    }
    for (int k = 0; k < v->outputs; k++)
        v->tail.steps[v->count + k] =
            (step){.dtype = (uint8_t)job->operands[k].dtype,
                   .operand_dtype = program->instructions[program->outputs[k]].dtype,
                   .conjugate = job->operands[k].conj,
                   .args = {program->outputs[k]},
                   .per_row = job->keeps_rows && !job->axes[0].strides[k]};
    return true;
}

/* Complex rows double the time to build it, so they are left out until one is wanted. */
static unsigned dtypes_to_build(const tn_gpu *gpu, unsigned wanted) {
    unsigned dtypes = (TN_KIND_BOOL | TN_KIND_REAL) & ~(1U << TN_F16 | 1U << TN_BF16);
    if (wanted & TN_KIND_COMPLEX)
        dtypes |= TN_KIND_COMPLEX;
    return gpu->has_f64 ? dtypes : dtypes & ~(1U << TN_F64 | 1U << TN_C128);
}

bool tn_gpu_interpret(tn_gpu *gpu, const tn_gpu_job *job, char *const *buffers, tn_status *status) {
    int first = job->keeps_rows, operands = job->operand_count;
    values v = {1,        first ? job->axes[0].size : 1, job->rank - first,
                operands, job->program->count,           job->program->output_count,
                {{0}}};
    int numbers = v.count + 2 * v.outputs + operands + TN_GPU_WALK_WORDS(v.rank, operands);
    unsigned wanted = 0;
    if (!encode(&v, job, numbers, &wanted))
        return false;
    int64_t *words = v.tail.words + v.count + v.outputs;
    words = mempcpy(words, job->guards, (size_t)v.outputs * sizeof *words);
    words = mempcpy(words, job->axes[0].strides, (size_t)operands * sizeof *words);
    tn_gpu_walk(words, job->axes + first, v.rank, operands);
    for (int i = first; i < job->rank; i++)
        v.rows *= job->axes[i].size;

    unsigned dtypes = dtypes_to_build(gpu, wanted);
    int64_t groups = tn_gpu_groups_for(v.rows, ROWS_PER_THREAD);
    *status = tn_gpu_launch(gpu, &(tn_gpu_call){.name = "interpreter",
                                                .write = write_interpreter,
                                                .key = &dtypes,
                                                .key_size = sizeof dtypes,
                                                .groups = {tn_least(groups, 1024)},
                                                .threads = 1,
                                                .buffers = buffers,
                                                .buffer_count = 1 + TN_MAX_OPERANDS,
                                                .values = &v,
                                                .values_size = sizeof v});
    return true;
}
