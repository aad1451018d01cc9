#ifndef TENON_POINTWISE_H
#define TENON_POINTWISE_H

#include <tenon/tensor.h>

#endif
