/* The progress line and the picture of the Fashion-MNIST example. */
#include "display.h"

#include "canvas.h"

#include <stdio.h>
#include <time.h>
#include <unistd.h>

/* Progress */

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

progress progress_start(int epochs, int64_t steps_per_epoch) {
    return (progress){.epochs = epochs, .steps_per_epoch = steps_per_epoch, .start_time = now()};
}

double progress_share(const progress *p) {
    return (double)p->steps / (double)(p->epochs * p->steps_per_epoch);
}

void progress_step(progress *p, double loss, int64_t images) {
    if (tn_pending_error())
        return;
    int64_t epoch = p->steps / p->steps_per_epoch, step = p->steps % p->steps_per_epoch + 1;
    p->steps++;
    p->images += images;
    p->loss_sum += loss;
    p->loss_count++;

    bool terminal = isatty(STDOUT_FILENO), epoch_ends = step == p->steps_per_epoch;
    bool quarter_ends = 4 * step % p->steps_per_epoch < 4;
    if (!epoch_ends && (terminal ? now() - p->shown_time < 0.2 : !quarter_ends))
        return;
    p->shown_time = now();
    double elapsed = p->shown_time - p->start_time;
    printf("%sepoch %d/%d %3d%%   loss %.3f   %5.0f images/s   %3.0f s left%s%s",
           terminal ? "\r" : "", (int)epoch + 1, p->epochs, (int)(100 * step / p->steps_per_epoch),
           p->loss_sum / p->loss_count, (double)p->images / elapsed,
           elapsed / progress_share(p) - elapsed, terminal ? "  " : "",
           terminal && !epoch_ends ? "" : "\n");
    if (progress_share(p) == 1)
        printf("trained in %.1f s\n", elapsed);
    fflush(stdout);
    if (!terminal || epoch_ends || p->loss_count >= 50)
        p->loss_sum = p->loss_count = 0;
}

/* The picture */

enum { ROWS = 5, COLUMNS = 8, ZOOM = 4, MARGIN = 10, FRAME = 3, LINE_HEIGHT = 22 };

static const char *class_name(tn_tensor *classes, int index) {
    static const char *const names[CLASSES] = {"T-shirt", "Trouser",   "Pullover", "Dress",
                                               "Coat",    "Sandal",    "Shirt",    "Sneaker",
                                               "Bag",     "Ankle boot"};
    double number = tn_item(tn_select(classes, 0, index));
    return number >= 0 && number < CLASSES ? names[(int)number] : "?";
}

static void draw_cell(tn_tensor *cell, tn_tensor *image, const char *predicted, const char *truth) {
    int64_t height = ZOOM * tn_size(image, 0), width = ZOOM * tn_size(image, 1);
    bool wrong = predicted != truth;
    if (wrong)
        paint(region(cell, MARGIN - FRAME, MARGIN - FRAME, width + 2 * FRAME, height + 2 * FRAME),
              red);
    /* Each pixel is broadcast over a square of the picture, and over its three channels. */
    int64_t rows = height / ZOOM, columns = width / ZOOM;
    tn_copy_from(tn_reshape(region(cell, MARGIN, MARGIN, width, height),
                            TN_SHAPE(rows, ZOOM, columns, ZOOM, 3)),
                 tn_reshape(image, TN_SHAPE(rows, 1, columns, 1, 1)));
    int64_t below = height + 2 * MARGIN;
    draw_text(cell, below, predicted, wrong ? red : ink);
    if (wrong) {
        char correction[32];
        snprintf(correction, sizeof correction, "(%s)", truth);
        draw_text(cell, below + LINE_HEIGHT, correction, ink);
    }
}

tn_tensor *draw_predictions(tn_tensor *images, tn_tensor *predicted, tn_tensor *truth) {
    tn_scope_begin();
    int64_t height = ZOOM * tn_size(images, 1) + 2 * MARGIN + 2 * LINE_HEIGHT;
    int64_t width = ZOOM * tn_size(images, 2) + 2 * MARGIN;
    tn_tensor *picture = tn_empty(TN_SHAPE(ROWS * height, COLUMNS * width, 3), TN_U8);
    paint(picture, paper);
    for (int i = 0; i < ROWS * COLUMNS && i < tn_size(images, 0); i++)
        draw_cell(region(picture, i % COLUMNS * width, i / COLUMNS * height, width, height),
                  tn_select(images, 0, i), class_name(predicted, i), class_name(truth, i));
    return tn_scope_end_with(picture);
}
