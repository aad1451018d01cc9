#ifndef TENON_CONV_H
#define TENON_CONV_H

#include <tenon/tensor.h>

#endif
