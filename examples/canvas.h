/* Drawing for the examples. A picture is a u8 tensor of rows, columns and RGB, for tn_save_png. */
#ifndef CANVAS_H
#define CANVAS_H

#include <tenon/tenon.h>

typedef struct {
    uint8_t rgb[3];
} color;

extern const color paper, ink, red, gray;

/* A view of a rectangle of the picture, cut off at its edges. */
tn_tensor *region(tn_tensor *picture, int64_t x, int64_t y, int64_t width, int64_t height);

void paint(tn_tensor *area, color c);

/* One centered line, whose top is at `y`. */
void draw_text(tn_tensor *picture, int64_t y, const char *text, color c);

/* A picture with two lines of text, and axes for values from -1 to 1. */
tn_tensor *new_plot(const char *title, const char *legend);

/* Draws evenly spaced values across a plot. */
void draw_curve(tn_tensor *plot, tn_tensor *values, int thickness, color c);

#endif
