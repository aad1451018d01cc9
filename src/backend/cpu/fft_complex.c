/* Complex transforms of any length, from sweeps: see fft.h. */
#include "backend/cpu/fft.h"
#include "backend/cpu/lines.h"
#include "backend/cpu/threads.h"

#include <string.h>

int64_t tn_fft_lane_bytes(const tn_fft_plan *plan) {
    int64_t length = plan->whole.length ? plan->whole.length : plan->second.length;
    return length * plan->kernels->lanes * plan->size + TN_FFT_GAP;
}

typedef struct {
    const tn_fft_work *work;
    const tn_fft_sweep *sweep;
} shared_sweep;

static void sweep_part(void *context, int64_t begin, int64_t end, int part) {
    const shared_sweep *s = context;
    const tn_fft_plan *plan = s->work->plan;
    plan->kernels->sweep(s->sweep, begin, end, s->work->lanes + part * tn_fft_lane_bytes(plan));
}

static void run_sweep(const tn_fft_work *work, const tn_fft_sweep *sweep) {
    shared_sweep shared = {work, sweep};
    int64_t groups = tn_pieces(sweep->lines, work->plan->kernels->lanes);
    if (work->parts == 1)
        sweep_part(&shared, 0, groups, 0);
    else
        tn_parallel((int)tn_least(work->parts, groups), groups, sweep_part, &shared);
}

static char *line(const tn_fft_plan *plan, tn_fft_lines lines, int64_t i) {
    return lines.data + i * lines.line_step * plan->size;
}

static void transform_as_matrix(const tn_fft_work *work, char *out, char *in, tn_fft_signs signs) {
    const tn_fft_plan *plan = work->plan;
    int64_t rows = plan->first.length, columns = plan->second.length;
    run_sweep(work, &(tn_fft_sweep){.passes = &plan->first,
                                    .in = {in, 1, columns},
                                    .out = {out, rows, 1},
                                    .lines = columns,
                                    .twiddles = plan->twiddles,
                                    .signs = signs});
    signs.conj_in = false;
    run_sweep(work,
              &(tn_fft_sweep){&plan->second, {out, 1, rows}, {out, 1, rows}, rows, NULL, signs});
}

static bool is_swept_whole(const tn_fft_plan *plan, int64_t count) {
    return plan->prefers_whole &&
           4 * count >= 3 * tn_least(plan->first.length, plan->kernels->lanes);
}

void tn_fft_smooth(const tn_fft_work *work, tn_fft_lines out, tn_fft_lines in, int64_t count,
                   tn_fft_signs signs) {
    const tn_fft_plan *plan = work->plan;
    if (in.step != 1 || out.step != 1 || is_swept_whole(plan, count)) {
        run_sweep(work, &(tn_fft_sweep){&plan->whole, in, out, count, NULL, signs});
        return;
    }
    for (int64_t i = 0; i < count; i++)
        transform_as_matrix(work, line(plan, out, i), line(plan, in, i), signs);
}

/* The way back from the spectrum is the conjugate of the transform of the conjugate. */
static void convolve(const tn_fft_work *work, tn_fft_lines out, tn_fft_lines in, int64_t count,
                     tn_fft_signs signs) {
    const tn_fft_plan *plan = work->plan;
    int64_t n = plan->length, m = plan->smooth_length;
    tn_fft_lines signal = {work->padded[0], m, 1}, spectrum = {work->padded[1], m, 1};
    tn_fft_signs plain = {.scale = 1};
    for (int64_t i = 0; i < count; i++) {
        plan->kernels->multiply(line(plan, signal, i), line(plan, in, i), plan->chirp, n,
                                (tn_fft_signs){.conj_in = signs.conj_in, .scale = 1});
        memset(line(plan, signal, i) + n * plan->size, 0, (size_t)((m - n) * plan->size));
    }
    tn_fft_smooth(work, spectrum, signal, count, plain);
    for (int64_t i = 0; i < count; i++)
        plan->kernels->multiply(line(plan, spectrum, i), line(plan, spectrum, i), plan->filter, m,
                                (tn_fft_signs){.conj_out = true, .scale = 1});
    tn_fft_smooth(work, signal, spectrum, count, plain);
    signs.conj_in = true;
    for (int64_t i = 0; i < count; i++)
        plan->kernels->multiply(line(plan, out, i), line(plan, signal, i), plan->chirp, n, signs);
}

void tn_fft_complex(const tn_fft_work *work, tn_fft_lines out, tn_fft_lines in, int64_t count,
                    tn_fft_signs signs) {
    (work->plan->chirp ? convolve : tn_fft_smooth)(work, out, in, count, signs);
}
