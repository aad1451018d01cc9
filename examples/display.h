/* What the Fashion-MNIST example shows: its progress, and a picture of its predictions. */
#ifndef DISPLAY_H
#define DISPLAY_H

#include <tenon/tenon.h>

enum { CLASSES = 10 };

typedef struct {
    int epochs;
    int64_t steps_per_epoch, steps, images;
    double start_time, shown_time;
    double loss_sum; /* over the steps since the last line */
    int loss_count;
} progress;

progress progress_start(int epochs, int64_t steps_per_epoch);

/* The share of all the steps that has been made, from 0 to 1. */
double progress_share(const progress *p);

/* Counts a step. A terminal gets one line an epoch, kept up to date; a log gets four. */
void progress_step(progress *p, double loss, int64_t images);

/* An RGB picture of the first u8 `images`, each over the name of its predicted class. A wrong one
 * is framed in red, and has its true class too. */
tn_tensor *draw_predictions(tn_tensor *images, tn_tensor *predicted, tn_tensor *truth);

#endif
