/* The OpenCL driver. */
#include "backend/opencl/opencl.h"

#include "backend/gpu/kernel_files.h"
#include "backend/gpu/primitives.h"
#include "backend/opencl/signals.h"
#include "core/memory.h"

#include <stdlib.h>
#include <string.h>

#define OFFSET_BITS 41 /* signed */
#define MOST_BUFFERS ((size_t)1 << (62 - OFFSET_BITS))
#define MOST_PLATFORMS 16
#define MOST_STAGED_BYTES ((size_t)1 << 20)
#define OPTIONS "-cl-std=CL1.2 -cl-kernel-arg-info -w"

enum { TN_OPENCL_CONSTANTS(TN_AS_ENUMERATOR) };

static struct { TN_OPENCL_FUNCTIONS(TN_AS_POINTER) } api;

static cl_device_id devices[TN_MAX_GPUS];

static tn_opencl *opencl_of(const tn_gpu *gpu) {
    return gpu->state->handle;
}

static bool is_out_of_memory(int code) {
    return code == CL_MEM_OBJECT_ALLOCATION_FAILURE || code == CL_OUT_OF_HOST_MEMORY;
}

static tn_status check(const tn_gpu *gpu, const char *op, int code) {
    if (code == 0)
        return TN_OK;
    bool no_room = is_out_of_memory(code);
    return tn_fail(no_room ? TN_ERROR_OUT_OF_MEMORY : TN_ERROR_BACKEND_FAILURE, op,
                   "%s on %s: OpenCL's error %d", no_room ? "out of memory" : "failed",
                   tn_device_name(gpu->device), code);
}

static bool load_library(void) {
    void *library = tn_open_library("libOpenCL.so.1");
    library = library ? library : tn_open_library("OpenCL.framework/OpenCL");
    bool found = library != NULL;
    TN_OPENCL_FUNCTIONS(TN_FIND_IN_API)
    return found;
}

static int find_devices(tn_text *missing) {
    if (!load_library()) {
        *missing = (tn_text){"the library libOpenCL.so.1 is missing; on Debian it is in the "
                             "package ocl-icd-libopencl1"};
        return 0;
    }
    cl_platform_id platforms[MOST_PLATFORMS];
    uint32_t platform_count = 0, found;
    if (api.clGetPlatformIDs(MOST_PLATFORMS, platforms, &platform_count) || !platform_count) {
        *missing = (tn_text){"no OpenCL driver is installed; install your card's, or "
                             "pocl-opencl-icd to run on the CPU"};
        return 0;
    }
    /* Cards come first, so that "opencl" is one wherever there is one. */
    const uint64_t types[] = {CL_DEVICE_TYPE_GPU | CL_DEVICE_TYPE_ACCELERATOR, CL_DEVICE_TYPE_CPU};
    int count = 0;
    for (size_t t = 0; t < sizeof types / sizeof *types; t++)
        for (uint32_t p = 0; p < platform_count && p < MOST_PLATFORMS && count < TN_MAX_GPUS; p++)
            if (!api.clGetDeviceIDs(platforms[p], types[t], TN_MAX_GPUS - count, devices + count,
                                    &found))
                count += (int)found;
    if (count == 0)
        *missing = (tn_text){"the OpenCL drivers that are installed find no card"};
    return count;
}

static int start(tn_text *missing) {
    tn_save_signal_handlers();
    int count = find_devices(missing);
    tn_restore_signal_handlers();
    return count;
}

static cl_mem buffer_at(const tn_gpu *gpu, const char *address, size_t *offset) {
    int64_t signed_offset;
    cl_mem memory = tn_opencl_locate(gpu, address, &signed_offset);
    *offset = (size_t)signed_offset;
    return memory;
}

static size_t buffer_number(const char *address) {
    return ((uintptr_t)address + ((uintptr_t)1 << (OFFSET_BITS - 1))) >> OFFSET_BITS;
}

cl_mem tn_opencl_locate(const tn_gpu *gpu, const char *address, int64_t *offset) {
    size_t number = buffer_number(address);
    *offset = (int64_t)((uintptr_t)address - (number << OFFSET_BITS));
    return number ? opencl_of(gpu)->buffers[number].memory : NULL;
}

