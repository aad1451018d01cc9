/* The CUDA driver. */
#include "backend/cuda/cuda.h"

#include "core/memory.h"

#include <stdlib.h>
#include <string.h>
#include <tenon/gpu.h>

#define STAGE_BYTES ((size_t)2 << 20)
#define FEW_BYTES ((size_t)64 << 10)
#define OLDEST_MAJOR 12
#define NEWEST_MAJOR 13

struct tn_cuda_api tn_cu;
static int driver_major;

typedef struct {
    CUmodule module;
    CUfunction function;
    int dynamic_shared; /* the most that it has been allowed */
} cuda_kernel;

static const char *error_text(unsigned code) {
    const char *text = NULL;
    tn_cu.cuGetErrorString(code, &text);
    return text ? text : "unknown error";
}

tn_status tn_cuda_check(const tn_gpu *gpu, const char *op, int code) {
    if (code == 0)
        return TN_OK;
    return tn_fail(
        code == CUDA_ERROR_OUT_OF_MEMORY ? TN_ERROR_OUT_OF_MEMORY : TN_ERROR_BACKEND_FAILURE, op,
        "failed on %s: %s (CUDA's error %d)", tn_device_name(gpu->device), error_text(code), code);
}

void *tn_cuda_open_library(const char *stem) {
    void *library = NULL;
    for (int64_t major = tn_least(driver_major, NEWEST_MAJOR); !library && major >= OLDEST_MAJOR;
         major--) {
        char name[64];
        snprintf(name, sizeof name, "%s.so.%d", stem, (int)major);
        library = tn_open_library(name);
    }
    return library;
}

