#ifndef TENON_FUNC_H
#define TENON_FUNC_H

#include <tenon/tensor.h>

#endif
