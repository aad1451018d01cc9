#ifndef TENON_SORT_H
#define TENON_SORT_H

#include <tenon/tensor.h>

#endif
