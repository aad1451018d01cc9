#ifndef TENON_NN_H
#define TENON_NN_H

#include <tenon/tensor.h>

#endif
