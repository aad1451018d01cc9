/* Has cuDNN make a plan of a graph, and runs it. */
#include "backend/cuda/cudnn.h"
#include "backend/cuda/cudnn_graph.h"
#include "backend/cuda/cudnn_graph_api.h"
#include "core/memory.h"

enum { TN_CUDNN_CONSTANTS(TN_AS_ENUMERATOR) TN_CUDNN_GRAPH_CONSTANTS(TN_AS_ENUMERATOR) };
enum { MOST_CONFIGS = 8 };

static const int dtypes[] = {[TN_F32] = CUDNN_DATA_FLOAT,
                             [TN_F16] = CUDNN_DATA_HALF,
                             [TN_BF16] = CUDNN_DATA_BFLOAT16,
                             [TN_I32] = CUDNN_DATA_INT32,
                             [TN_BOOL] = CUDNN_DATA_BOOLEAN};
static const int modes[] = {[TN_CUDNN_ADD] = CUDNN_POINTWISE_ADD,
                            [TN_CUDNN_MUL] = CUDNN_POINTWISE_MUL,
                            [TN_CUDNN_DIV] = CUDNN_POINTWISE_DIV,
                            [TN_CUDNN_SUB] = CUDNN_POINTWISE_SUB,
                            [TN_CUDNN_EXP] = CUDNN_POINTWISE_EXP,
                            [TN_CUDNN_LOG] = CUDNN_POINTWISE_LOG,
                            [TN_CUDNN_COPY] = CUDNN_POINTWISE_IDENTITY,
                            [TN_CUDNN_AT_LEAST] = CUDNN_POINTWISE_CMP_GE,
                            [TN_CUDNN_SELECT] = CUDNN_POINTWISE_BINARY_SELECT,
                            [TN_CUDNN_ROW_NUMBER] = CUDNN_POINTWISE_GEN_INDEX,
                            [TN_CUDNN_COLUMN_NUMBER] = CUDNN_POINTWISE_GEN_INDEX};

static struct { TN_CUDNN_GRAPH_FUNCTIONS(TN_AS_POINTER) } api;

static size_t version;

static void load_functions(void) {
    void *library = tn_cudnn_library();
    bool found = library != NULL;
    TN_CUDNN_GRAPH_FUNCTIONS(TN_FIND_IN_API)
    version = found ? api.cudnnGetVersion() : 0;
}

size_t tn_cudnn_version(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_functions);
    return version;
}

/* Descriptors that live and die together. After a failure, making more does nothing. */
typedef struct {
    unsigned status;
    int count;
    void *all[3 * TN_CUDNN_MAX_VALUES + 2 * MOST_CONFIGS + 2];
} descriptors;

struct tn_cudnn_plan {
    descriptors made;
    void *plan; /* NULL if cuDNN has no kernel */
    int64_t work_bytes;
    int slot_count;
    int64_t ids[TN_CUDNN_MAX_SLOTS]; /* each is its slot plus 1 */
};

/* One that has no values is left unset. */
typedef struct {
    unsigned name, type;
    const void *values;
    int64_t count;
} attribute;

static void *create(descriptors *d, unsigned kind) {
    void *made = NULL;
    if (!d->status && !(d->status = api.cudnnBackendCreateDescriptor(kind, &made)))
        d->all[d->count++] = made;
    return made;
}

static void *describe(descriptors *d, unsigned kind, const attribute *attributes, size_t count) {
    void *made = create(d, kind);
    for (const attribute *a = attributes; !d->status && a < attributes + count; a++)
        d->status = a->count
                        ? api.cudnnBackendSetAttribute(made, a->name, a->type, a->count, a->values)
                        : 0;
    d->status = d->status ? d->status : api.cudnnBackendFinalize(made);
    return made;
}

#define DESCRIBE(d, kind, ...)                          \
    describe(d, kind, (const attribute[]){__VA_ARGS__}, \
             sizeof((const attribute[]){__VA_ARGS__}) / sizeof(attribute))
#define PART(name, descriptor) \
    { name, CUDNN_TYPE_BACKEND_DESCRIPTOR, &(descriptor), (descriptor) != NULL }

