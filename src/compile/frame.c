#include "compile/frame.h"

const tn_launch *tn_make_launch(tn_frame *f, const tn_command *command, const tn_site *s) {
    int64_t *sizes = f->sizes;
    for (int k = 0; k < tn_operand_count(command); k++) {
        const tn_operand *operand = &command->operands[k];
        tn_tensor *t = f->pointers[k] = &f->tensors[k];
        f->storages[k] =
            (tn_storage){.references = 1, .data = tn_address_at(s, operand), .foreign = true};
        *t = (tn_tensor){.object.references = 1,
                         .storage = &f->storages[k],
                         .shape = operand->shape,
                         .strides = operand->strides,
                         .count = tn_elements(operand),
                         .dtype = operand->dtype,
                         .rank = operand->rank,
                         .conj = operand->conj};
        if (!s->kinds || operand->split < 0)
            continue;
        for (int i = 0; i < t->rank; i++)
            sizes[i] = i == operand->split ? t->shape[i] / s->rows * s->length : t->shape[i];
        t->count = t->count / s->rows * s->length;
        t->shape = sizes;
        sizes += t->rank;
    }
    f->launch = (tn_launch){command->primitive,
                            command->op,
                            command->params,
                            command->params_size,
                            {f->pointers, command->input_count},
                            {f->pointers + command->input_count, command->output_count}};
    return &f->launch;
}
