#ifndef TENON_CREATE_H
#define TENON_CREATE_H

#include <tenon/tensor.h>

#endif
