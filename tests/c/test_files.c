/* Named tensors, nested values, safetensors, PNG and IDX files. Each test works in a temporary
 * folder. */
#include "support.h"

#include <dirent.h>
#include <signal.h>
#include <stb_image.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

static char folder[] = "/tmp/tenon-test-XXXXXX";

/* Returns how many files there were. */
static int remove_files(void) {
    int count = 0;
    DIR *listing = opendir(".");
    for (const struct dirent *entry; listing && (entry = readdir(listing));)
        count += unlink(entry->d_name) == 0;
    return listing && closedir(listing) == 0 ? count : -1;
}

static int enter_folder(__attribute__((unused)) void **state) {
    return !mkdtemp(folder) || chdir(folder);
}

static int remove_folder(__attribute__((unused)) void **state) {
    return remove_files() < 0 || rmdir(folder);
}

static const char *write_file(const char *path, const void *data, size_t bytes) {
    FILE *file = fopen(path, "wb");
    assert_int_equal(fwrite(data, 1, bytes, file), bytes);
    assert_int_equal(fclose(file), 0);
    return path;
}

static size_t read_file(const char *path, void *data, size_t capacity) {
    FILE *file = fopen(path, "rb");
    size_t bytes = fread(data, 1, capacity, file);
    assert_int_equal(fclose(file), 0);
    return bytes;
}

#define BYTES(text) text, sizeof(text) - 1

/* Loads a header, written with ' for ", and some data. */
static tn_dict *load_parts(const char *header, const char *data, size_t bytes) {
    char whole[512];
    uint64_t length = strlen(header);
    memcpy(whole, &length, 8);
    for (size_t i = 0; i < length; i++)
        whole[8 + i] = (char)(header[i] == '\'' ? '"' : header[i]);
    memcpy(whole + 8 + length, data, bytes);
    return tn_load(write_file("parts", whole, 8 + length + bytes));
}

static tn_dict *dict_of(const char *name, tn_tensor *t) {
    tn_dict *dict = tn_dict_new();
    tn_dict_set(dict, name, t);
    return dict;
}

TEST_CASE(a_dictionary_keeps_its_order) {
    tn_dict *dict = tn_dict_new(), *outer = tn_dict_new();
    char name[16];
    for (int i = 0; i < 1000; i++) {
        (void)snprintf(name, sizeof name, "%d", 999 - i);
        assert_ok(tn_dict_set(dict, name, tn_scalar(i, TN_I32)));
    }
    tn_dict_set(dict, "998", VECTOR(-1));
    assert_int_equal(tn_dict_count(dict), 1000);
    assert_values(tn_dict_values(dict).values[1], 0, -1);
    assert_values(tn_dict_get(dict, "0"), 0, 999);
    assert_null(tn_dict_find(dict, "1000"));
    assert_fails(tn_dict_get(dict, "x"), TN_ERROR_NAME_NOT_FOUND, "\"x\"");
    assert_ok(tn_dict_update(outer, "model.", dict));
    assert_string_equal(tn_dict_name(outer, 2), "model.997");
    assert_int_equal(tn_dict_count(tn_dict_under(outer, "model.99")), 11);
}

TEST_CASE(a_saved_file_has_exactly_these_bytes) {
    tn_dict *dict = dict_of("b", TENSOR(TN_U8, TN_SHAPE(1), 7));
    tn_dict_set(dict, "a", tn_flip(TENSOR(TN_I16, TN_SHAPE(2), 1, 258), TN_AXES(0)));
    assert_ok(tn_save("exact", dict));
    const char expected[] = "\x70\0\0\0\0\0\0\0"
                            "{\"b\":{\"dtype\":\"U8\",\"shape\":[1],\"data_offsets\":[4,5]},"
                            "\"a\":{\"dtype\":\"I16\",\"shape\":[2],\"data_offsets\":[0,4]}}      "
                            "\2\1\1\0\7";
    char actual[256];
    assert_int_equal(read_file("exact", actual, sizeof actual), sizeof expected - 1);
    assert_memory_equal(actual, expected, sizeof expected - 1);
}

