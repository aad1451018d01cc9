#ifndef TENON_JOIN_H
#define TENON_JOIN_H

#include <tenon/tensor.h>

#endif
