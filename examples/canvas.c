#include "canvas.h"

#include <math.h>
#include <stb_easy_font.h>
#include <stdio.h>

enum { TEXT_ZOOM = 2 };

const color paper = {{255, 255, 255}}, ink = {{30, 30, 30}}, red = {{210, 30, 30}},
            gray = {{200, 205, 215}};

tn_tensor *region(tn_tensor *picture, int64_t x, int64_t y, int64_t width, int64_t height) {
    return tn_slice(tn_slice(picture, 0, y, y + height, 1), 1, x, x + width, 1);
}

void paint(tn_tensor *area, color c) {
    tn_copy_from(area, tn_from_data(c.rgb, sizeof c.rgb, TN_SHAPE(3), TN_U8));
}

/* stb gives text as upright rectangles, of four corners each. */
void draw_text(tn_tensor *picture, int64_t y, const char *text, color c) {
    struct {
        float x, y, z;
        uint8_t rgba[4];
    } corners[1024][4];
    char copy[96];
    snprintf(copy, sizeof copy, "%s", text);
    int64_t x = (tn_size(picture, 1) - TEXT_ZOOM * stb_easy_font_width(copy)) / 2;
    int count = stb_easy_font_print(0, 0, copy, NULL, corners, sizeof corners);
    for (int i = 0; i < count; i++) {
        int left = (int)corners[i][0].x * TEXT_ZOOM, top = (int)corners[i][0].y * TEXT_ZOOM;
        int right = (int)corners[i][2].x * TEXT_ZOOM, bottom = (int)corners[i][2].y * TEXT_ZOOM;
        paint(region(picture, x + left, y + top, right - left, bottom - top), c);
    }
}

enum { PLOT_WIDTH = 800, PLOT_HEIGHT = 480, TITLE_HEIGHT = 60, PLOT_MARGIN = 30 };

tn_tensor *new_plot(const char *title, const char *legend) {
    tn_tensor *plot = tn_empty(TN_SHAPE(PLOT_HEIGHT, PLOT_WIDTH, 3), TN_U8);
    paint(plot, paper);
    draw_text(plot, 14, title, ink);
    draw_text(plot, 40, legend, ink);
    paint(region(plot, PLOT_MARGIN, (TITLE_HEIGHT + PLOT_HEIGHT) / 2, PLOT_WIDTH - 2 * PLOT_MARGIN,
                 1),
          ink);
    paint(region(plot, PLOT_MARGIN, TITLE_HEIGHT + PLOT_MARGIN, 1,
                 PLOT_HEIGHT - TITLE_HEIGHT - 2 * PLOT_MARGIN),
          ink);
    return plot;
}

void draw_curve(tn_tensor *plot, tn_tensor *values, int thickness, color c) {
    tn_scope_begin();
    const double *y = tn_data(tn_contiguous(tn_astype(tn_detach(values), TN_F64)));
    int64_t last = tn_count(values) - 1, dots = 4 * PLOT_WIDTH;
    double middle = (TITLE_HEIGHT + PLOT_HEIGHT) / 2.0, unit = middle - TITLE_HEIGHT - PLOT_MARGIN;
    for (int64_t dot = 0; y && last > 0 && dot < dots; dot++) {
        double share = (double)dot / (double)dots, place, part = modf(share * (double)last, &place);
        double value = (1 - part) * y[(int64_t)place] + part * y[(int64_t)place + 1];
        int64_t column = PLOT_MARGIN + lround(share * (PLOT_WIDTH - 2 * PLOT_MARGIN));
        int64_t row = lround(middle - unit * fmin(fmax(value, -1.1), 1.1));
        paint(region(plot, column - thickness / 2, row - thickness / 2, thickness, thickness), c);
    }
    tn_scope_end_with_all(NULL, 0);
}