TEST_CASE(every_dtype_and_layout_comes_back) {
    tn_dict *dict = dict_of("../naïve \"名\"", variable(tn_scalar(2.5, TN_F32)));
    tn_dict_set(dict, "", tn_empty(TN_SHAPE(0, 3), TN_F64));
    tn_dict_set(dict, "123", tn_broadcast_to(VECTOR(1, 2), TN_SHAPE(3, 2)));
    tn_dict_set(dict, "conjugated", tn_conj(noise(TN_C64, TN_SHAPE(3), 1)));
    for (tn_dtype dtype = TN_BOOL; dtype < TN_DTYPE_COUNT; dtype++)
        tn_dict_set(dict, tn_dtype_name(dtype),
                    tn_matrix_transpose(TENSOR(dtype, TN_SHAPE(2, 3), 1, 1, 0, 1, 0, 0)));
    tn_dict_set_metadata(dict, "epoch", "old");
    tn_dict_set_metadata(dict, "epoch", "007\n");
    assert_ok(tn_save("all", dict));
    tn_dict *loaded = tn_load("all");
    assert_int_equal(tn_dict_count(loaded), tn_dict_count(dict));
    for (int i = 0; i < tn_dict_count(dict); i++) {
        assert_string_equal(tn_dict_name(loaded, i), tn_dict_name(dict, i));
        tn_tensor *t = tn_dict_values(loaded).values[i];
        assert_int_equal(tn_dtype_of(t), tn_dtype_of(tn_dict_values(dict).values[i]));
        assert_close(t, tn_dict_values(dict).values[i], 0);
    }
    assert_string_equal(tn_dict_metadata(loaded, "epoch"), "007\n");
    assert_null(tn_dict_metadata_key(loaded, 1));
}

TEST_CASE(unaligned_data_and_8_bit_floats_load) {
    tn_dict *dict = load_parts("{'f':{'dtype':'F32','shape':[],'data_offsets':[1,5]},"
                               "'b':{'dtype':'BOOL','shape':[1],'data_offsets':[0,1]},"
                               "'e':{'dtype':'F8_E4M3','shape':[4],'data_offsets':[5,9]}}",
                               BYTES("\5\0\0\xc0\x3f\x7e\x81\x38\xff"));
    assert_values(tn_dict_get(dict, "f"), 0, 1.5);
    assert_int_equal(*(const uint8_t *)tn_data(tn_dict_get(dict, "b")), 1);
    assert_values(tn_dict_get(dict, "e"), 0, 448, -0x1p-9, 1, NAN);
}

static tn_value *checkpoint(void) {
    tn_value *run = tn_value_new(TN_VALUE_DICT), *list = tn_value_new(TN_VALUE_LIST);
    tn_value_append(list, tn_value_from_number(tn_uint(UINT64_MAX)));
    tn_value_append(list, tn_value_from_quantized(tn_zeros(TN_SHAPE(2, 18), TN_U8), TN_Q4_0));
    tn_value_set(run, "model", tn_value_from_dict(dict_of("w", tn_ones(TN_SHAPE(2), TN_C128))));
    tn_value_set(run, "list", list);
    tn_value_set(run, "note", tn_value_from_text("hello"));
    return run;
}

