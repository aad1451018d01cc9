/* Matrix products on CLBlast. */
#include "backend/gpu/blas.h"
#include "backend/opencl/opencl.h"

/* CLBlast builds its kernels on first use, which on a CPU takes seconds. */
#define LEAST_WORK 0x1p20
#define LEAST_WORK_ON_CPU 0x1p27

enum { TN_CLBLAST_CONSTANTS(TN_AS_ENUMERATOR) };

static struct { TN_CLBLAST_FUNCTIONS(TN_AS_POINTER) } api;

static bool found;

static void load_library(void) {
    void *library = tn_open_library("libclblast.so.1");
    found = library != NULL;
    TN_CLBLAST_FUNCTIONS(TN_FIND_IN_API)
}

typedef struct {
    cl_mem memory;
    size_t offset;
    unsigned transpose;
} operand;

static operand locate(const tn_gpu *gpu, const tn_blas_matrix *matrix, tn_dtype dtype) {
    int64_t offset;
    cl_mem memory = tn_opencl_locate(gpu, matrix->address, &offset);
    return (operand){memory, offset / tn_itemsize(dtype),
                     matrix->transposed ? CLBlastTransposeYes : CLBlastTransposeNo};
}

static tn_status multiply(tn_gpu *gpu, const tn_blas_product *p, bool *done) {
    tn_opencl *cl = gpu->state->handle;
    operand a = locate(gpu, &p->a, p->dtype), b = locate(gpu, &p->b, p->dtype);
    operand c = locate(gpu, &p->c, p->dtype);
    /* A complex view of real pairs may begin halfway through an element of its buffer. */
    if (((uintptr_t)p->a.address | (uintptr_t)p->b.address | (uintptr_t)p->c.address) %
        tn_itemsize(p->dtype))
        return TN_OK;
    int64_t c_step = p->batch > 1 ? p->c.batch_step : 1; /* it refuses 0 */
    float beta = p->addend ? 1 : 0;
#define GEMM(function, one, kept)                                                                  \
    api.function(CLBlastLayoutRowMajor, a.transpose, b.transpose, p->m, p->n, p->k, one, a.memory, \
                 a.offset, p->a.row_step, p->a.batch_step, b.memory, b.offset, p->b.row_step,      \
                 p->b.batch_step, kept, c.memory, c.offset, p->c.row_step, c_step, p->batch,       \
                 &cl->queue, NULL)
    int code =
        p->dtype == TN_F32   ? GEMM(CLBlastSgemmStridedBatched, 1, beta)
        : p->dtype == TN_F64 ? GEMM(CLBlastDgemmStridedBatched, 1, beta)
        : p->dtype == TN_C64
            ? GEMM(CLBlastCgemmStridedBatched, ((cl_float2){{1, 0}}), ((cl_float2){{beta, 0}}))
            : GEMM(CLBlastZgemmStridedBatched, ((cl_double2){{1, 0}}), ((cl_double2){{beta, 0}}));
#undef GEMM
    *done = true;
    return gpu->state->driver->fail(gpu, p->op, code);
}

tn_status tn_clblast_matmul(tn_gpu *gpu, const tn_launch *launch, bool *done) {
    static const tn_blas blas = {multiply, false};
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    tn_dtype dtype = launch->outputs.values[0]->dtype;
    if (tn_compute_dtype(dtype) != dtype || /* its 16-bit products also sum in 16 bits */
        tn_matmul_work(launch) < (gpu->is_cpu ? LEAST_WORK_ON_CPU : LEAST_WORK))
        return TN_OK;
    pthread_once(&once, load_library);
    return found ? tn_blas_matmul(gpu, &blas, launch, done) : TN_OK;
}
