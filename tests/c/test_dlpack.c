/* DLPack, with a hand-made producer. tests/python has the other libraries. */
#include "io/dlpack_abi.h"
#include "support.h"

#include <string.h>

static void count_deletion(DLManagedTensorVersioned *managed) {
    ++*(int *)managed->manager_ctx;
}

static DLManagedTensorVersioned producer(void *data, int64_t *shape, int *deletions) {
    DLTensor elements = {.data = data,
                         .device = {TN_DL_CPU, 0},
                         .ndim = 1,
                         .dtype = {TN_DL_FLOAT, 32, 1},
                         .shape = shape};
    return (DLManagedTensorVersioned){{1, 3}, deletions, count_deletion, 0, elements};
}

TEST_CASE(an_import_shares_memory_until_its_last_view_is_gone) {
    float data[] = {1, 2, 3};
    int deletions = 0;
    DLManagedTensorVersioned managed = producer(data, (int64_t[]){2}, &deletions);
    managed.dl_tensor.byte_offset = sizeof(float);
    managed.flags = TN_DL_READ_ONLY;
    tn_scope_begin();
    tn_tensor *view = tn_retain(tn_flip(tn_from_dlpack(&managed, TN_COPY_NEVER), TN_ALL_AXES));
    assert_ok(tn_scope_end());
    data[2] = 7;
    assert_values(view, 0, 7, 2);
    assert_true(tn_is_read_only(view));
    assert_int_equal(deletions, 0);
    tn_release(view);
    assert_int_equal(deletions, 1);
}

TEST_CASE(misaligned_memory_is_copied) {
    _Alignas(4) char bytes[13];
    memcpy(bytes + 1, (float[]){1, 2, 3}, 12);
    int deletions = 0;
    DLManagedTensorVersioned managed = producer(bytes + 9, (int64_t[]){2}, &deletions);
    managed.dl_tensor.strides = (int64_t[]){-2};
    assert_values(tn_from_dlpack(&managed, TN_COPY_IF_NEEDED), 0, 3, 1);
    assert_fails(tn_from_dlpack(&managed, TN_COPY_NEVER), TN_ERROR_BAD_ARGUMENT, "aligned");
    assert_int_equal(deletions, 2);
}

TEST_CASE(a_refused_import_is_deleted) {
    float data[1];
    int deletions = 0;
    DLManagedTensorVersioned bad[5];
    for (int i = 0; i < 5; i++)
        bad[i] = producer(data, NULL, &deletions);
    bad[0].version.major = 2;
    bad[1].dl_tensor.device.device_type = 8;
    bad[2].dl_tensor.dtype.lanes = 4;
    bad[3].dl_tensor.shape = (int64_t[]){-1};
    assert_fails(tn_from_dlpack(&bad[0], 0), TN_ERROR_BAD_ARGUMENT, "DLPack 2");
    assert_fails(tn_from_dlpack(&bad[1], 0), TN_ERROR_NO_COMPATIBLE_DEVICE, "type 8");
    assert_fails(tn_from_dlpack(&bad[2], 0), TN_ERROR_UNSUPPORTED_DTYPE, "4 lanes");
    assert_fails(tn_from_dlpack(&bad[3], 0), TN_ERROR_BAD_ARGUMENT, "-1");
    assert_fails(tn_from_dlpack(&bad[4], 0), TN_ERROR_NULL_ARGUMENT, "from_dlpack");
    assert_fails(tn_from_dlpack(NULL, 0), TN_ERROR_NULL_ARGUMENT, "managed");
    assert_int_equal(deletions, 5);
}

TEST_CASE(an_export_describes_its_view) {
    tn_tensor *t = tn_matrix_transpose(noise(TN_C64, TN_SHAPE(2, 3), 1));
    DLManagedTensorVersioned *managed = tn_to_dlpack(t, TN_COPY_NEVER);
    const DLTensor *elements = &managed->dl_tensor;
    assert_true(elements->dtype.code == 5 && elements->dtype.bits == 64 && managed->flags == 0);
    assert_memory_equal(elements->strides, ((int64_t[]){1, 3}), 16);
    assert_true(tn_shares_storage(tn_from_dlpack(managed, TN_COPY_IF_NEEDED), t));

    managed = tn_to_dlpack(tn_conj(t), TN_COPY_IF_NEEDED);
    assert_int_equal(managed->flags, TN_DL_IS_COPIED);
    assert_close(tn_from_dlpack(managed, TN_COPY_IF_NEEDED), tn_conj(t), 0);
}

TEST_CASE(no_write_by_a_consumer_changes_a_gradient) {
    tn_tensor *w = variable(VECTOR(1, 1)), *x = VECTOR(2, 3);
    DLManagedTensor *early = tn_to_dlpack_legacy(x, TN_COPY_NEVER);
    tn_tensor *product = tn_multiply(w, x);
    *(double *)early->dl_tensor.data = 5;
    early->deleter(early);

    tn_tensor *loss = tn_sum(tn_add(product, tn_multiply(w, x)), TN_ALL_AXES, false);
    assert_fails(tn_to_dlpack_legacy(x, TN_COPY_NEVER), TN_ERROR_BAD_ARGUMENT, "read-only");
    DLManagedTensorVersioned *late = tn_to_dlpack(x, TN_COPY_NEVER);
    assert_int_equal(late->flags, TN_DL_READ_ONLY);
    late->deleter(late);
    assert_ok(tn_backward(loss));
    assert_values(tn_grad(w), 0, 7, 6);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED_TEST(an_import_shares_memory_until_its_last_view_is_gone),
        SCOPED_TEST(misaligned_memory_is_copied), SCOPED_TEST(a_refused_import_is_deleted),
        SCOPED_TEST(an_export_describes_its_view),
        SCOPED_TEST(no_write_by_a_consumer_changes_a_gradient)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
