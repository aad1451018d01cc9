/* The pointwise ops that write into their first operand. */
#include "ops/program.h"

#include <tenon/pointwise.h>

#define IN_PLACE(name)                                                         \
    tn_status tn_##name##_(tn_tensor *x1, tn_tensor *x2) {                     \
        return tn_apply_row_in_place(TN_OP_##name, TN_TENSORS(x1, x2).values); \
    }

IN_PLACE(add)
IN_PLACE(subtract)
IN_PLACE(multiply)
IN_PLACE(divide)
IN_PLACE(floor_divide)
IN_PLACE(remainder)
IN_PLACE(pow)
IN_PLACE(bitwise_and)
IN_PLACE(bitwise_or)
IN_PLACE(bitwise_xor)
IN_PLACE(bitwise_left_shift)
IN_PLACE(bitwise_right_shift)