TEST_CASE(a_nested_value_comes_back_whole_flat_or_in_part) {
    assert_ok(tn_save_value("run", checkpoint(), NULL));
    tn_value *run = tn_load_value("run", NULL), *list = tn_value_get(run, "list");
    assert_string_equal(tn_value_bytes(tn_value_get(run, "note"), NULL), "hello");
    assert_true(tn_value_number(tn_value_at(list, 0)).u == UINT64_MAX);
    assert_int_equal(tn_value_quant(tn_value_at(list, 1)), TN_Q4_0);
    assert_shape(tn_dict_get(tn_dict_from_value(tn_value_get(run, "model")), "w"), 2);
    assert_fails(tn_value_get(run, "modle"), TN_ERROR_NAME_NOT_FOUND, "nearest: \"model\"");
    assert_fails(tn_value_append(list, run), TN_ERROR_BAD_ARGUMENT, "inside another");
    assert_fails(tn_value_number(list), TN_ERROR_BAD_ARGUMENT, "a list, not a number");

    assert_int_equal(tn_dict_quant(tn_dict_under(tn_load("run"), "list."), "1"), TN_Q4_0);
    tn_reader *reader = tn_reader_open("run");
    const tn_tensor_info *info = tn_reader_at(reader, 1);
    assert_string_equal(info->name, "list.1");
    assert_true(info->shape.values[1] == 32 && info->dtype == TN_U8 && !tn_reader_at(reader, 2));
    assert_shape(tn_read_tensor(reader, "list.1", TN_LOAD(.dequantize = true)), 2, 32);
    assert_fails(tn_load_tensor("run", NULL), TN_ERROR_BAD_ARGUMENT, "run: has 2 tensors");
    assert_ok(tn_save_tensor("one.npy", VECTOR(1, 2)));
    assert_values(tn_load_tensor("one.npy", NULL), 0, 1, 2);
}

TEST_CASE(a_lying_header_is_refused) {
#define ENTRY(shape, offsets) "{'dtype':'U8','shape':" shape ",'data_offsets':" offsets "}"
    static const char *const cases[][2] = {
        {"{'a':" ENTRY("[4000000000000]", "[0,4000000000000]") "}", "is cut off: \"a\" ends"},
        {"{'a':" ENTRY("[4294967296,4294967296]", "[0,0]") "}", "does not fit"},
        {"{'a':" ENTRY("[3]", "[0,4]") "}", "U8 [3], which does not fit bytes 0 to 4"},
        {"{'a':" ENTRY("[4]", "[-4,0]") "}", "does not fit"},
        {"{'a':" ENTRY("[-4]", "[0,4]") "}", "axis 0"},
        {"{'a':" ENTRY("4", "[0,4]") "}", "not a list"},
        {"{'a':" ENTRY("[4]", "[0]") "}", "two data_offsets"},
        {"{'a':" ENTRY("[3]", "[1,4]") "}", "starts at byte 1"},
        {"{'a':" ENTRY("[3]", "[0,3]") "}", "1 bytes after"},
        {"{'a':" ENTRY("[4]", "[0,4]") ",'b':" ENTRY("[2]", "[2,4]") "}", "\"b\" starts at byte 2"},
        {"{'a':" ENTRY("[2]", "[0,2]") ",'a':" ENTRY("[2]", "[2,4]") "}",
         "two tensors have this name"},
        {"{'__metadata__':{'n':1}}", "\"n\" is not text"},
        {"[]", "not a JSON object"},
        {"{'\xff':1}", "not a JSON object"}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        assert_fails(load_parts(cases[i][0], BYTES("abcd")), TN_ERROR_FILE_FORMAT, cases[i][1]);
    assert_fails(load_parts("{'a':{'dtype':'F4','shape':[8],'data_offsets':[0,4]}}", BYTES("abcd")),
                 TN_ERROR_UNSUPPORTED_DTYPE, "F4");
    assert_fails(tn_load(write_file("pointer", BYTES("version https://git-lfs"))),
                 TN_ERROR_FILE_FORMAT, "Git LFS");
    assert_fails(tn_load("absent"), TN_ERROR_IO, "load: absent: No such file");
    assert_fails(tn_load("."), TN_ERROR_IO, "directory");
}

TEST_CASE(safetensors_cut_at_any_byte_is_an_error) {
    char bytes[256];
    assert_ok(tn_save("whole", dict_of("a", VECTOR(1, 2))));
    for (size_t size = read_file("whole", bytes, sizeof bytes); size--;)
        assert_fails(tn_load(write_file("cut", bytes, size)), TN_ERROR_FILE_FORMAT,
                     "cut: is cut off");
}

TEST_CASE(a_failed_save_leaves_the_old_file_alone) {
    remove_files();
    assert_ok(tn_save("kept", dict_of("a", VECTOR(1))));
    tn_dict *large = dict_of("a", tn_zeros(TN_SHAPE(100000), TN_F32));

    struct rlimit usual;
    getrlimit(RLIMIT_FSIZE, &usual);
    (void)signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){5000, usual.rlim_max});
    tn_scope_begin();
    tn_save("kept", large);
    setrlimit(RLIMIT_FSIZE, &usual);
    check_failure(tn_scope_end(), TN_ERROR_IO, "save: kept: ", __FILE__, __LINE__);

    assert_fails((tn_fail(TN_ERROR_USER, "test", "earlier"), tn_save("kept", large)), TN_ERROR_USER,
                 "earlier");
    assert_fails(tn_save("kept.npz", dict_of("z", tn_scalar(1, TN_BF16))),
                 TN_ERROR_UNSUPPORTED_DTYPE, "\"z\" is bf16");
    assert_fails(tn_save("kept", dict_of("m", tn_to(VECTOR(1), TN_META))), TN_ERROR_META_TENSOR,
                 "\"m\"");
    assert_fails(tn_save("kept", dict_of("\xff", VECTOR(1))), TN_ERROR_BAD_ARGUMENT, "UTF-8");
    assert_fails(tn_save("absent/kept", large), TN_ERROR_IO, "absent/kept");
    assert_values(tn_dict_get(tn_load("kept"), "a"), 0, 1);
    assert_int_equal(remove_files(), 1);
}