static void destroy(descriptors *d) {
    while (d->count)
        api.cudnnBackendDestroyDescriptor(d->all[--d->count]);
}

static void *describe_tensor(descriptors *d, const tn_cudnn_value *x, int64_t id) {
    int64_t alignment = 16;
    bool is_virtual = x->slot < 0;
    return DESCRIBE(
        d, CUDNN_BACKEND_TENSOR_DESCRIPTOR,
        {CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, &dtypes[x->dtype], 1},
        {CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, x->layout.shape, TN_CUDNN_RANK},
        {CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, x->layout.strides, TN_CUDNN_RANK},
        {CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, &id, 1},
        {CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, &alignment, 1},
        {CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, &is_virtual, 1},
        {CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN, &x->on_host, 1});
}

static void *describe_pointwise(descriptors *d, tn_cudnn_op op, void *const *args, void *result) {
    int mode = modes[op];
    int64_t axis = op == TN_CUDNN_ROW_NUMBER ? 2 : 3;
    void *kind = DESCRIBE(
        d, CUDNN_BACKEND_POINTWISE_DESCRIPTOR,
        {CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, &mode, 1},
        {CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE,
         &dtypes[op == TN_CUDNN_AT_LEAST ? TN_BOOL : TN_F32], 1},
        {CUDNN_ATTR_POINTWISE_AXIS, CUDNN_TYPE_INT64, &axis, mode == CUDNN_POINTWISE_GEN_INDEX});
    return DESCRIBE(d, CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR,
                    PART(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, kind),
                    PART(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, args[0]),
                    PART(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, args[1]),
                    PART(CUDNN_ATTR_OPERATION_POINTWISE_TDESC, args[2]),
                    PART(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, result));
}

static void *describe_op(descriptors *d, tn_cudnn_op op, void *const *args, void *result) {
    if (op == TN_CUDNN_TRANSPOSE)
        return DESCRIBE(d, CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR,
                        PART(CUDNN_ATTR_OPERATION_RESHAPE_XDESC, args[0]),
                        PART(CUDNN_ATTR_OPERATION_RESHAPE_YDESC, result));
    if (op == TN_CUDNN_MATMUL) {
        void *kind =
            DESCRIBE(d, CUDNN_BACKEND_MATMUL_DESCRIPTOR,
                     {CUDNN_ATTR_MATMUL_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, &dtypes[TN_F32], 1});
        return DESCRIBE(d, CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR,
                        PART(CUDNN_ATTR_OPERATION_MATMUL_ADESC, args[0]),
                        PART(CUDNN_ATTR_OPERATION_MATMUL_BDESC, args[1]),
                        PART(CUDNN_ATTR_OPERATION_MATMUL_CDESC, result),
                        PART(CUDNN_ATTR_OPERATION_MATMUL_DESC, kind));
    }
    if (op != TN_CUDNN_ROW_SUM && op != TN_CUDNN_ROW_MAX)
        return describe_pointwise(d, op, args, result);
    int combine = op == TN_CUDNN_ROW_SUM ? CUDNN_REDUCE_TENSOR_ADD : CUDNN_REDUCE_TENSOR_MAX;
    void *kind =
        DESCRIBE(d, CUDNN_BACKEND_REDUCTION_DESCRIPTOR,
                 {CUDNN_ATTR_REDUCTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, &dtypes[TN_F32], 1},
                 {CUDNN_ATTR_REDUCTION_OPERATOR, CUDNN_TYPE_REDUCTION_OPERATOR_TYPE, &combine, 1});
    return DESCRIBE(d, CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR,
                    PART(CUDNN_ATTR_OPERATION_REDUCTION_DESC, kind),
                    PART(CUDNN_ATTR_OPERATION_REDUCTION_XDESC, args[0]),
                    PART(CUDNN_ATTR_OPERATION_REDUCTION_YDESC, result));
}

