/* The passes, in the order that they run. Each keeps what the trace computes, and needs a scope. */
#ifndef TN_COMPILE_PASSES_H
#define TN_COMPILE_PASSES_H

#include "compile/ir.h"

/* Consecutive commands that run block by block: each thread takes some rows through all of them. */
typedef struct {
    int first, count;         /* commands */
    int64_t rows, block_rows; /* in all, and in the longest block */
    int blocks, parts;
    int64_t part_bytes; /* of the temporaries that each thread has for itself */
} tn_row_group;

/* The block that holds the temporaries of a space other than main memory. */
typedef struct {
    tn_device space;
    int64_t bytes;
} tn_work;

/* The values in main memory that a GPU's commands read, gathered so that they travel together. */
typedef struct {
    size_t bytes;    /* 0 if there are none */
    int here, there; /* buffers. The first holds the values, and after them those last sent */
} tn_staging;

/* A trace that is ready to run. */
typedef struct {
    tn_trace trace;
    tn_row_group *groups; /* group g is at g - 1 */
    int group_count;
    size_t group_capacity;
    int64_t shared_bytes, work_bytes; /* of the temporaries of all threads; and with their own */
    tn_work *works;
    int work_count;
    size_t work_capacity;
    tn_device gpu; /* the first that a command runs on, or TN_CPU */
    tn_staging staging;
    struct tn_gpu *joint_gpu; /* the same, if it may have joint kernels: see gpu/joint.h */
    struct tn_joint_kernel *kernels;
    int kernel_count;
    struct tn_queueing *queueing;        /* if there are `works`: see gpu/queue.c */
    struct tn_weight_use *weights;       /* see weights.c */
    struct tn_preparation *preparations; /* see prepare.c */
    int preparation_count;
    size_t preparation_capacity;
} tn_schedule;

/* Runs the passes on a schedule's trace. Where memory is reached under two names, commands must run
 * just as they were recorded, which `keep_order` asks for. */
tn_status tn_make_schedule(tn_schedule *schedule, bool keep_order);

void tn_schedule_free(tn_schedule *schedule);

/* A joint kernel counts as one. */
int tn_launch_count(const tn_schedule *schedule);

/* Of the temporaries, in all spaces. */
int64_t tn_work_bytes(const tn_schedule *schedule);

/* Gives a buffer that is wholly overwritten a new name for the value that it had before. */
tn_status tn_rename_overwritten(tn_trace *trace);

/* Folds the batch axes of products into their rows, and gives them a copy of a small second factor
 * in the order that they read it in. */
tn_status tn_lay_out_factors(tn_trace *trace);

/* On a GPU, turns the products that sum one term into programs. */
tn_status tn_expand_outer_products(tn_trace *trace);

/* Puts known values into programs, computes what is constant, and removes repeated commands. */
tn_status tn_simplify(tn_trace *trace);

/* Marks the CPU's lookups whose indices an earlier one checks, as a gradient's are. */
tn_status tn_find_repeated_checks(tn_trace *trace);

/* Removes what no result, lasting state or index check needs. */
tn_status tn_remove_dead(tn_trace *trace);

/* On a GPU, has the readers of a 16-bit float's f32 copy read the original. */
tn_status tn_read_through_casts(tn_trace *trace);

/* On a GPU, has attention write a result where it would be copied to. */
tn_status tn_attend_in_place(tn_trace *trace);

/* Exchanges a ReLU and the max pool that follows it, and their gradients. */
tn_status tn_pool_before_relu(tn_trace *trace);

/* On a GPU, pads the rows of products' 16-bit temporaries. They then cover their buffers no more.
 */
tn_status tn_pad_rows(tn_trace *trace);

/* Turns a sum of many small products or column sums, as a loop leaves them, into one large one. */
tn_status tn_merge_sums(tn_trace *trace);

/* Cuts the summed axis of the products that would leave most of a GPU idle. */
tn_status tn_slice_products(tn_trace *trace);

/* Has programs work out cheap values again, in place of loading them. */
tn_status tn_recompute(tn_trace *trace);

/* Joins programs, and reductions along rows, that run over the same elements. */
tn_status tn_fuse(tn_trace *trace);

/* Moves the host's work and the uploads ahead of the GPU's, and stages the values that it reads. */
tn_status tn_hoist_host_work(tn_schedule *schedule);

/* Adds the commands by which a GPU takes back what it wrote before it met a bad index. */
tn_status tn_undo_on_gpus(tn_trace *trace);

/* Marks the writes to lasting state that the host must undo after an error, the commands under a
 * lock, and those that are away. */
void tn_mark_commands(tn_trace *trace);

/* Reorders the commands into groups. */
tn_status tn_form_groups(tn_schedule *schedule);

/* Tells each group where its commands are, after they have moved. */
void tn_find_members(tn_schedule *schedule);

/* Brings a GPU's independent steps together, and gives those that are groups their joint kernels.
 */
tn_status tn_form_waves(tn_schedule *schedule);

/* Marks the temporaries that one group alone uses, row by row: they need room for one block only.
 */
tn_status tn_find_private_buffers(tn_schedule *schedule);

/* Adds the copies by which the products in joint kernels find their factors in shared memory. */
tn_status tn_keep_factors_near(tn_schedule *schedule);

/* Has the CPU's convolutions read a packed copy of each weight that the plan leaves unchanged. */
tn_status tn_pack_weights(tn_schedule *schedule);
/* Before each run: packs again those whose version has moved, and sets their addresses. */
tn_status tn_refresh_weights(const tn_schedule *schedule, char **buffers);
void tn_release_weights(tn_schedule *schedule);

/* Gives each temporary a place, sharing memory between those whose lives do not meet. */
tn_status tn_plan_memory(tn_schedule *schedule);

/* The bytes of that place. */
int64_t tn_room_for(const tn_schedule *schedule, const tn_buffer *buffer);

tn_status tn_write_joint_kernels(tn_schedule *schedule);

/* Has the CPU do ahead of time what it can for each of its commands. */
tn_status tn_prepare_commands(tn_schedule *schedule);
void tn_free_preparations(tn_schedule *schedule);

/* Finds the commands that can be one CUDA graph, and what each of them has to wait for. */
tn_status tn_prepare_queueing(tn_schedule *schedule);

#endif
