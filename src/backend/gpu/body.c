/* Prints a program as the BODY of a kernel in device/program, with the definitions that it needs.
 */
#include "backend/gpu/program.h"

#include <math.h>

#define LINE " \\\n    "

typedef struct {
    FILE *source;
    const tn_gpu_variant *variant;
    const tn_program *program;
    bool varies[TN_MAX_INSTRUCTIONS]; /* it differs between a thread's elements */
    int stage[TN_MAX_INSTRUCTIONS];   /* how many passes along the row come before it is known */
    int maximum[TN_MAX_INSTRUCTIONS]; /* of a sum of powers, the register that shifts them; or 0 */
    int stages;
} printer;

static const char *const access_names[] = {
#define ACCESS_NAME(name) #name,
    TN_GPU_ACCESSES(ACCESS_NAME)
#undef ACCESS_NAME
};

static bool is_by_rows(const printer *p) {
    return p->variant->order >= TN_BY_HELD_ROWS;
}

static int operand_of(const printer *p, int load) {
    return p->program->output_count + p->program->instructions[load].args[0];
}

static bool operand_varies(const printer *p, int k) {
    return p->variant->operands[k].access >
           (is_by_rows(p) ? TN_ACCESS_REPEATED : TN_ACCESS_UNIFORM);
}

static const char *type_of(const printer *p, int i) {
    return tn_dtype_name(tn_compute_dtype(p->program->instructions[i].dtype));
}

/* If register `i` is ROW_SUM(EXP(SUB(x, ROW_MAX(x)))), that maximum, and otherwise 0. */
static int find_maximum(const tn_program *program, int i) {
    const tn_instruction *all = program->instructions, *power = &all[all[i].args[0]];
    if (all[i].code != TN_ROW_SUM || power->code != TN_OP_exp)
        return 0;
    const tn_instruction *shifted = &all[power->args[0]];
    if (shifted->code != TN_OP_subtract)
        return 0;
    const tn_instruction *shift = &all[shifted->args[1]];
    return shift->code == TN_ROW_MAX && shift->args[0] == shifted->args[0] ? shifted->args[1] : 0;
}

/* The register that a reduction takes in. */
static int term_of(const printer *p, int i) {
    return p->program->instructions[p->maximum[i] ? p->maximum[i] : i].args[0];
}

static void classify(printer *p) {
    for (int i = 0; i < p->program->count; i++) {
        const tn_instruction *instruction = &p->program->instructions[i];
        if (tn_is_row_reduction(instruction->code)) {
            if (p->variant->order == TN_BY_STREAMED_ROWS)
                p->maximum[i] = find_maximum(p->program, i);
            p->stage[i] = p->stage[term_of(p, i)] + 1;
            p->stages = p->stage[i] > p->stages ? p->stage[i] : p->stages;
            continue;
        }
        p->varies[i] = instruction->code == TN_INDEX ||
                       (instruction->code == TN_LOAD && operand_varies(p, operand_of(p, i)));
        for (int k = 0; k < tn_instruction_arity(instruction); k++) {
            int argument = instruction->args[k];
            p->varies[i] |= p->varies[argument];
            p->stage[i] = p->stage[argument] > p->stage[i] ? p->stage[argument] : p->stage[i];
        }
    }
}

static void write_load(const printer *p, int k) {
    bool conj = p->variant->operands[k].conj;
    if (conj)
        fprintf(p->source, "CONJUGATE(DTYPE_%d, ", k);
    if (operand_varies(p, k))
        fprintf(p->source, "LANE(%d)", k);
    else if (p->variant->operands[k].access == TN_ACCESS_BY_VALUE)
        fprintf(p->source, "v->input%d", k);
    else if (p->variant->operands[k].access == TN_ACCESS_UNIFORM)
        fprintf(p->source, "LOAD(DTYPE_%d, addresses[%d])", k, k);
    else
        fprintf(p->source, "LOAD(DTYPE_%d, addresses[%d] + START(%d, 0))", k, k, k);
    fputs(conj ? ")" : "", p->source);
}

static bool is_passed(const tn_instruction *instruction) {
    return instruction->code == TN_CONSTANT && isnan(instruction->constant);
}

static void write_register(const printer *p, int i) {
    const tn_instruction *instruction = &p->program->instructions[i];
    fprintf(p->source, LINE "const value_%s r%d = ", type_of(p, i), i);
    if (instruction->code == TN_LOAD)
        write_load(p, operand_of(p, i));
    else if (instruction->code == TN_INDEX)
        fputs("COLUMN", p->source);
    else if (is_passed(instruction))
        fprintf(p->source, "v->constant%d", i);
    else
        tn_gpu_write_value(p->source, p->program, i, "r");
    fputc(';', p->source);
}