static bool find_functions(void *library) {
    unsigned (*find)(const char *name, void **function, int version, uint64_t flags, unsigned *why);
    bool found = tn_find_function(library, "cuGetProcAddress_v2", &find);
#define FIND(name, version, parameters) \
    found = found && !find(#name, (void **)&tn_cu.name, version, 0, NULL) && tn_cu.name;
    TN_CUDA_FUNCTIONS(FIND)
    bool is_enough = found;
    TN_CUDA_NEWER_FUNCTIONS(FIND)
#undef FIND
    return is_enough;
}

static int start(tn_text *missing) {
    void *library = tn_open_library("libcuda.so.1");
    if (!library || !find_functions(library)) {
        *missing = library ? (tn_text){"NVIDIA's driver is too old: CUDA 12 needs version 525"}
                           : (tn_text){"NVIDIA's driver is not installed: libcuda.so.1 is missing"};
        return 0;
    }
    int count = 0, version = 0;
    unsigned code = tn_cu.cuInit(0);
    code = code ? code : tn_cu.cuDeviceGetCount(&count);
    if (code && code != CUDA_ERROR_NO_DEVICE)
        snprintf(missing->text, sizeof missing->text, "NVIDIA's driver does not start: %s",
                 error_text(code));
    else if (count == 0)
        *missing =
            (tn_text){"NVIDIA's driver finds no card, or CUDA_VISIBLE_DEVICES hides them all"};
    tn_cu.cuDriverGetVersion(&version);
    driver_major = version / 1000;
    return count && tn_nvrtc_start(missing) ? count : 0;
}

static void pop_context(void) {
    CUcontext ours;
    tn_cu.cuCtxPopCurrent(&ours);
}

static void enter(tn_gpu *gpu) {
    tn_cuda *cuda = tn_cuda_of(gpu);
    CUcontext current = NULL;
    tn_cu.cuCtxGetCurrent(&current);
    cuda->pushed = current != cuda->context && tn_cu.cuCtxPushCurrent(cuda->context) == 0;
}

static void leave(tn_gpu *gpu) {
    if (tn_cuda_of(gpu)->pushed)
        pop_context();
}

static int finish(tn_gpu *gpu) {
    return tn_cu.cuStreamSynchronize(tn_cuda_of(gpu)->queue);
}

/* CUDA would promise managed memory far beyond the card's, and page it until the machine stalls. */
static unsigned allocate_managed(tn_gpu *gpu, size_t bytes, CUdeviceptr *address) {
    const tn_memory_info *taken = &gpu->state->heaps[2].info;
    size_t free_bytes, total;
    unsigned code = tn_cu.cuMemGetInfo(&free_bytes, &total);
    if (!code && bytes + taken->live_bytes + taken->cached_bytes > free_bytes)
        return CUDA_ERROR_OUT_OF_MEMORY;
    return code ? code : tn_cu.cuMemAllocManaged(address, bytes, CU_MEM_ATTACH_GLOBAL);
}

static tn_status allocate(tn_gpu *gpu, tn_device space, size_t bytes, char **address) {
    CUdeviceptr device = 0;
    void *host = NULL;
    unsigned code = space == TN_PINNED
                        ? tn_cu.cuMemHostAlloc(&host, bytes, CU_MEMHOSTALLOC_PORTABLE)
                    : space == TN_MANAGED ? allocate_managed(gpu, bytes, &device)
                                          : tn_cu.cuMemAlloc(&device, bytes);
    *address = code ? NULL : host ? host : (char *)device;
    return code == CUDA_ERROR_OUT_OF_MEMORY ? TN_OK : tn_cuda_check(gpu, "allocate", code);
}

static void free_memory(tn_gpu *gpu, tn_device space, char *address) {
    finish(gpu);
    if (space == TN_PINNED)
        tn_cu.cuMemFreeHost(address);
    else
        tn_cu.cuMemFree((CUdeviceptr)address);
}

static unsigned queue_copy(char *to, const char *from, size_t bytes, CUstream stream) {
    return tn_cu.cuMemcpyAsync((CUdeviceptr)to, (CUdeviceptr)from, bytes, stream);
}

/* Pinned room for at most STAGE_BYTES, which no queued copy still uses. */
static unsigned take_staging(tn_cuda *cuda, size_t bytes, char **room) {
    unsigned code = 0;
    if (cuda->stage_used + bytes > STAGE_BYTES) {
        code = tn_cu.cuEventRecord(cuda->stage_done[cuda->stage], cuda->queue);
        cuda->stage = (cuda->stage + 1) % TN_STAGES;
        cuda->stage_used = 0;
        code = code ? code : tn_cu.cuEventSynchronize(cuda->stage_done[cuda->stage]);
    }
    *room = cuda->staging + cuda->stage * STAGE_BYTES + cuda->stage_used;
    cuda->stage_used += (bytes + TN_ALIGNMENT - 1) / TN_ALIGNMENT * TN_ALIGNMENT;
    return code;
}

static unsigned upload(tn_cuda *cuda, char *to, const char *from, size_t bytes) {
    unsigned code = 0;
    for (size_t done = 0; !code && done < bytes; done += STAGE_BYTES) {
        size_t size = bytes - done < STAGE_BYTES ? bytes - done : STAGE_BYTES;
        char *room;
        code = take_staging(cuda, size, &room);
        code =
            code ? code : queue_copy(to + done, memcpy(room, from + done, size), size, cuda->queue);
    }
    return code;
}

/* The driver's own way to main memory that is not pinned starts slowly. */
static unsigned download_few(tn_cuda *cuda, char *to, const char *from, size_t bytes) {
    char *room;
    unsigned code = take_staging(cuda, bytes, &room);
    code = code ? code : queue_copy(room, from, bytes, cuda->queue);
    code = code ? code : tn_cu.cuStreamSynchronize(cuda->queue);
    if (!code)
        memcpy(to, room, bytes);
    return code;
}

static tn_status copy(tn_gpu *gpu, tn_gpu_direction direction, char *to, const char *from,
                      size_t bytes) {
    tn_cuda *cuda = tn_cuda_of(gpu);
    if (direction == TN_WITHIN_GPU)
        return tn_cuda_check(gpu, "copy", queue_copy(to, from, bytes, cuda->stream));
    if (direction == TN_TO_GPU && bytes <= TN_STAGES * STAGE_BYTES)
        return tn_cuda_check(gpu, "copy", upload(cuda, to, from, bytes));
    if (direction == TN_FROM_GPU && bytes <= FEW_BYTES)
        return tn_cuda_check(gpu, "copy", download_few(cuda, to, from, bytes));
    int code = queue_copy(to, from, bytes, cuda->queue);
    return tn_cuda_check(gpu, "copy", code ? code : finish(gpu));
}

static int attribute(int device, unsigned which) {
    int value = 0;
    tn_cu.cuDeviceGetAttribute(&value, which, device);
    return value;
}

static void describe(tn_gpu *gpu, int device) {
    tn_gpu_state *state = gpu->state;
    gpu->capability = 10 * attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                      attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
    gpu->units = attribute(device, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
    gpu->max_threads = attribute(device, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
    gpu->shared_bytes = attribute(device, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK);
    gpu->most_shared = attribute(device, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
    gpu->has_f64 = true;
    tn_cu.cuDeviceGetName(state->description, sizeof state->description, device);
    tn_cu.cuDeviceTotalMem(&state->memory_bytes, device);
    tn_nvrtc_describe(gpu->capability, state->compiler, sizeof state->compiler);
}

static unsigned make_queue(tn_gpu *gpu, tn_cuda *cuda) {
    /* It keeps in order with the default stream, where PyTorch and others work. */
    unsigned code = tn_cu.cuStreamCreate(&cuda->queue, 0);
    code = code ? code : tn_cu.cuStreamCreate(&cuda->capturing, CU_STREAM_NON_BLOCKING);
    cuda->stream = cuda->queue;
    for (int i = 0; !code && i < TN_STAGES; i++)
        code = tn_cu.cuEventCreate(&cuda->stage_done[i], CU_EVENT_DISABLE_TIMING);
    void *staging = NULL;
    CUdeviceptr fault = 0;
    code = code ? code : tn_cu.cuMemHostAlloc(&staging, TN_STAGES * STAGE_BYTES, 0);
    code = code ? code : tn_cu.cuMemAlloc(&fault, sizeof(tn_gpu_fault));
    cuda->staging = staging;
    gpu->fault = (char *)fault;
    return code ? code
                : upload(cuda, gpu->fault, (const char *)&(tn_gpu_fault){0}, sizeof(tn_gpu_fault));
}

static void unmake_queue(tn_gpu *gpu, tn_cuda *cuda) {
    if (gpu->fault)
        tn_cu.cuMemFree((CUdeviceptr)gpu->fault);
    if (cuda->staging)
        tn_cu.cuMemFreeHost(cuda->staging);
    for (int i = 0; i < TN_STAGES && cuda->stage_done[i]; i++)
        tn_cu.cuEventDestroy(cuda->stage_done[i]);
    if (cuda->capturing)
        tn_cu.cuStreamDestroy(cuda->capturing);
    if (cuda->queue)
        tn_cu.cuStreamDestroy(cuda->queue);
}

static tn_status open_device(tn_gpu *gpu, int index) {
    int device;
    TN_TRY(tn_cuda_check(gpu, "open", tn_cu.cuDeviceGet(&device, index)));
    describe(gpu, device);
    tn_cuda *cuda = gpu->state->handle = tn_calloc(1, sizeof *cuda);
    if (!cuda)
        return TN_ERROR_OUT_OF_MEMORY;
    unsigned code = tn_cu.cuDevicePrimaryCtxRetain(&cuda->context, device);
    if (!code) {
        enter(gpu);
        if ((code = make_queue(gpu, cuda)))
            unmake_queue(gpu, cuda);
        leave(gpu);
        if (code)
            tn_cu.cuDevicePrimaryCtxRelease(device);
    }
    if (code)
        tn_free(cuda);
    return tn_cuda_check(gpu, "open", code);
}

static unsigned load_kernel(tn_gpu *gpu, const char *name, const char *binary, void **kernel) {
    cuda_kernel *loaded = calloc(1, sizeof *loaded);
    unsigned code =
        loaded ? tn_cu.cuCtxPushCurrent(tn_cuda_of(gpu)->context) : CUDA_ERROR_OUT_OF_MEMORY;
    if (!code) {
        code = tn_cu.cuModuleLoadData(&loaded->module, binary);
        if (!code && (code = tn_cu.cuModuleGetFunction(&loaded->function, loaded->module, name)))
            tn_cu.cuModuleUnload(loaded->module);
        pop_context();
    }
    if (code)
        free(loaded);
    *kernel = code ? NULL : loaded;
    return code;
}

static void *load(tn_gpu *gpu, const char *name, tn_gpu_binary binary) {
    void *kernel;
    load_kernel(gpu, name, binary.data, &kernel);
    return kernel;
}

static tn_status build(tn_gpu *gpu, const char *name, const char *source, tn_gpu_binary *binary,
                       void **kernel) {
    TN_TRY(tn_nvrtc_compile(gpu, name, source, binary));
    unsigned code = load_kernel(gpu, name, binary->data, kernel);
    if (code == CUDA_ERROR_NOT_FOUND)
        return tn_gpu_fail_build(gpu, name, "the source has no extern \"C\" kernel of that name");
    return tn_cuda_check(gpu, "build", code);
}

static void unload(tn_gpu *gpu, void *kernel) {
    finish(gpu);
    tn_cu.cuModuleUnload(((cuda_kernel *)kernel)->module);
    free(kernel);
}

/* CUDA reads as many arguments, of such sizes, as the kernel has. */
static bool has_parameters(CUfunction function, const tn_gpu_call *call) {
    size_t pointers = call->buffer_count, count = pointers + call->values_size / sizeof(uint64_t);
    for (size_t i = 0, offset, size; tn_cu.cuFuncGetParamInfo && i <= count; i++) {
        size_t given = i < pointers ? sizeof(char *)
                       : i < count  ? call->raw_sizes[i - pointers]
                                    : 0;
        if ((tn_cu.cuFuncGetParamInfo(function, i, &offset, &size) ? 0 : size) != given)
            return false;
    }
    return true;
}

static tn_status launch(tn_gpu *gpu, void *built, const tn_gpu_call *call) {
    cuda_kernel *kernel = built;
    if (call->dynamic_shared > kernel->dynamic_shared) {
        TN_TRY(tn_cuda_check(gpu, "launch",
                             tn_cu.cuFuncSetAttribute(
                                 kernel->function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                 call->dynamic_shared)));
        kernel->dynamic_shared = call->dynamic_shared;
    }
    void *arguments[TN_GPU_MAX_BUFFERS + 1];
    for (int i = 0; i < call->buffer_count; i++)
        arguments[i] = (void *)&call->buffers[i];
    arguments[call->buffer_count] = (void *)call->values;
    for (size_t i = 1; call->raw_sizes && i < call->values_size / sizeof(uint64_t); i++)
        arguments[call->buffer_count + i] = (uint64_t *)call->values + i;
    if (call->raw_sizes && !has_parameters(kernel->function, call))
        return tn_gpu_fail_parameters(call);
    static tn_cuda_launch_attribute early = {CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                                             {1}};
    tn_cuda_launch_config config = {.threads = {call->threads, 1, 1},
                                    .shared_bytes = call->dynamic_shared,
                                    .stream = tn_cuda_of(gpu)->stream,
                                    .attributes = &early,
                                    .attribute_count = call->starts_early && gpu->capability >= 90};
    for (int axis = 0; axis < 3; axis++)
        config.groups[axis] = call->groups[axis] ? tn_least(call->groups[axis], UINT32_MAX) : 1;
    return tn_cuda_check(
        gpu, "launch", tn_cu.cuLaunchKernelEx((void *)&config, kernel->function, arguments, NULL));
}

static void drop_mark(void *event) {
    if (event)
        tn_cu.cuEventDestroy(event);
}

static unsigned record(CUstream stream, unsigned flags, CUevent *event) {
    *event = NULL;
    unsigned code = tn_cu.cuEventCreate(event, flags);
    if (!code && (code = tn_cu.cuEventRecord(*event, stream))) {
        drop_mark(*event);
        *event = NULL;
    }
    return code;
}

static void *mark(tn_gpu *gpu) {
    CUevent event;
    record(tn_cuda_of(gpu)->queue, 0, &event);
    return event;
}

static int64_t nanoseconds_between(void *earlier, void *later) {
    float milliseconds = 0;
    tn_cu.cuEventElapsedTime(&milliseconds, earlier, later);
    return (int64_t)(milliseconds * 1e6);
}

tn_status tn_cuda_hand_over(tn_gpu *gpu, void *stream) {
    TN_TRY(tn_gpu_enter(gpu));
    CUevent event;
    unsigned code = record(tn_cuda_of(gpu)->queue, CU_EVENT_DISABLE_TIMING, &event);
    code = code ? code : tn_cu.cuStreamWaitEvent(stream, event, 0);
    drop_mark(event);
    return tn_gpu_leave(gpu, tn_cuda_check(gpu, "synchronize", code));
}

tn_status tn_cuda_follow(tn_gpu *gpu, tn_gpu *other) {
    return tn_cuda_hand_over(other, tn_cuda_of(gpu)->queue);
}

void tn_cuda_drain(tn_gpu *gpu, bool all_streams) {
    if (!tn_gpu_try_enter(gpu))
        return;
    if (all_streams)
        tn_cu.cuCtxSynchronize();
    else
        finish(gpu);
    tn_gpu_leave(gpu, TN_OK);
}

void *tn_cuda_stream(tn_device device) {
    if (!tn_is_cuda(device)) {
        tn_fail(TN_ERROR_BAD_ARGUMENT, "cuda_stream", "%s is not a CUDA device",
                tn_device_name(device));
        return NULL;
    }
    tn_gpu *gpu = tn_gpu_open(device);
    return gpu ? tn_cuda_of(gpu)->queue : NULL;
}

static void empty_library_caches(tn_gpu *gpu) {
    tn_cublas_empty(gpu);
    tn_cudnn_empty_convolutions(gpu);
}

const tn_gpu_driver tn_cuda_driver = {
    .start = start,
    .open = open_device,
    .enter = enter,
    .leave = leave,
    .allocate = allocate,
    .free = free_memory,
    .copy = copy,
    .finish = finish,
    .fail = tn_cuda_check,
    .load = load,
    .build = build,
    .unload = unload,
    .launch = launch,
    .raw_alignment = 16,
    .mark = mark,
    .nanoseconds_between = nanoseconds_between,
    .drop_mark = drop_mark,
    .matmul = tn_cublas_matmul,
    .conv = tn_cudnn_conv,
    .attention = tn_cudnn_attention,
    .empty_library_caches = empty_library_caches,
    .graphs = &tn_cuda_graphs,
};
