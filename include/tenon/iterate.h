#ifndef TENON_ITERATE_H
#define TENON_ITERATE_H

#include <tenon/tensor.h>

#endif