/* Reads the inputs that vary: all of them, or those that a `needed` register loads. */
static void write_reads(const printer *p, const bool *needed) {
    unsigned operands = 0;
    for (int i = 0; i < p->program->count; i++)
        if (p->program->instructions[i].code == TN_LOAD && p->varies[i] && (!needed || needed[i]))
            operands |= 1U << operand_of(p, i);
    /* A turned input ends in a barrier, before which the others should be on their way. */
    for (int access = TN_ACCESS_REPEATED; access <= TN_ACCESS_TURNED; access++)
        for (int k = 0; k < p->variant->operand_count; k++)
            if (operands >> k & 1 && p->variant->operands[k].access == access)
                fprintf(p->source, LINE "READ_%s(%d)", access_names[access], k);
}

/* Opens a pass, as far as a lane's `needed` registers, to which it adds what those need. */
static void open_pass(const printer *p, bool *needed) {
    for (int i = p->program->count - 1; i >= 0; i--) {
        const tn_instruction *instruction = &p->program->instructions[i];
        needed[i] &= p->varies[i];
        for (int k = 0; needed[i] && k < tn_instruction_arity(instruction); k++)
            needed[instruction->args[k]] = true;
    }
    fputs(LINE "EACH_STEP {", p->source);
    if (p->variant->order == TN_BY_STREAMED_ROWS)
        write_reads(p, needed);
    fputs(LINE "EACH_PACK WHEN_VALID { EACH_LANE {", p->source);
    for (int i = 0; i < p->program->count; i++)
        if (needed[i])
            write_register(p, i);
}

typedef enum { DEFINE, BEGIN, LANE, PACK, END } moment;

/* Writes a macro of rows.cl for each reduction of a stage. */
static void write_folds(const printer *p, int stage, moment when) {
    static const char *const folds[] = {"DEFINE_FOLD", "BEGIN_FOLD", "FOLD_LANE", "FOLD_PACK",
                                        "END_FOLD"};
    static const char *const powers[] = {NULL, "BEGIN_POWERS", "POWERS_LANE", "POWERS_PACK",
                                         "END_POWERS"};
    for (int i = 0; i < p->program->count; i++) {
        int code = p->program->instructions[i].code;
        if (!tn_is_row_reduction(code) || p->stage[i] != stage)
            continue;
        if (p->maximum[i] && powers[when])
            fprintf(p->source, LINE "%s(", powers[when]);
        else
            fprintf(p->source, LINE "%s(%s, ", folds[when],
                    code == TN_ROW_SUM ? "add" : "greatest");
        fprintf(p->source, "%s, %d", type_of(p, i), i);
        if (when == LANE)
            fprintf(p->source, ", r%d", term_of(p, i));
        else if (when > LANE && p->maximum[i])
            fprintf(p->source, ", %d", p->maximum[i]);
        fputc(')', p->source);
    }
}

static void write_reductions(const printer *p, int stage) {
    bool needed[TN_MAX_INSTRUCTIONS] = {false};
    for (int i = 0; i < p->program->count; i++)
        if (tn_is_row_reduction(p->program->instructions[i].code) && p->stage[i] == stage)
            needed[term_of(p, i)] = true;
    write_folds(p, stage, BEGIN);
    open_pass(p, needed);
    write_folds(p, stage, LANE);
    fputs(" }", p->source);
    write_folds(p, stage, PACK);
    fputs(" } }", p->source);
    write_folds(p, stage, END);
}

/* Writes `macro(k, output k's value)`. A store rounds, so a cast from f32 before it is left out. */
static void write_output(const printer *p, const char *macro, int k) {
    int i = p->program->outputs[k];
    const tn_instruction *instruction = &p->program->instructions[i];
    tn_dtype dtype = p->variant->operands[k].dtype;
    if (instruction->code == TN_CAST && instruction->dtype == dtype &&
        tn_gpu_operand_dtype(p->program, i) == tn_compute_dtype(dtype))
        i = instruction->args[0];
    bool cast = tn_compute_dtype(p->program->instructions[i].dtype) != tn_compute_dtype(dtype);
    fprintf(p->source, LINE "%s(%d, ", macro, k);
    if (p->variant->operands[k].conj)
        fprintf(p->source, "conjugate_%s", tn_dtype_name(dtype));
    if (cast)
        fprintf(p->source, "(CAST(DTYPE_%d, %s, r%d)))", k, type_of(p, i), i);
    else
        fprintf(p->source, "(r%d))", i);
}

