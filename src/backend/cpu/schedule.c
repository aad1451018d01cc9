/* Finishes a plan's steps: when each is taken, and which register it writes. */
#include "backend/cpu/plan.h"

static uint64_t stage_of(const tn_plan *plan, const tn_step *step) {
    if (step->action == TN_STEP_NONE)
        return 0;
    if (step->variation == TN_UNIFORM)
        return TN_STAGE_LAUNCH;
    bool spreads_uniform = step->action == TN_STEP_MOVE && step->to >= plan->operands &&
                           plan->steps[step->from[0]].variation == TN_UNIFORM;
    return spreads_uniform ? TN_STAGE_PART : TN_STAGE_TILE;
}

/* A value for each row is made once, as soon as the reductions under it are done. One for each
 * element is made in every pass that needs it, and stored in the last. */
static void schedule_passes(tn_plan *plan) {
    uint8_t depths[TN_MAX_STEPS] = {0};
    int last = 0;
    for (int i = plan->operands; i < plan->step_count; i++) {
        const tn_step *step = &plan->steps[i];
        for (int k = 0; k < step->arity; k++)
            if (depths[step->from[k]] > depths[i])
                depths[i] = depths[step->from[k]];
        depths[i] += step->action == TN_STEP_FOLD_TILES;
        bool stores = step->to != i && step->variation == TN_PER_ELEMENT;
        if ((stores || step->action == TN_STEP_FOLD) && depths[i] > last)
            last = depths[i];
    }
    uint64_t needed[TN_MAX_STEPS] = {0};
    for (int i = plan->step_count - 1; i >= plan->operands; i--) {
        tn_step *step = &plan->steps[i];
        if (step->stages != TN_STAGE_TILE)
            continue;
        if (step->action == TN_STEP_FOLD)
            step->stages = TN_STAGE_PASS(depths[i]);
        else if (step->variation == TN_PER_ROW)
            step->stages = TN_STAGE_BEFORE_PASS(step->to != i ? last + 1 : depths[i]);
        else
            step->stages = needed[i] | (step->to != i ? TN_STAGE_PASS(last) : 0);
        for (int k = 0; k < step->arity; k++)
            needed[step->from[k]] |= step->stages;
    }
    plan->passes = last + 1;
}

/* Whether a step's register can serve others once its value is dead. */
static bool is_shared(const tn_step *step, int value) {
    return step->to == value && step->variation == TN_PER_ELEMENT && step->action != TN_STEP_NONE &&
           step->action != TN_STEP_RELOAD && step->stages != TN_STAGE_PART;
}

enum { NONE = 0 }; /* step 0 is an output, which has no register */

/* The registers whose values are dead, as a list for each size. */
typedef struct {
    uint16_t last_read[TN_MAX_STEPS]; /* by value: the last step that reads it */
    uint16_t next_free[TN_MAX_STEPS];
    uint16_t first_free[TN_MAX_ITEMSIZE + 1];
} register_pool;

static void start_pool(register_pool *pool, const tn_plan *plan) {
    memset(pool->first_free, NONE, sizeof pool->first_free);
    for (int i = plan->operands; i < plan->step_count; i++)
        for (int k = 0; k < plan->steps[i].arity; k++)
            pool->last_read[plan->steps[i].from[k]] = (uint16_t)i;
}

static void free_dead_sources(register_pool *pool, const tn_plan *plan, int value,
                              int64_t only_size) {
    const tn_step *step = &plan->steps[value];
    for (int k = 0; k < step->arity; k++) {
        int source = step->from[k];
        int64_t size = tn_itemsize(plan->steps[source].dtype);
        if (pool->last_read[source] != value || !is_shared(&plan->steps[source], source) ||
            (only_size && size != only_size))
            continue;
        pool->last_read[source] = NONE;
        pool->next_free[source] = pool->first_free[size];
        pool->first_free[size] = (uint16_t)source;
    }
}

static void assign_registers(tn_plan *plan) {
    register_pool pool;
    start_pool(&pool, plan);
    plan->widths[TN_UNIFORM] = plan->widths[TN_PER_ROW] = plan->widths[TN_PER_ELEMENT] = 0;
    for (int i = plan->operands; i < plan->step_count; i++) {
        tn_step *step = &plan->steps[i];
        int64_t size = tn_itemsize(step->dtype);
        if (step->action == TN_STEP_KERNEL)
            free_dead_sources(&pool, plan, i, size);
        if (is_shared(step, i) && pool.first_free[size] != NONE) {
            step->column = plan->steps[pool.first_free[size]].column;
            pool.first_free[size] = pool.next_free[pool.first_free[size]];
        } else if (step->to == i) {
            step->column = plan->widths[step->variation];
            plan->widths[step->variation] += step->variation == TN_UNIFORM ? TN_MAX_ITEMSIZE
                                             : step->action == TN_STEP_FOLD
                                                 ? size * plan->tiles_in_row
                                                 : size;
        }
        free_dead_sources(&pool, plan, i, 0);
    }
}

/* Whether a value that a step reads or writes makes it go by rows. */
static bool is_apart(const tn_plan *plan, int value) {
    tn_variation variation = plan->steps[value].variation;
    return plan->tile_rank > 1 &&
           (variation == TN_PER_ROW ||
            (value < plan->operands && !tn_is_like_register(plan, value, variation)));
}

void tn_schedule_steps(tn_plan *plan) {
    for (int i = plan->operands; i < plan->step_count; i++)
        plan->steps[i].stages = stage_of(plan, &plan->steps[i]);
    if (plan->in_passes)
        schedule_passes(plan);
    assign_registers(plan);
    for (tn_step *step = plan->steps + plan->operands; step < plan->steps + plan->step_count;
         step++) {
        bool apart = is_apart(plan, step->to);
        for (int k = 0; k < step->arity; k++) {
            step->from[k] = plan->steps[step->from[k]].to;
            apart |= is_apart(plan, step->from[k]);
        }
        step->by_rows = apart && tn_can_go_by_rows(step);
    }
}
