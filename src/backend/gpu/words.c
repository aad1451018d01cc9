/* Reads ops.def as device code. A row whose value is its own word is in device/words; any other is
 * printed from its formula. */
#include "backend/gpu/words.h"

#include "backend/cpu/cast.h"
#include "backend/cpu/simd/polynomials.h"
#include "kernel/emit.h"

#include <inttypes.h>

/* A row's formula, as a program whose first instructions load its operands. */
static void write_formula(tn_program *program, tn_opcode code, tn_dtype dtype) {
    tn_program_begin(program, dtype);
    for (int i = 0; i < tn_rows[code].arity; i++)
        tn_emit_load(program, i, i == 0 && tn_rows[code].form == TN_FORM_SELECT ? TN_BOOL : dtype);
    const tn_register x = 0, z = 1, w = 2;
    switch (code) {
#define UNARY(name, kinds, value, ...) \
    case TN_OP_##name:                 \
        tn_emit_store(program, value); \
        break;
#define TEST(name, kinds, value) UNARY(name, kinds, value, )
#define COMPARE TEST
#define BINARY UNARY
#define TERNARY UNARY
#define MEASURE UNARY
#define SELECT UNARY
#include "kernel/ops.def"
    default:
        tn_emit_store(program, x);
    }
}

void tn_gpu_words_add_row(tn_gpu_words *words, tn_opcode code, tn_dtype dtype) {
    words->dtypes[code] |= 1U << tn_compute_dtype(dtype);
}

void tn_gpu_words_add(tn_gpu_words *words, const tn_program *program) {
    for (int i = 0; i < program->count; i++) {
        int code = program->instructions[i].code;
        if (code < TN_ROW_COUNT)
            tn_gpu_words_add_row(words, code, tn_gpu_operand_dtype(program, i));
        else if (code == TN_ROW_SUM || code == TN_ROW_MAX)
            tn_gpu_words_add_row(words, TN_OP_add, tn_gpu_operand_dtype(program, i));
    }
}

/* As bits, which are exact and the same in every locale. */
static void write_constant(FILE *source, double value, tn_dtype dtype) {
    tn_dtype part = tn_real_dtype(dtype);
    uint64_t bits = 0;
    tn_convert(&bits, part, &value, TN_F64, 1);
    if (part != dtype)
        fprintf(source, "make_%s(", tn_dtype_name(dtype));
    if (part == TN_F32)
        fprintf(source, "f32_of_bits(0x%" PRIx64 "u)", bits);
    else if (part == TN_F64)
        fprintf(source, "f64_of_bits((u64)0x%" PRIx64 "u)", bits);
    else
        fprintf(source, "(value_%s)0x%" PRIx64 "u", tn_dtype_name(part), bits);
    if (part != dtype)
        fputs(", 0)", source);
}

void tn_gpu_write_value(FILE *source, const tn_program *program, int i, const char *prefix) {
    const tn_instruction *instruction = &program->instructions[i];
    if (instruction->code == TN_CONSTANT) {
        write_constant(source, instruction->constant, tn_compute_dtype(instruction->dtype));
        return;
    }
    const char *operand = tn_dtype_name(tn_gpu_operand_dtype(program, i));
    if (instruction->code == TN_CAST)
        fprintf(source, "CAST(%s, %s, ", tn_dtype_name(instruction->dtype), operand);
    else
        fprintf(source, "%s_%s(",
                instruction->code == TN_CONJ ? "conjugate" : tn_rows[instruction->code].name,
                operand);
    for (int k = 0; k < tn_instruction_arity(instruction); k++)
        fprintf(source, "%s%s%d", k ? ", " : "", prefix, instruction->args[k]);
    fputc(')', source);
}

static void define_constant(FILE *source, const char *name, double value, tn_dtype dtype) {
    fprintf(source, "#define %s_%s ", name, tn_dtype_name(dtype));
    write_constant(source, value, dtype);
    fputc('\n', source);
}

