/* Tenon: tensors with automatic differentiation. This header includes the whole API; read
 * scope.h and error.h first, since their rules hold for every function. */
#ifndef TENON_TENON_H
#define TENON_TENON_H

#include <tenon/activation.h>
#include <tenon/attention.h>
#include <tenon/autocast.h>
#include <tenon/autograd.h>
#include <tenon/base.h>
#include <tenon/compile.h>
#include <tenon/conv.h>
#include <tenon/create.h>
#include <tenon/data.h>
#include <tenon/device.h>
#include <tenon/distributed.h>
#include <tenon/dlpack.h>
#include <tenon/dtype.h>
#include <tenon/einsum.h>
#include <tenon/error.h>
#include <tenon/fft.h>
#include <tenon/formula.h>
#include <tenon/func.h>
#include <tenon/functional.h>
#include <tenon/gpu.h>
#include <tenon/index.h>
#include <tenon/io.h>
#include <tenon/iterate.h>
#include <tenon/join.h>
#include <tenon/linalg.h>
#include <tenon/matmul.h>
#include <tenon/nn.h>
#include <tenon/norm.h>
#include <tenon/optim.h>
#include <tenon/pointwise.h>
#include <tenon/print.h>
#include <tenon/profile.h>
#include <tenon/quantized.h>
#include <tenon/random.h>
#include <tenon/recurrent.h>
#include <tenon/reduce.h>
#include <tenon/runtime.h>
#include <tenon/scope.h>
#include <tenon/sort.h>
#include <tenon/tensor.h>
#include <tenon/value.h>
#include <tenon/view.h>

#ifdef __cplusplus
#include <tenon/cplusplus.h>
#endif

#endif
