#ifndef TENON_INDEX_H
#define TENON_INDEX_H

#include <tenon/tensor.h>

#endif
