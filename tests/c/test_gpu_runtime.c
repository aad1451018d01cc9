/* The GPU runtime, on every GPU that is present. */
#include "support.h"

#include "backend/gpu/graph.h"
#include "backend/gpu/primitives.h"

#include <string.h>
#include <tenon/gpu.h>

static tn_gpu *gpu;

/* Adds the key's number and a value to each of 64 integers. */
static void write_add(FILE *source, const void *key) {
    fprintf(source,
            "typedef struct { int value; } values;\n"
            "#ifdef __CUDACC__\n"
            "extern \"C\" __global__ void add(int *x, values v) {\n"
            "#if __CUDA_ARCH__ >= 900\n"
            "    asm volatile(\"griddepcontrol.wait;\" ::: \"memory\");\n"
            "#endif\n"
            "    x += threadIdx.x;\n"
            "#else\n"
            "kernel void add(global char *base, long offset, values v) {\n"
            "    global int *x = (global int *)(base + offset) + get_local_id(0);\n"
            "#endif\n"
            "    *x += v.value + %d;\n"
            "}\n",
            *(const int *)key);
}

static tn_status add(char *x, int key, int value) {
    return tn_gpu_launch(gpu, &(tn_gpu_call){.name = "add",
                                             .write = write_add,
                                             .key = &key,
                                             .key_size = sizeof key,
                                             .threads = 64,
                                             .starts_early = true,
                                             .buffers = &x,
                                             .buffer_count = 1,
                                             .values = &value,
                                             .values_size = sizeof value});
}

TEST_CASE(a_kernel_runs_at_an_offset) {
    int values[128] = {[64] = 5};
    char *x = tn_gpu_alloc(gpu, sizeof values);
    assert_ok(tn_gpu_upload(gpu, x, values, sizeof values));
    values[64] = -1;
    assert_ok(add(x + 64 * sizeof(int), 0, 2));
    assert_ok(tn_gpu_download(gpu, values, x, sizeof values));
    assert_int_equal(values[63], 0);
    assert_int_equal(values[64], 7);
    assert_int_equal(values[127], 2);
    tn_gpu_free(gpu, x);
}

int main(void) {
    const struct CMUnitTest tests[] = {SCOPED_TEST(a_kernel_runs_at_an_offset)};
    tn_devices devices = tn_list_devices();
    int failed = 0;
    for (int i = 1; i < devices.count; i++)
        failed += !(gpu = tn_gpu_open(devices.values[i])) ||
                  cmocka_run_group_tests_name(gpu->description, tests, NULL, NULL);
    return failed;
}
