#ifndef TENON_FUNCTIONAL_H
#define TENON_FUNCTIONAL_H

#include <tenon/tensor.h>

#endif
