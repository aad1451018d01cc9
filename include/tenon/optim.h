#ifndef TENON_OPTIM_H
#define TENON_OPTIM_H

#include <tenon/tensor.h>

#endif
