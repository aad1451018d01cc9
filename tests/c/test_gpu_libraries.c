/* Products and convolutions in the makers' libraries, against the CPU's. */
#include "gpus.h"

#include "backend/cpu/cpu.h"
#include "backend/gpu/blas.h"
#include "backend/gpu/primitives.h"
#include "core/storage.h"
#include "kernel/conv.h"
#include "kernel/matmul.h"

static double tolerance_of(tn_dtype dtype) {
    return dtype == TN_BF16                 ? 0.06
           : dtype == TN_F16                ? 0.008
           : tn_real_dtype(dtype) == TN_F32 ? 2e-4
                                            : 1e-12;
}

/* The same layout over a copy of the whole storage. */
static tn_tensor *mirror(tn_tensor *t, tn_device device) {
    tn_tensor *whole =
        tn_empty_on(device, TN_SHAPE((int64_t)t->storage->bytes), TN_U8, TN_ROW_MAJOR);
    assert_ok(tn_gpu_transfer(device, tn_address(whole), t->storage->device, t->storage->data,
                              t->storage->bytes));
    tn_tensor *copy = tn_result(tn_tensor_meta(t));
    copy->storage = tn_storage_retain(whole->storage);
    return copy;
}

/* Runs a launch on the CPU, and in `library` on copies in `device`. */
static void compare(tn_gpu_library *library, tn_device device, tn_launch launch) {
    tn_tensor *inputs[3], *expected = launch.outputs.values[0], *actual = mirror(expected, device);
    for (int i = 0; i < launch.inputs.count; i++)
        inputs[i] = mirror(launch.inputs.values[i], device);
    assert_ok(tn_cpu_backend.primitives[launch.primitive](&launch));
    launch.inputs.values = inputs;
    launch.outputs.values = &actual;
    bool done = false;
    assert_ok(tn_gpu_enter(gpu));
    assert_ok(tn_gpu_leave(gpu, library(gpu, &launch, &done)));
    assert_true(done);
    assert_close(mirror(actual, TN_CPU), expected, tolerance_of(expected->dtype));
}

static tn_status multiply_by_hand(tn_gpu *on, const tn_blas_product *p, bool *done) {
    int64_t sizes[][2] = {{p->m, p->k}, {p->k, p->n}, {p->m, p->n}};
    const tn_blas_matrix *matrices[] = {&p->a, &p->b, &p->c};
    for (int i = 0; i < 3; i++)
        assert_true(matrices[i]->row_step >= sizes[i][!matrices[i]->transposed]);
    for (int64_t at = 0; at < p->batch * p->m * p->n; at++) {
        int64_t h = at / (p->m * p->n), i = at / p->n % p->m, j = at % p->n;
        int64_t place = h * p->c.batch_step + i * p->c.row_step + j;
        float sum = 0, x, y;
        if (p->addend)
            TN_TRY(tn_gpu_download(on, &sum, p->addend + 4 * place, 4));
        if (p->row)
            TN_TRY(tn_gpu_download(on, &sum, p->row + 4 * j, 4));
        for (int64_t k = 0; k < p->k; k++) {
            int64_t a = p->a.transposed ? k * p->a.row_step + i : i * p->a.row_step + k;
            int64_t b = p->b.transposed ? j * p->b.row_step + k : k * p->b.row_step + j;
            TN_TRY(tn_gpu_download(on, &x, p->a.address + 4 * (h * p->a.batch_step + a), 4));
            TN_TRY(tn_gpu_download(on, &y, p->b.address + 4 * (h * p->b.batch_step + b), 4));
            sum += x * y;
        }
        TN_TRY(tn_gpu_upload(on, p->c.address + 4 * place, &sum, 4));
    }
    *done = true;
    return TN_OK;
}

static tn_status matmul_by_hand(tn_gpu *on, const tn_launch *launch, bool *done) {
    return tn_blas_matmul(on, &(tn_blas){multiply_by_hand, true}, launch, done);
}

static void check_product(tn_gpu_library *library, tn_matmul_params params, tn_tensors inputs,
                          tn_tensor *output) {
    compare(
        library, gpu->device,
        (tn_launch){TN_PRIMITIVE_MATMUL, "matmul", &params, sizeof params, inputs, {&output, 1}});
}

static void check_products(tn_gpu_library *library, tn_dtype dtype, int64_t m, int64_t n,
                           int64_t k) {
    tn_scope_begin();
#define T(...) noise(dtype, TN_SHAPE(__VA_ARGS__), __COUNTER__)
#define TURNED(...) tn_matrix_transpose(T(__VA_ARGS__))
    const tn_matmul_params plain = {{false, false}};
    check_product(library, plain, TN_TENSORS(T(m, k), T(k, n)), T(m, n));
    check_product(library, plain, TN_TENSORS(TURNED(k, m), T(k, n), T(n)), T(m, n));
    check_product(library, plain, TN_TENSORS(T(m, k), TURNED(n, k), T(m, 1)), TURNED(n, m));
    check_product(library, plain, TN_TENSORS(T(m, k), T(k, n), T(m, 1)), T(m, n));
    check_product(library, plain, TN_TENSORS(T(m, k), T(k, n), T(m, n)), T(m, n));
    check_product(library, (tn_matmul_params){{true, true}}, TN_TENSORS(T(k, m), TURNED(k, n)),
                  T(m, n));
    check_product(library, plain, TN_TENSORS(T(2, m, k), T(k, n), T(n)), T(2, m, n));
    check_product(library, plain, TN_TENSORS(T(m, k), T(2, k, n), T(n)), T(2, m, n));
    check_product(library, plain, TN_TENSORS(T(2, 1, m, k), T(2, k, n)), T(2, 2, m, n));
    tn_tensor *reversed = tn_flip(T(m, k), TN_AXES(1));
    check_product(library, plain,
                  TN_TENSORS(tn_broadcast_to(reversed, TN_SHAPE(2, m, k)), tn_conj(T(2, k, n))),
                  tn_flip(T(2, m, n), TN_AXES(0)));
    check_product(
        library, plain,
        TN_TENSORS(tn_narrow(T(m, k + 3), 1, 1, k), T(k, n), tn_narrow(T(n + 1), 0, 1, n)),
        tn_narrow(T(m, n + 1), 1, 1, n));
#undef TURNED
#undef T
    assert_ok(tn_scope_end());
}