static void define_polynomial(FILE *source, const char *name, const void *terms, size_t bytes,
                              tn_dtype dtype) {
    int64_t item = tn_itemsize(dtype), count = (int64_t)bytes / item;
    fprintf(source, "#define %s_%s(x) ", name, tn_dtype_name(dtype));
    for (int64_t i = 1; i < count; i++)
        fputs("fma(", source);
    for (int64_t i = count - 1; i >= 0; i--) {
        fputs(i < count - 1 ? ", x, " : "", source);
        tn_number term = tn_load_number((const char *)terms + i * item, dtype);
        write_constant(source, tn_number_to_double(term), dtype);
        fputs(i < count - 1 ? ")" : "", source);
    }
    fputc('\n', source);
}

static void define_gelu_terms(FILE *source, tn_dtype dtype) {
    bool single = dtype == TN_F32;
    define_constant(source, "NORMAL_PEAK", TN_NORMAL_PEAK, dtype);
    define_constant(source, "GELU_CUBIC", TN_GELU_CUBIC, dtype);
    define_constant(source, "TAIL_LIMIT", single ? TAIL_LIMIT_f32 : TAIL_LIMIT_f64, dtype);
    define_constant(source, "TAIL_RISE", single ? TAIL_RISE_f32 : TAIL_RISE_f64, dtype);
#define TERMS(name) \
    single ? (const void *)name##_f32 : name##_f64, single ? sizeof name##_f32 : sizeof name##_f64
    define_polynomial(source, "TAIL_NUMERATOR", TERMS(tail_numerator), dtype);
    define_polynomial(source, "TAIL_DENOMINATOR", TERMS(tail_denominator), dtype);
#undef TERMS
}

static void write_primitive_words(FILE *source, tn_dtype dtype) {
    if (tn_isdtype(dtype, TN_KIND_FLOAT))
        define_gelu_terms(source, dtype);
    tn_gpu_define(source, "T", "%s", tn_dtype_name(tn_real_dtype(dtype)));
    tn_gpu_include(source, dtype == TN_BOOL                     ? "words/bool.cl"
                           : tn_isdtype(dtype, TN_KIND_INTEGER) ? "words/integer.cl"
                           : tn_isdtype(dtype, TN_KIND_FLOAT)   ? "words/real.cl"
                                                                : "words/complex.cl");
}

static void write_row(FILE *source, tn_opcode code, tn_dtype dtype) {
    tn_program formula;
    write_formula(&formula, code, dtype);
    const tn_instruction *instructions = formula.instructions;
    int result = formula.outputs[0], arity = tn_rows[code].arity;
    if (instructions[result].code == code)
        return;
    fprintf(source, "INLINE value_%s %s_%s(", tn_dtype_name(instructions[result].dtype),
            tn_rows[code].name, tn_dtype_name(dtype));
    for (int i = 0; i < formula.count; i++) {
        const char *type = tn_dtype_name(instructions[i].dtype);
        if (i < arity) {
            fprintf(source, "value_%s r%d%s", type, i, i < arity - 1 ? ", " : ") {\n");
            continue;
        }
        fprintf(source, "    value_%s r%d = ", type, i);
        tn_gpu_write_value(source, &formula, i, "r");
        fputs(";\n", source);
    }
    fprintf(source, "    return r%d;\n}\n", result);
}

void tn_gpu_words_write(FILE *source, const tn_gpu_words *words) {
    unsigned dtypes = TN_KIND_BOOL;
    for (int code = 0; code < TN_ROW_COUNT; code++)
        dtypes |= words->dtypes[code];
    for (tn_dtype dtype = TN_C64; dtype <= TN_C128; dtype++)
        dtypes |= (unsigned)tn_isdtype(dtype, dtypes) << tn_real_dtype(dtype);
    tn_gpu_include(source, "dtypes.cl");
    tn_gpu_include(source, "words/template.cl");
    for (tn_dtype dtype = 0; dtype < TN_DTYPE_COUNT; dtype++)
        if (tn_isdtype(dtype, dtypes))
            write_primitive_words(source, dtype);
    for (int code = 0; code < TN_ROW_COUNT; code++)
        for (tn_dtype dtype = 0; dtype < TN_DTYPE_COUNT; dtype++)
            if (tn_isdtype(dtype, words->dtypes[code]))
                write_row(source, code, dtype);
}
