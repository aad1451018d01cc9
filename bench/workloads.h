/* The workloads of workloads.py on the C API. They run in the caller's scope. */
#ifndef BENCH_WORKLOADS_H
#define BENCH_WORKLOADS_H

#include <tenon/tenon.h>

/* What a workload takes besides its inputs. */
typedef struct {
    tn_dict *parameters;
    int layers, heads;
    bool bf16; /* the weights stay in f32, and all but the loss is computed from bf16 copies */
} model;

/* A training workload gives its loss, and any other its result. */
typedef tn_tensor *workload(const model *m, tn_tensor *const *in);

workload mlp_loss, cnn_loss, gpt_loss, lstm_loss, pinn_loss, causal_attention;

/* NULL if the C API lacks what the workload needs. */
workload *find_workload(const char *name);

/* NULL if the workload is no transform. */
tn_function *find_transform(const char *name);
/* Stores the parameters that a transform takes before its inputs, and returns their count. */
int transform_parameters(const model *m, tn_tensor **inputs);

#endif
