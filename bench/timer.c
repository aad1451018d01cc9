/* timer eager|compiled DEVICE SECONDS FILE...: times workloads on the C API. It is worker.py's
 * twin, with the same input files, method, constants and output. `timer describe DEVICE` names a
 * GPU. */
#include "clock.h"
#include "workloads.h"

#include <malloc.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tenon/gpu.h>

enum { CHECKED_STEPS = 4, DIGEST_SIZE = 1021, MOST_WARM_UP_SAMPLES = 100, MOST_SAMPLES = 500 };
enum { MOST_INPUTS = 16, LEAST_QUEUED = 3 };
static const double SAMPLE_SECONDS = 1e-3, QUEUE_SECONDS = 0.02;

typedef struct {
    workload *run;
    tn_device device;
    tn_function *function; /* a transform, or a compiled workload; NULL to call `run` directly */
    model model;
    tn_tensor *inputs[MOST_INPUTS];
    int input_count;
    tn_optimizer *optimizer; /* NULL unless it is a training step */
} job;

typedef struct {
    double seconds, first, peak;
    tn_tensor *result; /* of a training workload, its first losses */
} measurement;

static int setting(const tn_dict *file, const char *key) {
    const char *text = tn_dict_metadata(file, key);
    return text ? atoi(text) : 0;
}

static tn_tensor *input(const tn_dict *file, int place) {
    char name[32];
    snprintf(name, sizeof name, "%d.pairs", place);
    if (tn_dict_find(file, name))
        return tn_complex_from_pairs(tn_dict_find(file, name));
    snprintf(name, sizeof name, "%d", place);
    return tn_dict_find(file, name);
}

static tn_tensor *run_eagerly(tn_tensor *const *inputs, void *context) {
    const job *j = context;
    if (!j->optimizer)
        return j->run(&j->model, inputs);
    tn_optimizer_zero_grad(j->optimizer);
    tn_scope_begin();
    tn_tensor *loss = tn_scope_end_with(j->run(&j->model, inputs));
    tn_backward(loss);
    tn_optimizer_step(j->optimizer);
    return tn_detach(loss);
}

static void prepare(job *j, tn_dict *file, bool compiled) {
    for (int i = 0; j->device != TN_CPU && i < tn_dict_count(file); i++)
        tn_dict_set(file, tn_dict_name(file, i), tn_to(tn_dict_values(file).values[i], j->device));
    j->model = (model){tn_dict_under(file, "p."), setting(file, "layers"), setting(file, "heads"),
                       setting(file, "bf16")};
    tn_tensors parameters = tn_dict_values(j->model.parameters);
    if (j->function) {
        j->input_count = transform_parameters(&j->model, j->inputs);
    } else if (parameters.count) {
        for (int i = 0; i < parameters.count; i++)
            tn_set_requires_grad(parameters.values[i], true);
        j->optimizer = tn_adamw(parameters, NULL);
    }
    for (int i = 0; j->input_count < MOST_INPUTS && (j->inputs[j->input_count] = input(file, i));
         i++)
        j->input_count++;
    if (compiled)
        j->function = tn_compile(j->function ? j->function : tn_function_of(run_eagerly, j));
}

/* One call of the workload, whose first result goes to the caller's scope. */
static tn_tensor *call(job *j) {
    return j->function ? tn_invoke(j->function, (tn_tensors){j->inputs, j->input_count})
                       : run_eagerly(j->inputs, j);
}

/* The results of one more call, end to end. */
static tn_tensor *all_results(job *j) {
    if (!j->function)
        return call(j);
    tn_tensors results =
        tn_list_outputs(tn_invoke_all(j->function, (tn_tensors){j->inputs, j->input_count}));
    tn_tensor *flat[MOST_INPUTS];
    for (int i = 0; i < results.count; i++)
        flat[i] = tn_reshape(results.values[i], TN_SHAPE(-1));
    return tn_concat((tn_tensors){flat, results.count}, 0);
}

/* The mean time of `calls` calls; NaN if one fails. */
static double sample(job *j, long calls) {
    double start = seconds_now();
    for (long i = 0; i < calls; i++) {
        tn_scope_begin();
        call(j);
        if (tn_scope_end())
            return NAN;
    }
    if (j->device != TN_CPU && tn_synchronize(j->device))
        return NAN;
    return (seconds_now() - start) / (double)calls;
}