/* Drivers promise memory that they do not have, so the total is checked here. */
static tn_status allocate(tn_gpu *gpu, tn_device space, size_t bytes, char **address) {
    (void)space;
    tn_opencl *cl = opencl_of(gpu);
    size_t number = cl->first_free ? cl->first_free : cl->buffer_count + 1;
    if (bytes > gpu->state->memory_bytes - cl->bytes || number == MOST_BUFFERS)
        return TN_OK;
    TN_TRY(tn_reserve(&cl->buffers, &cl->buffer_capacity, number + 1, sizeof *cl->buffers));
    int code;
    cl_mem memory = api.clCreateBuffer(cl->context, CL_MEM_READ_WRITE, bytes, NULL, &code);
    if (is_out_of_memory(code) || code == CL_INVALID_BUFFER_SIZE || code == CL_OUT_OF_RESOURCES)
        return TN_OK;
    TN_TRY(check(gpu, "allocate", code));
    if (cl->first_free)
        cl->first_free = cl->buffers[number].bytes;
    else
        cl->buffer_count++;
    cl->buffers[number] = (tn_opencl_buffer){memory, bytes};
    cl->bytes += bytes;
    *address = (char *)(number << OFFSET_BITS);
    return TN_OK;
}

static void free_buffer(tn_gpu *gpu, tn_device space, char *address) {
    (void)space;
    tn_opencl *cl = opencl_of(gpu);
    tn_opencl_buffer *buffer = &cl->buffers[buffer_number(address)];
    api.clReleaseMemObject(buffer->memory);
    cl->bytes -= buffer->bytes;
    *buffer = (tn_opencl_buffer){NULL, cl->first_free};
    cl->first_free = buffer_number(address);
}

static void free_staged(cl_event event, int status, void *staged) {
    (void)event, (void)status;
    free(staged);
}

/* A small upload is made from a copy, so that it need not wait for the queue. */
static int upload(cl_command_queue queue, cl_mem to, size_t offset, const char *from,
                  size_t bytes) {
    void *staged = bytes <= MOST_STAGED_BYTES ? malloc(bytes) : NULL;
    if (!staged)
        return api.clEnqueueWriteBuffer(queue, to, true, offset, bytes, from, 0, NULL, NULL);
    memcpy(staged, from, bytes);
    cl_event done = NULL;
    int code = api.clEnqueueWriteBuffer(queue, to, false, offset, bytes, staged, 0, NULL, &done);
    if (code || api.clSetEventCallback(done, CL_COMPLETE, free_staged, staged)) {
        api.clFinish(queue);
        free(staged);
    }
    if (done)
        api.clReleaseEvent(done);
    return code;
}

static tn_status copy(tn_gpu *gpu, tn_gpu_direction direction, char *to, const char *from,
                      size_t bytes) {
    cl_command_queue queue = opencl_of(gpu)->queue;
    size_t to_offset = 0, from_offset = 0;
    cl_mem target = direction == TN_FROM_GPU ? NULL : buffer_at(gpu, to, &to_offset);
    cl_mem source = direction == TN_TO_GPU ? NULL : buffer_at(gpu, from, &from_offset);
    int code;
    if (direction == TN_TO_GPU)
        code = upload(queue, target, to_offset, from, bytes);
    else if (direction == TN_FROM_GPU)
        code = api.clEnqueueReadBuffer(queue, source, true, from_offset, bytes, to, 0, NULL, NULL);
    else
        code = api.clEnqueueCopyBuffer(queue, source, target, from_offset, to_offset, bytes, 0,
                                       NULL, NULL);
    return check(gpu, "copy", code);
}

static int finish(tn_gpu *gpu) {
    return api.clFinish(opencl_of(gpu)->queue);
}

/* A fact that is an unsigned integer of up to 64 bits, or 0. */
static uint64_t number_of(cl_device_id id, uint32_t fact) {
    union {
        uint32_t narrow;
        uint64_t wide;
    } value = {.wide = 0};
    size_t size = 0;
    api.clGetDeviceInfo(id, fact, sizeof value, &value, &size);
    return size == sizeof value.narrow ? value.narrow : value.wide;
}