TEST_CASE(a_save_keeps_permissions_and_links) {
    assert_int_equal(symlink("real", "link"), 0);
    assert_ok(tn_save("link", dict_of("a", VECTOR(1))));
    assert_int_equal(chmod("real", 0640), 0);
    assert_ok(tn_save("link", dict_of("a", VECTOR(2))));
    struct stat info;
    assert_true(lstat("link", &info) == 0 && S_ISLNK(info.st_mode));
    assert_true(stat("real", &info) == 0 && (info.st_mode & 0777) == 0640);
    assert_values(tn_dict_get(tn_load("real"), "a"), 0, 2);
}

TEST_CASE(a_png_holds_the_pixels) {
    tn_tensor *planes = TENSOR(TN_U8, TN_SHAPE(3, 1, 2), 1, 2, 30, 40, 250, 255);
    assert_ok(tn_save_png("image.png", tn_permute_dims(planes, TN_AXES(1, 2, 0))));
    int width, height, channels;
    uint8_t *pixels = stbi_load("image.png", &width, &height, &channels, 0);
    assert_true(pixels && width == 2 && height == 1 && channels == 3);
    assert_memory_equal(pixels, ((uint8_t[]){1, 30, 250, 2, 40, 255}), 6);
    stbi_image_free(pixels);
    assert_fails(tn_save_png("x", VECTOR(1)), TN_ERROR_UNEXPECTED_DTYPE, "f64");
    assert_fails(tn_save_png("x", tn_zeros(TN_SHAPE(3, 8, 8), TN_U8)), TN_ERROR_SHAPE_MISMATCH,
                 "[3, 8, 8]");
    assert_fails(tn_save_png("x", tn_zeros(TN_SHAPE(0, 8), TN_U8)), TN_ERROR_EMPTY_INPUT, "[0, 8]");
}

static const char *write_gzipped(const char *path, const void *data, size_t bytes) {
    gzFile file = gzopen(path, "wb");
    assert_int_equal(gzwrite(file, data, (unsigned)bytes), bytes);
    assert_int_equal(gzclose(file), Z_OK);
    return path;
}

#define IDX(text) tn_load_idx(write_file("idx", BYTES(text)))
#define MATRIX "\0\0\x08\2\0\0\0\2\0\0\0\3\1\2\3\4\5\xff"

