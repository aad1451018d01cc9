#ifndef TENON_REDUCE_H
#define TENON_REDUCE_H

#include <tenon/tensor.h>

#endif
