/* Convolution, in all three directions, on cuDNN. */
#include "kernel/conv.h"

#include "backend/cuda/cudnn.h"
#include "backend/gpu/primitives.h"
#include "core/memory.h"
#include "kernel/program.h"

#include <limits.h>
#include <tenon/gpu.h>

#define LEAST_WORK 0x1p20 /* multiplications; below this our own kernel is done sooner */
#define MOST_PLANS 256
#define MOST_CHOICES 16
#define MOST_WORK_SPACE ((size_t)1 << 30)
#define ALIGNMENT 16

enum { TN_CUDNN_CONSTANTS(TN_AS_ENUMERATOR) };

static struct { TN_CUDNN_CONV_FUNCTIONS(TN_AS_POINTER) } api;

static struct {
    const char *name;
    unsigned spreading; /* a mask of algorithms, which spread a NaN or an infinity too far */
    tn_cudnn_rank *rank;
    tn_cudnn_measure *measure;
    tn_cudnn_convolve *convolve;
} directions[TN_CONV_ROLES] = {
    [TN_CONV_X] = {.name = "BackwardData",
                   .spreading = 1 << CUDNN_CONVOLUTION_BWD_DATA_ALGO_FFT |
                                1 << CUDNN_CONVOLUTION_BWD_DATA_ALGO_FFT_TILING |
                                1 << CUDNN_CONVOLUTION_BWD_DATA_ALGO_WINOGRAD |
                                1 << CUDNN_CONVOLUTION_BWD_DATA_ALGO_WINOGRAD_NONFUSED},
    [TN_CONV_WEIGHT] = {.name = "BackwardFilter",
                        .spreading = 1 << CUDNN_CONVOLUTION_BWD_FILTER_ALGO_FFT |
                                     1 << CUDNN_CONVOLUTION_BWD_FILTER_ALGO_FFT_TILING |
                                     1 << CUDNN_CONVOLUTION_BWD_FILTER_ALGO_WINOGRAD |
                                     1 << CUDNN_CONVOLUTION_BWD_FILTER_ALGO_WINOGRAD_NONFUSED},
    [TN_CONV_Y] = {.name = "Forward",
                   .spreading = 1 << CUDNN_CONVOLUTION_FWD_ALGO_FFT |
                                1 << CUDNN_CONVOLUTION_FWD_ALGO_FFT_TILING |
                                1 << CUDNN_CONVOLUTION_FWD_ALGO_WINOGRAD |
                                1 << CUDNN_CONVOLUTION_FWD_ALGO_WINOGRAD_NONFUSED}};

static bool found;

/* cuDNN takes 2 or 3 spatial axes, so a single one gets another, of size 1, after it. */
typedef struct {
    int rank, shapes[TN_CONV_ROLES][TN_MAX_SPATIAL + 2];
    int padding[TN_MAX_SPATIAL], strides[TN_MAX_SPATIAL], dilations[TN_MAX_SPATIAL];
    int groups;
    unsigned result, type, format, math;
} plan_key;

typedef struct {
    tn_lru_entry entry;
    cudnnTensorDescriptor_t x, y;
    cudnnFilterDescriptor_t weight;
    cudnnConvolutionDescriptor_t convolution;
    void *first, *second, *output; /* those of the tensors, in the launch's order */
    bool usable;
    unsigned algorithm;
    size_t work_space;
} plan;

static bool find_for_direction(void *library, const char *before, int role, const char *after,
                               void *slot) {
    char name[80];
    snprintf(name, sizeof name, "cudnn%sConvolution%s%s", before, directions[role].name, after);
    return tn_find_function(library, name, slot);
}

static void load_library(void) {
    void *library = tn_cudnn_library();
    found = library != NULL;
    TN_CUDNN_CONV_FUNCTIONS(TN_FIND_IN_API)
    for (int role = 0; found && role < TN_CONV_ROLES; role++)
        found =
            find_for_direction(library, "Get", role, "Algorithm_v7", &directions[role].rank) &&
            find_for_direction(library, "Get", role, "WorkspaceSize", &directions[role].measure) &&
            find_for_direction(library, "", role, "", &directions[role].convolve);
}