static void describe(tn_gpu *gpu, tn_opencl *cl) {
    tn_gpu_state *state = gpu->state;
    gpu->units = (int)number_of(cl->id, CL_DEVICE_MAX_COMPUTE_UNITS);
    gpu->max_threads = (int)number_of(cl->id, CL_DEVICE_MAX_WORK_GROUP_SIZE);
    gpu->shared_bytes = gpu->most_shared = (int)number_of(cl->id, CL_DEVICE_LOCAL_MEM_SIZE);
    gpu->has_f64 = number_of(cl->id, CL_DEVICE_DOUBLE_FP_CONFIG) != 0;
    gpu->is_cpu = number_of(cl->id, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_CPU;
    state->memory_bytes = number_of(cl->id, CL_DEVICE_GLOBAL_MEM_SIZE);
    bool rounds =
        number_of(cl->id, CL_DEVICE_SINGLE_FP_CONFIG) & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT;
    cl->options = rounds ? OPTIONS " -cl-fp32-correctly-rounded-divide-sqrt" : OPTIONS;
    char version[128] = "", driver[64] = "";
    api.clGetDeviceInfo(cl->id, CL_DEVICE_NAME, sizeof state->description, state->description,
                        NULL);
    api.clGetDeviceInfo(cl->id, CL_DEVICE_VERSION, sizeof version, version, NULL);
    api.clGetDeviceInfo(cl->id, CL_DRIVER_VERSION, sizeof driver, driver, NULL);
    snprintf(state->compiler, sizeof state->compiler, "%s %s %s %s", state->description, version,
             driver, cl->options);
}

static tn_status connect_to(tn_gpu *gpu, tn_opencl *cl) {
    int code;
    cl->context = api.clCreateContext(NULL, 1, &cl->id, NULL, NULL, &code);
    TN_TRY(check(gpu, "open", code));
    cl->queue = api.clCreateCommandQueue(cl->context, cl->id, CL_QUEUE_PROFILING_ENABLE, &code);
    TN_TRY(check(gpu, "open", code));
    TN_TRY(allocate(gpu, gpu->device, sizeof(tn_gpu_fault), &gpu->fault));
    TN_TRY(check(gpu, "open", gpu->fault ? 0 : CL_MEM_OBJECT_ALLOCATION_FAILURE));
    return copy(gpu, TN_TO_GPU, gpu->fault, (const char *)&(tn_gpu_fault){0}, sizeof(tn_gpu_fault));
}

static tn_status open_device(tn_gpu *gpu, int index) {
    tn_opencl *cl = gpu->state->handle = tn_calloc(1, sizeof *cl);
    if (!cl)
        return TN_ERROR_OUT_OF_MEMORY;
    cl->id = devices[index];
    describe(gpu, cl);
    tn_status status = connect_to(gpu, cl);
    if (!status)
        return TN_OK;
    if (gpu->fault)
        free_buffer(gpu, gpu->device, gpu->fault);
    if (cl->queue)
        api.clReleaseCommandQueue(cl->queue);
    if (cl->context)
        api.clReleaseContext(cl->context);
    tn_free(cl->buffers);
    tn_free(cl);
    return status;
}

static void *load(tn_gpu *gpu, const char *name, tn_gpu_binary binary) {
    tn_opencl *cl = opencl_of(gpu);
    const unsigned char *data = (const unsigned char *)binary.data;
    cl_program program =
        api.clCreateProgramWithBinary(cl->context, 1, &cl->id, &binary.size, &data, NULL, NULL);
    if (!program)
        return NULL;
    bool built = api.clBuildProgram(program, 1, &cl->id, cl->options, NULL, NULL) == 0;
    cl_kernel kernel = built ? api.clCreateKernel(program, name, NULL) : NULL;
    api.clReleaseProgram(program);
    return kernel;
}

static tn_status fail_with_log(tn_gpu *gpu, cl_program program, const char *name, int code) {
    cl_device_id id = opencl_of(gpu)->id;
    size_t size = 0;
    api.clGetProgramBuildInfo(program, id, CL_PROGRAM_BUILD_LOG, 0, NULL, &size);
    char *log = tn_calloc(size + 1, 1);
    if (!log)
        return TN_ERROR_OUT_OF_MEMORY;
    api.clGetProgramBuildInfo(program, id, CL_PROGRAM_BUILD_LOG, size, log, NULL);
    tn_status status = size > 1 ? tn_gpu_fail_build(gpu, name, log) : check(gpu, "build", code);
    tn_free(log);
    return status;
}

static tn_gpu_binary binary_of(cl_program program) {
    tn_gpu_binary binary = {0};
    if (api.clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof binary.size, &binary.size,
                             NULL) ||
        !binary.size || !(binary.data = malloc(binary.size)) ||
        !api.clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof binary.data, &binary.data, NULL))
        return binary;
    free(binary.data);
    return (tn_gpu_binary){0};
}

static tn_status build(tn_gpu *gpu, const char *name, const char *source, tn_gpu_binary *binary,
                       void **kernel) {
    tn_opencl *cl = opencl_of(gpu);
    int code;
    cl_program program = api.clCreateProgramWithSource(cl->context, 1, &source, NULL, &code);
    TN_TRY(check(gpu, "build", code));
    tn_status status = TN_OK;
    tn_save_signal_handlers();
    if ((code = api.clBuildProgram(program, 1, &cl->id, cl->options, NULL, NULL)))
        status = fail_with_log(gpu, program, name, code);
    else if (!(*kernel = api.clCreateKernel(program, name, NULL)))
        status = tn_gpu_fail_build(gpu, name, "the source has no kernel of that name");
    else if (tn_keeps_kernel_files()) /* PoCL compiles the kernel once more for this */
        *binary = binary_of(program);
    tn_restore_signal_handlers();
    api.clReleaseProgram(program);
    return status;
}

