#ifndef TENON_DATA_H
#define TENON_DATA_H

#include <tenon/tensor.h>

#endif
