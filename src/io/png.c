/* Writing images as PNG, through stb. */
#include "core/tensor.h"
#include "io/file.h"

#include <stb_image_write.h>
#include <tenon/io.h>
#include <tenon/view.h>

/* stb counts in ints: the bytes, with room for its buffers to double, and 128 times a row. */
enum { MAX_BYTES = 1 << 29, MAX_ROW_BYTES = 1 << 23 };

typedef struct {
    const tn_file *file;
    tn_status status;
} png_sink;

static void write_bytes(void *context, void *data, int bytes) {
    png_sink *sink = context;
    if (!sink->status)
        sink->status = tn_file_write(sink->file, data, (size_t)bytes);
}

static int64_t channels_of(const tn_tensor *image) {
    return image->rank == 3 ? image->shape[2] : 1;
}

static tn_status write_png(const tn_file *file, void *context) {
    tn_tensor *image = context;
    tn_scope_begin();
    png_sink sink = {file, TN_OK};
    const void *pixels = tn_data(tn_contiguous(tn_to(image, TN_CPU)));
    if (pixels && !stbi_write_png_to_func(write_bytes, &sink, (int)image->shape[1],
                                          (int)image->shape[0], (int)channels_of(image), pixels, 0))
        tn_fail_no_memory();
    return tn_scope_end_status();
}

tn_status tn_save_png(const char *path, tn_tensor *image) {
    const char *op = "save_png";
    TN_TRY(tn_check_tensors(op, TN_TENSORS(image)));
    if (image->dtype != TN_U8)
        return tn_fail(TN_ERROR_UNEXPECTED_DTYPE, op,
                       "the image is %s, not u8; scale it to 0..255 and use tn_astype",
                       tn_dtype_name(image->dtype));
    if ((image->rank != 2 && image->rank != 3) || channels_of(image) > 4)
        return tn_fail(image->rank == 3 ? TN_ERROR_SHAPE_MISMATCH : TN_ERROR_WRONG_RANK, op,
                       "shape %s is neither [height, width] nor [height, width, 1 to 4 channels]",
                       TN_SHAPE_TEXT(image));
    if (!image->count)
        return tn_fail(TN_ERROR_EMPTY_INPUT, op, "shape %s has no pixels", TN_SHAPE_TEXT(image));
    if (image->count > MAX_BYTES - image->shape[0] ||
        image->count / image->shape[0] > MAX_ROW_BYTES)
        return tn_fail(TN_ERROR_OVERFLOW, op, "shape %s is over %d bytes, or %d in a row",
                       TN_SHAPE_TEXT(image), MAX_BYTES, MAX_ROW_BYTES);
    return tn_write_file(op, path, write_png, image);
}
