#ifndef TENON_PRINT_H
#define TENON_PRINT_H

#include <tenon/tensor.h>

#endif
