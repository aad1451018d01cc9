#ifndef TENON_MATMUL_H
#define TENON_MATMUL_H

#include <tenon/tensor.h>

#endif