static void *describe_graph(tn_cudnn_plan *plan, cudnnHandle_t handle,
                            const tn_cudnn_graph *graph) {
    void *tensors[TN_CUDNN_MAX_VALUES], *ops[TN_CUDNN_MAX_VALUES];
    int op_count = 0;
    for (int i = 0; i < graph->count; i++) {
        const tn_cudnn_value *x = &graph->values[i];
        int64_t id = 1 + (x->slot < 0 ? TN_CUDNN_MAX_SLOTS + i : x->slot);
        if (x->slot >= 0)
            plan->ids[plan->slot_count++] = id;
        tensors[i] = describe_tensor(&plan->made, x, id);
        void *args[3];
        for (int k = 0; k < 3; k++)
            args[k] = x->args[k] ? tensors[x->args[k] - graph->values] : NULL;
        if (x->op != TN_CUDNN_INPUT)
            ops[op_count++] = describe_op(&plan->made, x->op, args, tensors[i]);
    }
    return DESCRIBE(&plan->made, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR,
                    {CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR, ops, op_count},
                    {CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, &handle, 1});
}

/* Takes the first of cuDNN's suggestions that builds. */
static void build(tn_cudnn_plan *plan, cudnnHandle_t handle, const tn_cudnn_graph *graph) {
    descriptors *d = &plan->made;
    void *whole = describe_graph(plan, handle, graph), *configs[MOST_CONFIGS];
    int search = CUDNN_HEUR_MODE_A;
    void *heuristics = DESCRIBE(d, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR,
                                PART(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, whole),
                                {CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, &search, 1});
    for (int i = 0; i < MOST_CONFIGS; i++)
        configs[i] = create(d, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
    int64_t count = 0, one;
    if (d->status ||
        api.cudnnBackendGetAttribute(heuristics, CUDNN_ATTR_ENGINEHEUR_RESULTS,
                                     CUDNN_TYPE_BACKEND_DESCRIPTOR, MOST_CONFIGS, &count, configs))
        return;
    for (int i = 0; !plan->plan && i < count && i < MOST_CONFIGS; i++) {
        d->status = 0;
        void *tried = DESCRIBE(d, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR,
                               {CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, &handle, 1},
                               PART(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configs[i]));
        if (!d->status &&
            !api.cudnnBackendGetAttribute(tried, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE,
                                          CUDNN_TYPE_INT64, 1, &one, &plan->work_bytes))
            plan->plan = tried;
    }
}

tn_cudnn_plan *tn_cudnn_make_plan(tn_gpu *gpu, const tn_cudnn_graph *graph) {
    cudnnHandle_t handle = tn_cudnn_handle(gpu);
    tn_cudnn_plan *plan = handle ? tn_calloc(1, sizeof *plan) : NULL;
    if (plan)
        build(plan, handle, graph);
    return plan;
}

void tn_cudnn_free_plan(tn_gpu *gpu, void *plan) {
    gpu->state->driver->finish(gpu);
    destroy(&((tn_cudnn_plan *)plan)->made);
    tn_free(plan);
}

bool tn_cudnn_can_run(const tn_cudnn_plan *plan) {
    return plan->plan != NULL;
}

static unsigned execute(const tn_cudnn_plan *plan, cudnnHandle_t handle, void *const *addresses,
                        void *work) {
    void *listed[TN_CUDNN_MAX_SLOTS];
    for (int i = 0; i < plan->slot_count; i++)
        listed[i] = addresses[plan->ids[i] - 1];
    descriptors d;
    d.status = 0;
    d.count = 0;
    void *arguments = DESCRIBE(
        &d, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR,
        {CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, &work, 1},
        {CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, listed, plan->slot_count},
        {CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, plan->ids, plan->slot_count});
    unsigned status = d.status ? d.status : api.cudnnBackendExecute(handle, plan->plan, arguments);
    destroy(&d);
    return status;
}

tn_status tn_cudnn_run_plan(tn_gpu *gpu, const char *op, const tn_cudnn_plan *plan,
                            void *const *addresses) {
    if (tn_gpu_is_rehearsing(gpu))
        return TN_OK;
    cudnnHandle_t handle = tn_cudnn_handle(gpu);
    char *work = handle ? tn_gpu_alloc(gpu, (size_t)plan->work_bytes + 1) : NULL;
    if (!work)
        return tn_raised();
    unsigned code = execute(plan, handle, addresses, work);
    tn_gpu_free(gpu, work);
    return tn_cudnn_check(op, code);
}