TEST_CASE(every_layout_becomes_a_blas_product) {
    check_products(matmul_by_hand, TN_F32, 2, 3, 2);
    check_products(matmul_by_hand, TN_F32, 1, 2, 1);
}

static const tn_dtype dtypes[] = {TN_F32, TN_F64, TN_BF16, TN_F16, TN_C64, TN_C128};

TEST_CASE(cublas_multiplies_every_dtype) {
    if (!tn_is_cuda(gpu->device))
        skip();
    for (int i = 0; i < 6; i++) {
        check_products(gpu->state->driver->matmul, dtypes[i], 48, 64, 80);
        check_products(gpu->state->driver->matmul, dtypes[i], 33, 51, 67);
        check_products(gpu->state->driver->matmul, dtypes[i], 1, 1024, 72);
    }
}

static void check_convolutions(tn_gpu_library *library, tn_dtype dtype, tn_conv_params params,
                               tn_ints x, tn_ints weight, tn_ints y) {
    tn_scope_begin();
    tn_ints shapes[] = {x, weight, y};
    int64_t bias[] = {weight.values[0], 1, 1, 1};
    for (params.result = 0; params.result < TN_CONV_ROLES; params.result++) {
        if (library == tn_gpu_patches && params.result == TN_CONV_X && x.values[1] % 4)
            continue;
        tn_tensor *inputs[3], *output = noise(dtype, shapes[params.result], 9);
        for (int i = 0; i < 2; i++)
            inputs[i] = noise(dtype, shapes[tn_conv_input_role(params.result, i)], i);
        inputs[2] = noise(dtype, (tn_ints){bias, x.count - 1}, 2);
        compare(library, gpu->device,
                (tn_launch){TN_PRIMITIVE_CONV,
                            "conv",
                            &params,
                            sizeof params,
                            {inputs, 2 + (params.result == TN_CONV_Y)},
                            {&output, 1}});
    }
    assert_ok(tn_scope_end());
}

TEST_CASE(cudnn_convolves_in_every_direction) {
    if (!tn_is_cuda(gpu->device))
        skip();
    const tn_window same = {3, 1, 1, 1}, sparse = {3, 2, 0, 2};
    for (int i = 0; i < 4; i++) {
        check_convolutions(gpu->state->driver->conv, dtypes[i],
                           (tn_conv_params){{same, same}, .groups = 1}, TN_SHAPE(4, 16, 12, 10),
                           TN_SHAPE(32, 16, 3, 3), TN_SHAPE(4, 32, 12, 10));
        check_convolutions(gpu->state->driver->conv, dtypes[i],
                           (tn_conv_params){{sparse}, .groups = 2}, TN_SHAPE(6, 62, 200),
                           TN_SHAPE(50, 31, 3), TN_SHAPE(6, 50, 98));
        check_convolutions(gpu->state->driver->conv, dtypes[i],
                           (tn_conv_params){{same, sparse, same}, .groups = 1},
                           TN_SHAPE(3, 8, 6, 11, 7), TN_SHAPE(16, 8, 3, 3, 3),
                           TN_SHAPE(3, 16, 6, 4, 7));
    }
}

TEST_CASE(patches_convolve_in_every_direction) {
    const tn_window same = {3, 1, 1, 1}, wide = {2, 1, 3, 2}, sparse = {5, 2, 1, 1};
    check_convolutions(tn_gpu_patches, TN_F32, (tn_conv_params){{same, wide}, .groups = 1},
                       TN_SHAPE(3, 28, 9, 7), TN_SHAPE(52, 28, 3, 2), TN_SHAPE(3, 52, 9, 11));
    if (gpu->is_cpu) /* where each build takes long */
        return;
    check_convolutions(tn_gpu_patches, TN_F32, (tn_conv_params){{sparse, same}, .groups = 1},
                       TN_SHAPE(5, 3, 20, 13), TN_SHAPE(20, 3, 5, 3), TN_SHAPE(5, 20, 9, 13));
    check_convolutions(tn_gpu_patches, TN_F32, (tn_conv_params){{sparse, sparse}, .groups = 1},
                       TN_SHAPE(5, 3, 20, 13), TN_SHAPE(64, 3, 5, 5), TN_SHAPE(5, 64, 9, 6));
    check_convolutions(tn_gpu_patches, TN_F32, (tn_conv_params){{same, same}, .groups = 1},
                       TN_SHAPE(5, 1, 11, 13), TN_SHAPE(64, 1, 3, 3), TN_SHAPE(5, 64, 11, 13));
    check_convolutions(tn_gpu_patches, TN_F32, (tn_conv_params){{same, same}, .groups = 1},
                       TN_SHAPE(4, 140, 11, 13), TN_SHAPE(80, 140, 3, 3), TN_SHAPE(4, 80, 11, 13));
}

int main(void) {
    const struct CMUnitTest tests[] = {GPU_TEST(every_layout_becomes_a_blas_product),
                                       GPU_TEST(cublas_multiplies_every_dtype),
                                       GPU_TEST(patches_convolve_in_every_direction),
                                       GPU_TEST(cudnn_convolves_in_every_direction)};
    return RUN_ON_EACH_GPU(tests);
}
