/* Compiling CUDA C to machine code. scripts/compile_kernels.py uses the same options. */
#include "backend/cuda/cuda.h"
#include "core/memory.h"

#include <stdlib.h>

static struct { TN_NVRTC_FUNCTIONS(TN_AS_POINTER) } api;

static int major, minor;

/* A product and a sum are rounded apart, as on the CPU, unless the source asks for fma. */
#define OPTIONS "--fmad=false", "--ftz=false", "--prec-div=true", "--prec-sqrt=true"

bool tn_nvrtc_start(tn_text *missing) {
    void *library = tn_cuda_open_library("libnvrtc");
    bool found = library != NULL;
    TN_NVRTC_FUNCTIONS(TN_FIND_IN_API)
    if (!found) {
        *missing = (tn_text){"the library libnvrtc.so.13 or .12 is missing, or is newer than the "
                             "driver; install CUDA's toolkit, or pip's nvidia-cuda-nvrtc"};
        return false;
    }
    /* NVRTC opens this by its name alone, which does not find it among pip's packages. */
    char builtins[64];
    api.nvrtcVersion(&major, &minor);
    snprintf(builtins, sizeof builtins, "libnvrtc-builtins.so.%d.%d", major, minor);
    tn_open_library(builtins);
    return true;
}

/* sm_90a has Hopper's own matrix instructions. */
static tn_text target_option(int capability) {
    tn_text option;
    snprintf(option.text, sizeof option.text, "-arch=sm_%d%s", capability,
             capability == 90 ? "a" : "");
    return option;
}

void tn_nvrtc_describe(int capability, char *text, size_t size) {
    snprintf(text, size, "NVRTC %d.%d %s %s %s %s %s", major, minor, target_option(capability).text,
             OPTIONS);
}

static tn_status fail_with_log(tn_gpu *gpu, nvrtcProgram program, const char *name) {
    size_t size = 0;
    api.nvrtcGetProgramLogSize(program, &size);
    char *log = tn_calloc(size + 1, 1);
    if (!log)
        return TN_ERROR_OUT_OF_MEMORY;
    api.nvrtcGetProgramLog(program, log);
    tn_status status = tn_gpu_fail_build(gpu, name, log);
    tn_free(log);
    return status;
}

tn_status tn_nvrtc_compile(tn_gpu *gpu, const char *name, const char *source,
                           tn_gpu_binary *binary) {
    nvrtcProgram program;
    if (api.nvrtcCreateProgram(&program, source, "kernel.cu", 0, NULL, NULL))
        return tn_fail_no_memory();
    tn_text target = target_option(gpu->capability);
    const char *options[] = {target.text, OPTIONS};
    tn_status status = TN_OK;
    if (api.nvrtcCompileProgram(program, sizeof options / sizeof *options, options) ||
        api.nvrtcGetCUBINSize(program, &binary->size))
        status = fail_with_log(gpu, program, name);
    else if (!(binary->data = malloc(binary->size)) || api.nvrtcGetCUBIN(program, binary->data))
        status = tn_fail_no_memory();
    api.nvrtcDestroyProgram(&program);
    return status;
}
