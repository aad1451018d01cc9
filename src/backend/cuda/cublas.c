/* Matrix products on cuBLASLt. It is column-major, so it is asked for c' = b' a'. */
#include "backend/cuda/aligned.h"
#include "backend/cuda/cuda.h"
#include "backend/cuda/library_api.h"
#include "core/memory.h"

#include <tenon/gpu.h>

#define LEAST_WORK 0x1p16 /* below this a call costs more than our own kernel takes */
#define MOST_PLANS 1024
#define MOST_WORK_SPACE ((uint64_t)32 << 20)
#define BEST_ALIGNMENT 16

enum { TN_CUBLAS_CONSTANTS(TN_AS_ENUMERATOR) };

static struct { TN_CUBLAS_FUNCTIONS(TN_AS_POINTER) } api;

static bool found;

typedef struct tn_cublas {
    cublasLtHandle_t handle;
    tn_lru plans;
} tn_cublas;

/* A matrix as cuBLASLt sees it in memory. */
typedef struct {
    int64_t rows, columns, column_step, batch_step;
    uint32_t alignment, transpose;
} matrix_key;

enum { FIRST, SECOND, RESULT, MATRICES };

/* It has no padding. */
typedef struct {
    matrix_key matrices[MATRICES];
    int32_t batch;
    uint16_t dtype, result_dtype;
    uint32_t compute, epilogue;
} plan_key;

typedef struct {
    tn_lru_entry entry;
    cublasLtMatmulDesc_t operation;
    cublasLtMatrixLayout_t layouts[MATRICES];
    tn_cublas_choice choice;
    bool usable;
} plan;

static void load_library(void) {
    void *library = tn_cuda_open_library("libcublasLt");
    found = library != NULL;
    TN_CUBLAS_FUNCTIONS(TN_FIND_IN_API)
}

static tn_status check(const char *op, unsigned code) {
    if (code == 0)
        return TN_OK;
    return tn_fail(code == CUBLAS_STATUS_ALLOC_FAILED ? TN_ERROR_OUT_OF_MEMORY
                                                      : TN_ERROR_BACKEND_FAILURE,
                   op, "cuBLASLt failed: %s", api.cublasLtGetStatusString(code));
}

static unsigned data_type(tn_dtype dtype) {
    static const uint8_t types[TN_DTYPE_COUNT] = {
        [TN_F16] = CUDA_R_16F, [TN_BF16] = CUDA_R_16BF, [TN_F32] = CUDA_R_32F,
        [TN_F64] = CUDA_R_64F, [TN_C64] = CUDA_C_32F,   [TN_C128] = CUDA_C_64F};
    return types[dtype];
}

/* `others` are addresses that must be as well aligned. */
static matrix_key key_of(const tn_blas_matrix *matrix, int64_t rows, int64_t columns,
                         tn_dtype dtype, uintptr_t others) {
    uintptr_t bits = (uintptr_t)matrix->address | others | BEST_ALIGNMENT |
                     (uintptr_t)(matrix->batch_step * tn_itemsize(dtype));
    return (matrix_key){matrix->transposed ? rows : columns,
                        matrix->transposed ? columns : rows,
                        matrix->row_step,
                        matrix->batch_step,
                        (uint32_t)(bits & -bits),
                        matrix->transposed ? CUBLAS_OP_T : CUBLAS_OP_N};
}

static plan_key key_for(const tn_blas_product *p) {
    tn_dtype real = tn_real_dtype(p->dtype);
    return (plan_key){{[FIRST] = key_of(&p->b, p->k, p->n, p->dtype, 0),
                       [SECOND] = key_of(&p->a, p->m, p->k, p->dtype, 0),
                       [RESULT] = key_of(&p->c, p->m, p->n, p->result_dtype,
                                         (uintptr_t)p->addend | (uintptr_t)p->row)},
                      (int32_t)p->batch,
                      (uint16_t)p->dtype,
                      (uint16_t)p->result_dtype,
                      real == TN_F64                          ? CUBLAS_COMPUTE_64F
                      : real == TN_F32 && tn_get_allow_tf32() ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                              : CUBLAS_COMPUTE_32F,
                      p->row ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT};
}

#define SET(kind, object, attribute, value) \
    api.cublasLt##kind##SetAttribute(object, attribute, &(value), sizeof(value))

static unsigned describe(plan *made, const plan_key *key) {
    unsigned code = api.cublasLtMatmulDescCreate(&made->operation, key->compute,
                                                 data_type(tn_compute_dtype(key->dtype)));
    if (code)
        return code;
    SET(MatmulDesc, made->operation, CUBLASLT_MATMUL_DESC_TRANSA, key->matrices[FIRST].transpose);
    SET(MatmulDesc, made->operation, CUBLASLT_MATMUL_DESC_TRANSB, key->matrices[SECOND].transpose);
    SET(MatmulDesc, made->operation, CUBLASLT_MATMUL_DESC_EPILOGUE, key->epilogue);
    for (int i = 0; i < MATRICES; i++) {
        const matrix_key *matrix = &key->matrices[i];
        if ((code = api.cublasLtMatrixLayoutCreate(
                 &made->layouts[i], data_type(i == RESULT ? key->result_dtype : key->dtype),
                 matrix->rows, matrix->columns, matrix->column_step)))
            return code;
        SET(MatrixLayout, made->layouts[i], CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, key->batch);
        SET(MatrixLayout, made->layouts[i], CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
            matrix->batch_step);
    }
    return 0;
}