TEST_CASE(idx_has_six_big_endian_types) {
    assert_shape(IDX(MATRIX), 2, 3);
    assert_values(tn_load_idx(write_gzipped("idx.gz", BYTES(MATRIX))), 0, 1, 2, 3, 4, 5, 255);
    assert_values(IDX("\0\0\x09\1\0\0\0\1\xff"), 0, -1);
    assert_values(IDX("\0\0\x0b\1\0\0\0\2\1\2\xff\xfe"), 0, 258, -2);
    assert_values(IDX("\0\0\x0c\0\0\1\0\2"), 0, 65538);
    assert_values(IDX("\0\0\x0d\0\x3f\xc0\0\0"), 0, 1.5);
    assert_values(IDX("\0\0\x0e\0\xc0\4\0\0\0\0\0\0"), 0, -2.5);
    assert_shape(IDX("\0\0\x08\1\0\0\0\0"), 0);
}

TEST_CASE(bad_idx_files_are_named) {
    assert_fails(tn_load_idx("absent"), TN_ERROR_IO, "load_idx: absent: No such file");
    assert_fails(tn_load_idx("."), TN_ERROR_IO, "directory");
    assert_fails(IDX("<html>"), TN_ERROR_FILE_FORMAT, "0x3c68746d");
    assert_fails(IDX(MATRIX "x"), TN_ERROR_FILE_FORMAT, "is too long");
    assert_fails(IDX("\0\0\x08\2\x7f\0\0\0\x7f\0\0\0xy"), TN_ERROR_FILE_FORMAT, "only 2 follow");
    assert_fails(IDX("\0\0\x0e\2\xff\0\0\0\xff\0\0\0"), TN_ERROR_FILE_FORMAT, "2^63");
    assert_fails(IDX("\0\0\x08\x41"), TN_ERROR_FILE_FORMAT, "65 axes");
    for (size_t size = sizeof MATRIX - 1; size--;)
        assert_fails(tn_load_idx(write_file("cut", MATRIX, size)), TN_ERROR_FILE_FORMAT,
                     "cut: is cut off");
    char bytes[128];
    size_t whole = read_file(write_gzipped("idx.gz", BYTES(MATRIX)), bytes, sizeof bytes);
    for (size_t size = whole; size--;)
        assert_fails(tn_load_idx(write_file("cut", bytes, size)), TN_ERROR_FILE_FORMAT,
                     "cut: is cut off");
    bytes[whole - 5] ^= 1;
    assert_fails(tn_load_idx(write_file("bad", bytes, whole)), TN_ERROR_FILE_FORMAT, "corrupt");
}

static void save_somehow(int turn, tn_tensor *t) {
    static const char *const paths[] = {"scarce", "scarce.index.json", "scarce.npz"};
    tn_dict *dict = dict_of("a", t);
    if (turn < 2)
        tn_dict_set_metadata(dict, "key", "value");
    if (turn < 3)
        tn_save(paths[turn], dict);
    else
        tn_save_value(paths[0], checkpoint(), NULL);
}

/* test_fuzz_seeds.c does the same for loading. */
TEST_CASE(a_save_survives_the_failure_of_any_allocation) {
    tn_tensor *t = tn_flip(VECTOR(1, 2), TN_AXES(0));
    for (int turn = 0; turn < 4; turn++)
        FAIL_EACH_ALLOCATION()
            save_somehow(turn, t);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED_TEST(a_dictionary_keeps_its_order),
        SCOPED_TEST(a_saved_file_has_exactly_these_bytes),
        SCOPED_TEST(every_dtype_and_layout_comes_back),
        SCOPED_TEST(unaligned_data_and_8_bit_floats_load),
        SCOPED_TEST(a_nested_value_comes_back_whole_flat_or_in_part),
        SCOPED_TEST(a_lying_header_is_refused),
        SCOPED_TEST(safetensors_cut_at_any_byte_is_an_error),
        SCOPED_TEST(a_failed_save_leaves_the_old_file_alone),
        SCOPED_TEST(a_save_keeps_permissions_and_links),
        SCOPED_TEST(a_png_holds_the_pixels),
        SCOPED_TEST(idx_has_six_big_endian_types),
        SCOPED_TEST(bad_idx_files_are_named),
        SCOPED_TEST(a_save_survives_the_failure_of_any_allocation),
    };
    return cmocka_run_group_tests(tests, enter_folder, remove_folder);
}
