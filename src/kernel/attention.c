/* Which operand of attention is which, for every back end. */
#include "kernel/attention.h"

void tn_attention_operands(const tn_launch *launch, tn_tensor **operands) {
    const tn_attention_params *params = launch->params;
    for (int k = 0; k < TN_ATTENTION_OPERANDS; k++)
        operands[k] = NULL;
    int inputs = launch->inputs.count;
    if (params->positioned)
        operands[TN_ATTENTION_PLACE] = launch->inputs.values[--inputs];
    if (params->dropout_p > 0)
        operands[TN_ATTENTION_DRAWS] = launch->inputs.values[--inputs];
    if (params->masked)
        operands[TN_ATTENTION_MASK] = launch->inputs.values[--inputs];
    for (int i = 0; i < inputs; i++)
        operands[i] = launch->inputs.values[i];
    for (int i = 0; i < launch->outputs.count; i++)
        operands[inputs + i] = launch->outputs.values[i];
}
