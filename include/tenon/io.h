#ifndef TENON_IO_H
#define TENON_IO_H

#include <tenon/tensor.h>

#endif
