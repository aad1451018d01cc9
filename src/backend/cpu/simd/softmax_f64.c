/* Softmax down columns of f64. */
#define ELEMENT f64
#include "backend/cpu/simd/softmax_template.h"