static int compare_times(const void *a, const void *b) {
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

/* Fills `times` in rising order, and returns how many there are. */
static int samples(job *j, long calls, double seconds, int least, int most, double *times) {
    int count = 0;
    for (double end = seconds_now() + seconds;
         count < least || (count < most && seconds_now() < end);)
        times[count++] = sample(j, calls);
    qsort(times, count, sizeof *times, compare_times);
    return count;
}

static double median_time(job *j, double seconds) {
    double times[MOST_SAMPLES];
    long least = j->device == TN_CPU ? 1 : LEAST_QUEUED;
    double span = j->device != TN_CPU ? QUEUE_SECONDS : j->optimizer ? 0 : SAMPLE_SECONDS;
    samples(j, least, seconds / 4, 1, MOST_WARM_UP_SAMPLES, times);
    long calls = (long)fmax((double)least, span / times[0]);
    int count = samples(j, calls, seconds, 3, MOST_SAMPLES, times);
    return (times[(count - 1) / 2] + times[count / 2]) / 2;
}

static double resident_bytes(const char *field) {
    FILE *status = fopen("/proc/self/status", "r");
    if (!status)
        return 0;
    char line[256];
    double kibibytes = 0;
    while (fgets(line, sizeof line, status))
        if (strncmp(line, field, strlen(field)) == 0)
            kibibytes = strtod(line + strlen(field), NULL);
    fclose(status);
    return 1024 * kibibytes;
}

static void reset_resident_peak(void) {
    FILE *control = fopen("/proc/self/clear_refs", "w");
    if (control) {
        fputs("5", control);
        fclose(control);
    }
}

/* Reads the input up to and including `last`, or to its end. */
static void wait_for(int last) {
    fflush(stdout);
    for (int c = 0; c != last && c != EOF;)
        c = getchar();
}

static measurement measure(job *j, double seconds, double resident_before) {
    measurement m = {0};
    tn_tensor *losses[CHECKED_STEPS];
    reset_resident_peak();
    if (j->optimizer) {
        for (int i = 0; i < CHECKED_STEPS; i++) {
            double start = seconds_now();
            losses[i] = tn_to(call(j), TN_CPU);
            if (i == 0)
                m.first = seconds_now() - start;
        }
        m.result = tn_stack((tn_tensors){losses, CHECKED_STEPS}, 0);
    } else {
        m.first = sample(j, 1);
    }
    if (j->device != TN_CPU && !tn_synchronize(j->device)) {
        puts("ready");
        wait_for('\n');
    }
    m.seconds = median_time(j, seconds);
    m.peak = j->device == TN_CPU ? resident_bytes("VmHWM:") - resident_before
                                 : (double)tn_device_memory_stats(j->device).peak_bytes;
    if (!j->optimizer)
        m.result = all_results(j);
    return m;
}

static void print_measurement(measurement m) {
    tn_tensor *values = m.result;
    if (tn_isdtype(tn_dtype_of(values), TN_KIND_COMPLEX))
        values = tn_view_as_real(values);
    values = tn_contiguous(tn_astype(values, TN_F64));
    const double *data = tn_data(values);
    if (tn_pending_error() || isnan(m.seconds)) {
        fprintf(stderr, "%s\n", tn_last_error()->message);
        printf("\"failed\": \"%s\"", tn_status_name(tn_last_error()->code));
        return;
    }
    int64_t count = tn_count(values);
    double digest[DIGEST_SIZE] = {0};
    for (int64_t i = 0; i < count; i++)
        digest[i % DIGEST_SIZE] += data[i];
    printf("\"seconds\": %g, \"first\": %g, \"peak\": %.0f, \"bytes\": %zu, \"digest\": [",
           m.seconds, m.first, m.peak, tn_count(m.result) * tn_dtype_size(tn_dtype_of(m.result)));
    for (int i = 0; i < DIGEST_SIZE && i < count; i++) {
        fputs(i ? ", " : "", stdout);
        printf(isfinite(digest[i]) ? "%.17g" : "NaN", digest[i]);
    }
    printf("]");
}

static bool time_file(const char *path, bool compiled, tn_device device, double seconds) {
    tn_empty_cache();
    malloc_trim(0);
    double resident_before = resident_bytes("VmRSS:");
    tn_dict *file = tn_load(path);
    const char *name = file ? tn_dict_metadata(file, "workload") : NULL;
    if (!name) {
        fprintf(stderr, "timer: %s\n",
                file ? "a file names no workload" : tn_last_error()->message);
        return false;
    }
    job j = {.run = find_workload(name), .device = device, .function = find_transform(name)};
    measurement m = {0};
    if (j.run || j.function) {
        prepare(&j, file, compiled);
        m = measure(&j, seconds, resident_before);
    }
    printf("{\"workload\": \"%s\", \"version\": \"Tenon %s\", ", name, tn_version());
    if (m.result)
        print_measurement(m);
    else
        printf("\"unavailable\": \"no tn_%s\"", name);
    printf("}\n");
    fflush(stdout);
    return true;
}

int main(int argc, char **argv) {
    bool describe = argc == 3 && strcmp(argv[1], "describe") == 0;
    if (argc < 5 && !describe) {
        fprintf(stderr, "usage: timer eager|compiled DEVICE SECONDS FILE...\n");
        return 2;
    }
    tn_device device;
    if (tn_device_named(argv[2], &device) || tn_check_device(device)) {
        fprintf(stderr, "%s\n", tn_last_error()->message);
        return 1;
    }
    if (describe)
        return puts(tn_device_description(device)) < 0;
    bool failed = false, compiled = strcmp(argv[1], "compiled") == 0;
    for (int i = 4; i < argc; i++) {
        tn_scope_begin();
        failed |= !time_file(argv[i], compiled, device, strtod(argv[3], NULL));
        failed |= tn_scope_end() != TN_OK;
    }
    if (device != TN_CPU)
        wait_for(EOF);
    return failed;
}