static void write_outputs(const printer *p) {
    int outputs = p->program->output_count;
    bool needed[TN_MAX_INSTRUCTIONS] = {false}, any_per_row = false;
    for (int k = 0; k < outputs; k++) {
        needed[p->program->outputs[k]] = true;
        any_per_row |= !operand_varies(p, k);
    }
    open_pass(p, needed);
    for (int k = 0; k < outputs; k++)
        if (operand_varies(p, k))
            write_output(p, "SET_LANE", k);
    fputs(" }", p->source);
    for (int k = 0; k < outputs; k++)
        if (operand_varies(p, k))
            fprintf(p->source, LINE "WRITE_%s(%d)", access_names[p->variant->operands[k].access],
                    k);
    fputs(" } }", p->source);
    /* The whole team must have read a row's inputs before one thread writes over them. */
    if (any_per_row)
        fputs(LINE "BARRIER();", p->source);
    for (int k = 0; k < outputs; k++)
        if (!operand_varies(p, k))
            write_output(p, "WRITE_REPEATED", k);
}

static void define_body(const printer *p) {
    fputs("#define BODY", p->source);
    for (int k = 0; k < p->variant->operand_count; k++)
        if (operand_varies(p, k))
            fprintf(p->source, " HOLD(%d)", k);
    if (p->variant->order != TN_BY_STREAMED_ROWS)
        write_reads(p, NULL);
    for (int k = 0; k < p->program->output_count; k++)
        fprintf(p->source, LINE "ASK_GUARD(%d)", k);
    for (int stage = 0; stage <= p->stages; stage++) {
        if (stage > 0)
            write_reductions(p, stage);
        for (int i = 0; i < p->program->count; i++)
            if (!p->varies[i] && p->stage[i] == stage &&
                !tn_is_row_reduction(p->program->instructions[i].code))
                write_register(p, i);
    }
    write_outputs(p);
    fputs("\n#define FOLDS", p->source);
    for (int stage = 1; stage <= p->stages; stage++)
        write_folds(p, stage, DEFINE);
    fputc('\n', p->source);
}

static void define_numbers(const printer *p) {
    fputs("#define NUMBERS", p->source);
    for (int k = 0; k < p->variant->operand_count; k++)
        if (p->variant->operands[k].access == TN_ACCESS_BY_VALUE)
            fprintf(p->source, LINE "VALUE(DTYPE_%d) input%d ALIGNED(8);", k, k);
    for (int i = 0; i < p->program->count; i++)
        if (is_passed(&p->program->instructions[i]))
            fprintf(p->source, LINE "value_%s constant%d ALIGNED(8);", type_of(p, i), i);
    fputc('\n', p->source);
}

void tn_gpu_define_buffers(FILE *source, int operands) {
    fputs("#define BUFFERS ", source);
    for (int k = 0; k < operands; k++)
        fprintf(source, "%sBUFFER(b%d)", k ? ", " : "", k);
    fputs("\n#define ADDRESSES ", source);
    for (int k = 0; k < operands; k++)
        fprintf(source, "%sADDRESS(b%d)", k ? ", " : "", k);
    fputc('\n', source);
}

void tn_gpu_write_variant(FILE *source, const void *key) {
    const tn_gpu_variant *variant = key;
    printer p = {source, variant, &variant->program, {false}, {0}, {0}, 0};
    tn_gpu_words words = {{0}};
    tn_gpu_words_add(&words, p.program);
    tn_gpu_prelude(source);
    tn_gpu_words_write(source, &words);

    const tn_gpu_constant constants[] = {
        {"OPERANDS", variant->operand_count},
        {"OUTPUTS", p.program->output_count},
        {"RANK", variant->rank},
        {"WIDE", variant->wide},
        {"LANES", variant->lanes},
        {"PACKS", variant->packs},
        {"RAGGED", variant->ragged},
        {"GUIDE", variant->guide},
        {"GROUP_SIZE", variant->threads},
        {"WIDTH", variant->width},
        {"HELD", variant->order == TN_BY_HELD_ROWS},
        {NULL, 0},
    };
    tn_gpu_define_all(source, constants);
    for (int k = 0; k < variant->operand_count; k++)
        fprintf(source, "#define DTYPE_%d %s\n", k, tn_dtype_name(variant->operands[k].dtype));
    tn_gpu_define_buffers(source, variant->operand_count);
    define_numbers(&p);
    classify(&p);
    define_body(&p);
    tn_gpu_include(source, is_by_rows(&p)                  ? "program/rows.cl"
                           : variant->order == TN_BY_TILES ? "program/tiles.cl"
                                                           : "program/elements.cl");
}