static void unload(tn_gpu *gpu, void *kernel) {
    (void)gpu;
    api.clReleaseKernel(kernel);
}

static int set_arguments(tn_gpu *gpu, cl_kernel kernel, const tn_gpu_call *call) {
    uint32_t place = 0;
    int code = 0;
    for (int i = 0; !code && i < call->buffer_count; i++) {
        int64_t offset;
        cl_mem memory = tn_opencl_locate(gpu, call->buffers[i], &offset);
        code = api.clSetKernelArg(kernel, place++, sizeof memory, &memory);
        code = code ? code : api.clSetKernelArg(kernel, place++, sizeof offset, &offset);
    }
    if (!code && call->values_size)
        code = api.clSetKernelArg(kernel, place, call->values_size, call->values);
    return code;
}

/* Returns false unless the kernel has those parameters. A driver would follow a number that it is
 * given for a pointer. */
static bool set_raw_arguments(tn_gpu *gpu, cl_kernel kernel, const tn_gpu_call *call) {
    const uint64_t *values = call->values;
    uint32_t pointers = call->buffer_count, count = 0;
    api.clGetKernelInfo(kernel, CL_KERNEL_NUM_ARGS, sizeof count, &count, NULL);
    bool fits = count == pointers + call->values_size / sizeof *values;
    for (uint32_t i = 0; fits && i < count; i++) {
        uint32_t space;
        size_t offset;
        cl_mem memory = i < pointers ? buffer_at(gpu, call->buffers[i], &offset) : NULL;
        if (!api.clGetKernelArgInfo(kernel, i, CL_KERNEL_ARG_ADDRESS_QUALIFIER, sizeof space,
                                    &space, NULL) &&
            (space == CL_KERNEL_ARG_ADDRESS_PRIVATE) == (i < pointers))
            return false;
        fits = i < pointers ? !api.clSetKernelArg(kernel, i, sizeof memory, &memory)
                            : !api.clSetKernelArg(kernel, i, call->raw_sizes[i - pointers],
                                                  &values[i - pointers]);
    }
    return fits;
}

static tn_status launch(tn_gpu *gpu, void *kernel, const tn_gpu_call *call) {
    if (call->raw_sizes && !set_raw_arguments(gpu, kernel, call))
        return tn_gpu_fail_parameters(call);
    int code = call->raw_sizes ? 0 : set_arguments(gpu, kernel, call);
    size_t group[3] = {(size_t)call->threads, 1, 1}, all[3];
    for (int axis = 0; axis < 3; axis++)
        all[axis] = group[axis] * (size_t)(call->groups[axis] ? call->groups[axis] : 1);
    cl_command_queue queue = opencl_of(gpu)->queue;
    code =
        code ? code : api.clEnqueueNDRangeKernel(queue, kernel, 3, NULL, all, group, 0, NULL, NULL);
    return check(gpu, "launch", code ? code : api.clFlush(queue));
}

static void *mark(tn_gpu *gpu) {
    cl_event event = NULL;
    api.clEnqueueMarkerWithWaitList(opencl_of(gpu)->queue, 0, NULL, &event);
    return event;
}

static int64_t time_of(cl_event event) {
    uint64_t time = 0;
    api.clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_END, sizeof time, &time, NULL);
    return (int64_t)time;
}

static int64_t nanoseconds_between(void *earlier, void *later) {
    return time_of(later) - time_of(earlier);
}

static void drop_mark(void *event) {
    if (event)
        api.clReleaseEvent(event);
}

static tn_status conv(tn_gpu *gpu, const tn_launch *launch, bool *done) {
    return tn_gpu_patches_pay(gpu, launch) ? tn_gpu_patches(gpu, launch, done) : TN_OK;
}

const tn_gpu_driver tn_opencl_driver = {
    .start = start,
    .open = open_device,
    .allocate = allocate,
    .free = free_buffer,
    .copy = copy,
    .finish = finish,
    .fail = check,
    .load = load,
    .build = build,
    .unload = unload,
    .launch = launch,
    .raw_alignment = (uintptr_t)1 << OFFSET_BITS,
    .mark = mark,
    .nanoseconds_between = nanoseconds_between,
    .drop_mark = drop_mark,
    .conv = conv,
    .matmul = tn_clblast_matmul,
};
