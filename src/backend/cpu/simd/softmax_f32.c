/* Softmax down columns of f32. */
#define ELEMENT f32
#include "backend/cpu/simd/softmax_template.h"