/* The heuristic's first choice, and not the fastest in a trial, so that every run sums in the same
 * order. Partial sums are never rounded to the result's dtype. */
static unsigned choose(cublasLtHandle_t handle, plan *made, const plan_key *key) {
    cublasLtMatmulPreference_t wish;
    unsigned code = api.cublasLtMatmulPreferenceCreate(&wish);
    if (code)
        return code;
    const uint64_t work_space = MOST_WORK_SPACE;
    const uint32_t schemes = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
    const matrix_key *m = key->matrices;
    SET(MatmulPreference, wish, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, work_space);
    SET(MatmulPreference, wish, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, schemes);
    SET(MatmulPreference, wish, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, m[FIRST].alignment);
    SET(MatmulPreference, wish, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, m[SECOND].alignment);
    SET(MatmulPreference, wish, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, m[RESULT].alignment);
    SET(MatmulPreference, wish, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, m[RESULT].alignment);
    int count = 0;
    code = api.cublasLtMatmulAlgoGetHeuristic(
        handle, made->operation, made->layouts[FIRST], made->layouts[SECOND], made->layouts[RESULT],
        made->layouts[RESULT], wish, 1, &made->choice, &count);
    api.cublasLtMatmulPreferenceDestroy(wish);
    made->usable = !code && count > 0;
    return code == CUBLAS_STATUS_NOT_SUPPORTED ? 0 : code;
}

static void shrink_plans(tn_cublas *cublas, size_t count) {
    for (plan *oldest; (oldest = tn_lru_take_oldest(&cublas->plans, count)); tn_free(oldest)) {
        if (oldest->operation)
            api.cublasLtMatmulDescDestroy(oldest->operation);
        for (int i = 0; i < MATRICES && oldest->layouts[i]; i++)
            api.cublasLtMatrixLayoutDestroy(oldest->layouts[i]);
    }
}

void tn_cublas_empty(tn_gpu *gpu) {
    if (tn_cuda_of(gpu)->cublas)
        shrink_plans(tn_cuda_of(gpu)->cublas, 0);
}

static plan *find_plan(tn_cublas *cublas, const tn_blas_product *p) {
    plan_key key = key_for(p);
    plan *made = tn_lru_find(&cublas->plans, 0, &key, sizeof key);
    if (made)
        return made;
    shrink_plans(cublas, MOST_PLANS - 1);
    if (!(made = tn_lru_add(&cublas->plans, 0, &key, sizeof key, sizeof *made)))
        return NULL;
    unsigned code = describe(made, &key);
    if (!code && p->row)
        SET(MatmulDesc, made->operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, p->row);
    if (check(p->op, code ? code : choose(cublas->handle, made, &key)) == TN_OK)
        return made;
    shrink_plans(cublas, 0);
    return NULL;
}

static tn_status multiply(tn_gpu *gpu, const tn_blas_product *p, bool *done) {
    static const float narrow[2][2] = {{0}, {1}};
    static const double wide[2][2] = {{0}, {1}};
    tn_cuda *cuda = tn_cuda_of(gpu);
    const plan *made = find_plan(cuda->cublas, p);
    if (!made || !made->usable)
        return made ? TN_OK : tn_raised();
    size_t bytes = made->choice.work_space;
    char *work_space = bytes ? tn_gpu_alloc(gpu, bytes) : NULL;
    if (bytes && !work_space)
        return tn_raised();
    if (p->row)
        SET(MatmulDesc, made->operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, p->row);
    bool is_wide = tn_real_dtype(p->dtype) == TN_F64, adds = p->addend != NULL;
    unsigned code = api.cublasLtMatmul(
        cuda->cublas->handle, made->operation, is_wide ? (const void *)wide[1] : narrow[1],
        p->b.address, made->layouts[FIRST], p->a.address, made->layouts[SECOND],
        is_wide ? (const void *)wide[adds] : narrow[adds], adds ? p->addend : p->c.address,
        made->layouts[RESULT], p->c.address, made->layouts[RESULT], &made->choice.algorithm,
        work_space, bytes, cuda->stream);
    tn_gpu_free(gpu, work_space);
    *done = code != CUBLAS_STATUS_NOT_SUPPORTED;
    return *done ? check(p->op, code) : TN_OK;
}

tn_status tn_cublas_matmul(tn_gpu *gpu, const tn_launch *launch, bool *done) {
    static const tn_blas blas = {multiply, true};
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (tn_matmul_work(launch) < LEAST_WORK || tn_matmul_is_tiny(launch))
        return TN_OK;
    pthread_once(&once, load_library);
    if (!found)
        return TN_OK;
    tn_cuda *cuda = tn_cuda_of(gpu);
    if (!cuda->cublas && !(cuda->cublas = tn_calloc(1, sizeof *cuda->cublas)))
        return TN_ERROR_OUT_OF_MEMORY;
    if (!cuda->cublas->handle)
        TN_TRY(check(launch->op, api.cublasLtCreate(&cuda->cublas->handle)));
    return tn_aligned_matmul(gpu, &blas, launch, done);
}