/* Returns false for a convolution that cuDNN cannot describe. */
static bool fill_key(plan_key *key, const tn_conv_params *params, tn_tensor *const *tensors) {
    const tn_tensor *x = tensors[TN_CONV_X], *y = tensors[TN_CONV_Y];
    key->rank = x->rank < 4 ? 4 : x->rank;
    for (int role = 0; role < TN_CONV_ROLES; role++) {
        if (tensors[role]->count == 0 || tensors[role]->count > INT_MAX)
            return false;
        for (int axis = 0; axis < key->rank; axis++)
            key->shapes[role][axis] = axis < x->rank ? (int)tensors[role]->shape[axis] : 1;
    }
    key->strides[1] = key->dilations[1] = 1;
    for (int axis = 0; axis < x->rank - 2; axis++) {
        tn_window w = params->windows[axis];
        if ((uint64_t)(w.padding | w.stride | w.dilation) > INT16_MAX)
            return false;
        int64_t room = x->shape[axis + 2] + 2 * w.padding - (w.taps - 1) * w.dilation - 1;
        if (room < 0 || room / w.stride + 1 != y->shape[axis + 2])
            return false;
        key->padding[axis] = (int)w.padding;
        key->strides[axis] = (int)w.stride;
        key->dilations[axis] = (int)w.dilation;
    }
    key->groups = (int)params->groups;
    key->result = params->result;
    key->type = x->dtype == TN_F64   ? CUDNN_DATA_DOUBLE
                : x->dtype == TN_F32 ? CUDNN_DATA_FLOAT
                : x->dtype == TN_F16 ? CUDNN_DATA_HALF
                                     : CUDNN_DATA_BFLOAT16;
    bool on_tensor_cores =
        tn_itemsize(x->dtype) == 2 || (x->dtype == TN_F32 && tn_get_allow_tf32());
    key->math = on_tensor_cores ? CUDNN_TENSOR_OP_MATH : CUDNN_FMA_MATH;
    /* Without tensor cores, its best kernels repay copying the images to put channels first. */
    bool is_last = on_tensor_cores || (x->dtype == TN_F32 && params->groups > 1);
    key->format = is_last ? CUDNN_TENSOR_NHWC : CUDNN_TENSOR_NCHW;
    return true;
}

static bool describe(plan *made, const plan_key *key) {
    unsigned compute = key->type == CUDNN_DATA_DOUBLE ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT;
    if (api.cudnnCreateTensorDescriptor(&made->x) || api.cudnnCreateTensorDescriptor(&made->y) ||
        api.cudnnCreateFilterDescriptor(&made->weight) ||
        api.cudnnCreateConvolutionDescriptor(&made->convolution))
        return false;
    void *by_role[TN_CONV_ROLES] = {made->x, made->weight, made->y};
    made->first = by_role[tn_conv_input_role(key->result, 0)];
    made->second = by_role[tn_conv_input_role(key->result, 1)];
    made->output = by_role[key->result];
    return !api.cudnnSetTensorNdDescriptorEx(made->x, key->format, key->type, key->rank,
                                             key->shapes[TN_CONV_X]) &&
           !api.cudnnSetTensorNdDescriptorEx(made->y, key->format, key->type, key->rank,
                                             key->shapes[TN_CONV_Y]) &&
           !api.cudnnSetFilterNdDescriptor(made->weight, key->type, key->format, key->rank,
                                           key->shapes[TN_CONV_WEIGHT]) &&
           !api.cudnnSetConvolutionNdDescriptor(made->convolution, key->rank - 2, key->padding,
                                                key->strides, key->dilations,
                                                CUDNN_CROSS_CORRELATION, compute) &&
           !api.cudnnSetConvolutionGroupCount(made->convolution, key->groups) &&
           !api.cudnnSetConvolutionMathType(made->convolution, key->math);
}

static bool take(cudnnHandle_t handle, plan *made, tn_conv_role result, unsigned algorithm) {
    made->algorithm = algorithm;
    return !directions[result].measure(handle, made->first, made->second, made->convolution,
                                       made->output, algorithm, &made->work_space) &&
           made->work_space <= MOST_WORK_SPACE;
}

/* The first in the heuristic's order that gives the same result in every run. */
static bool choose(cudnnHandle_t handle, plan *made, const plan_key *key) {
    tn_conv_role result = key->result;
    tn_cudnn_choice choices[MOST_CHOICES];
    int count = 0;
    if (directions[result].rank(handle, made->first, made->second, made->convolution, made->output,
                                MOST_CHOICES, &count, choices))
        return false;
    for (const tn_cudnn_choice *choice = choices; choice < choices + count; choice++)
        if (!choice->status && choice->deterministic &&
            !(directions[result].spreading >> choice->algorithm & 1) &&
            take(handle, made, result, choice->algorithm))
            return true;
    return false;
}

static void shrink_plans(tn_lru *plans, size_t count) {
    for (plan *oldest; (oldest = tn_lru_take_oldest(plans, count)); tn_free(oldest)) {
        api.cudnnDestroyTensorDescriptor(oldest->x);
        api.cudnnDestroyTensorDescriptor(oldest->y);
        api.cudnnDestroyFilterDescriptor(oldest->weight);
        api.cudnnDestroyConvolutionDescriptor(oldest->convolution);
    }
}

void tn_cudnn_empty_convolutions(tn_gpu *gpu) {
    shrink_plans(&tn_cuda_of(gpu)->convolutions, 0);
}

