#include "backend/cuda/cudnn.h"

static struct { TN_CUDNN_FUNCTIONS(TN_AS_POINTER) } api;

static void *library;

static void load_library(void) {
    tn_cuda_open_library("libcublasLt"); /* cuDNN opens it by its name alone */
    library = tn_open_library("libcudnn.so.9");
    bool found = library != NULL;
    TN_CUDNN_FUNCTIONS(TN_FIND_IN_API)
    library = found ? library : NULL;
}

void *tn_cudnn_library(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_library);
    return library;
}

tn_status tn_cudnn_check(const char *op, unsigned code) {
    return code ? tn_fail(TN_ERROR_BACKEND_FAILURE, op, "cuDNN failed: %s",
                          api.cudnnGetErrorString(code))
                : TN_OK;
}

cudnnHandle_t tn_cudnn_handle(tn_gpu *gpu) {
    tn_cuda *cuda = tn_cuda_of(gpu);
    unsigned code = cuda->cudnn ? 0 : api.cudnnCreate(&cuda->cudnn);
    if (code)
        cuda->cudnn = NULL;
    code = code ? code : api.cudnnSetStream(cuda->cudnn, cuda->stream);
    return tn_cudnn_check(tn_device_name(gpu->device), code) ? NULL : cuda->cudnn;
}
