/* The calling thread's autograd settings. */
#include "core/thread.h"

#include <tenon/autograd.h>

void tn_set_grad_enabled(bool enabled) {
    tn_this_thread.modes.no_grad = !enabled;
}

void tn_no_grad(void) {
    tn_set_grad_enabled(false);
}

bool tn_is_grad_enabled(void) {
    return !tn_this_thread.modes.no_grad;
}

void tn_set_detect_anomaly(bool enabled) {
    tn_this_thread.modes.detect_nan = enabled;
}

bool tn_is_anomaly_enabled(void) {
    return tn_this_thread.modes.detect_nan;
}