static plan *find_plan(tn_gpu *gpu, cudnnHandle_t handle, const plan_key *key) {
    tn_lru *plans = &tn_cuda_of(gpu)->convolutions;
    plan *made = tn_lru_find(plans, 0, key, sizeof *key);
    if (made)
        return made;
    shrink_plans(plans, MOST_PLANS - 1);
    if ((made = tn_lru_add(plans, 0, key, sizeof *key, sizeof *made)))
        made->usable = describe(made, key) && choose(handle, made, key);
    return made;
}

static tn_status add_bias(tn_gpu *gpu, tn_tensor *output, tn_tensor *sums, tn_tensor *bias) {
    tn_program program;
    tn_program_begin(&program, output->dtype);
    tn_register sum = tn_emit_load(&program, 0, output->dtype);
    tn_emit_store(&program,
                  tn_emit(&program, TN_OP_add, sum, tn_emit_load(&program, 1, output->dtype), 0));
    return tn_gpu_run(
        gpu, TN_PROGRAM_LAUNCH("conv", &program, TN_TENSORS(sums, bias), (tn_tensors){&output, 1}));
}

/* `held` is for the two inputs and the output, as cuDNN is given them. */
static tn_status convolve(tn_gpu *gpu, const tn_launch *launch, const plan *made, tn_tensor **held,
                          bool *done) {
    static const float narrow[] = {0, 1};
    static const double wide[] = {0, 1};
    const plan_key *key = made->entry.key;
    tn_tensor *output = launch->outputs.values[0];
    int64_t channels_last[TN_MAX_SPATIAL + 2];
    tn_channels_last(output->rank, channels_last);
    const int64_t *order = key->format == CUDNN_TENSOR_NHWC ? channels_last : NULL;
    if (!(held[0] = tn_gpu_aligned(gpu, launch->inputs.values[0], order, ALIGNMENT)) ||
        !(held[1] = tn_gpu_aligned(gpu, launch->inputs.values[1], order, ALIGNMENT)) ||
        !(held[2] = tn_gpu_aligned_target(gpu, output, order, ALIGNMENT)))
        return tn_raised();
    char *work_space = tn_gpu_alloc(gpu, made->work_space);
    if (!work_space)
        return tn_raised();
    bool is_wide = output->dtype == TN_F64;
    unsigned code = 0;
    if (!tn_gpu_is_rehearsing(gpu))
        code = directions[key->result].convolve(
            tn_cuda_of(gpu)->cudnn, is_wide ? (const void *)&wide[1] : &narrow[1], made->first,
            tn_address(held[0]), made->second, tn_address(held[1]), made->convolution,
            made->algorithm, work_space, made->work_space, is_wide ? (const void *)wide : narrow,
            made->output, tn_address(held[2]));
    tn_gpu_free(gpu, work_space);
    if (code / 1000 == CUDNN_STATUS_NOT_SUPPORTED / 1000)
        return TN_OK;
    TN_TRY(tn_cudnn_check(launch->op, code));
    *done = true;
    if (launch->inputs.count > 2)
        return add_bias(gpu, output, held[2], launch->inputs.values[2]);
    return held[2] == output ? TN_OK : tn_gpu_copy(gpu, output, held[2]);
}

static tn_status try_library(tn_gpu *gpu, const tn_launch *launch, const plan_key *key,
                             bool *done) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_library);
    if (!found)
        return TN_OK;
    cudnnHandle_t handle = tn_cudnn_handle(gpu);
    const plan *made = handle ? find_plan(gpu, handle, key) : NULL;
    if (!made || !made->usable)
        return made ? TN_OK : tn_raised();
    tn_tensor *held[3] = {0};
    tn_status status = convolve(gpu, launch, made, held, done);
    for (int i = 0; i < 3; i++)
        tn_release(held[i]);
    return status;
}

tn_status tn_cudnn_conv(tn_gpu *gpu, const tn_launch *launch, bool *done) {
    const tn_conv_params *params = launch->params;
    tn_tensor *tensors[TN_CONV_ROLES];
    tensors[params->result] = launch->outputs.values[0];
    for (int i = 0; i < 2; i++)
        tensors[tn_conv_input_role(params->result, i)] = launch->inputs.values[i];
    const tn_tensor *weight = tensors[TN_CONV_WEIGHT];
    plan_key key = {0};
    if (!fill_key(&key, params, tensors) ||
        (double)tensors[TN_CONV_Y]->count * (double)weight->count <
            LEAST_WORK * (double)weight->shape[0])
        return TN_OK;
    bool is_ours = tn_gpu_patches_pay(gpu, launch);
    if (!is_ours || key.math != CUDNN_FMA_MATH)
        TN_TRY(try_library(gpu, launch, &key, done));
    return is_ours && !*done ? tn_gpu_patches(gpu, launch, done) : TN_OK;
}
