/* Sliced products: see device/joint/slices.cl. Such a command has the inputs of a product of two
 * matrices, and its output has a first axis for the slices, whose sum is that product. */
#ifndef TN_COMPILE_SLICES_H
#define TN_COMPILE_SLICES_H

#include "backend/gpu/primitives.h"

tn_gpu_primitive tn_launch_slices;

#endif
