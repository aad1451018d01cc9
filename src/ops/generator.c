/* Generators. A state is a tensor, so that a trace can record what a draw does to it. */
#include "ops/generator.h"

#include "core/storage.h"
#include "graph/checkpoint.h"
#include "graph/write.h"
#include "kernel/emit.h"
#include "ops/program.h"
#include "ops/rules.h"

#include <pthread.h>

struct tn_generator {
    tn_object object;
    tn_tensor *state;
};

/* Guards every state. It is held only to copy or change one, never for the draw itself. */
static pthread_mutex_t states_lock = PTHREAD_MUTEX_INITIALIZER;

/* The default state is static, so that it is older than every trace and cannot fail to exist. */
static uint64_t default_words[2];
static tn_storage default_storage = {.references = 1,
                                     .data = (char *)default_words,
                                     .bytes = sizeof default_words,
                                     .lock = &states_lock};
static tn_tensor default_state = {.object.references = 1,
                                  .storage = &default_storage,
                                  .shape = (int64_t[]){2},
                                  .strides = (int64_t[]){1},
                                  .count = 2,
                                  .dtype = TN_U64,
                                  .rank = 1};

static void lock_states(void) {
    pthread_mutex_lock(&states_lock);
}

static void unlock_states(void) {
    pthread_mutex_unlock(&states_lock);
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(lock_states, unlock_states, unlock_states);
}

static tn_tensor *state_of(tn_generator *generator) {
    return generator ? generator->state : &default_state;
}

static tn_tensor *state_from(uint64_t seed, uint64_t draws) {
    const uint64_t words[] = {seed, draws};
    return tn_from_data(words, sizeof words, TN_SHAPE(2), TN_U64);
}

static void finalize(void *generator) {
    tn_release(((tn_generator *)generator)->state);
}

tn_generator *tn_generator_new(uint64_t seed) {
    tn_scope_begin();
    tn_generator *generator = tn_give(tn_object_new(sizeof *generator, finalize));
    if (generator)
        generator->state = tn_retain(state_from(seed, 0));
    if (generator && !generator->state->error)
        generator->state->storage->lock = &states_lock;
    return tn_scope_end_with_object(generator);
}

tn_tensor *tn_get_rng_state(tn_generator *generator) {
    lock_states();
    tn_tensor *state = tn_copy(state_of(generator));
    unlock_states();
    return state;
}

tn_status tn_set_rng_state(tn_generator *generator, tn_tensor *state) {
    const char *op = "set_rng_state";
    TN_TRY(tn_check_tensors(op, TN_TENSORS(state)));
    if (state->dtype != TN_U64 || !tn_ints_equal(tn_shape(state), TN_SHAPE(2)))
        return tn_fail(TN_ERROR_BAD_ARGUMENT, op, "a state is u64 of shape [2], not %s of shape %s",
                       tn_dtype_name(state->dtype), TN_SHAPE_TEXT(state));
    lock_states();
    tn_status status = tn_copy_from(state_of(generator), state);
    unlock_states();
    return status;
}

tn_status tn_generator_seed(tn_generator *generator, uint64_t seed) {
    tn_scope_begin();
    tn_set_rng_state(generator, state_from(seed, 0));
    return tn_scope_end_status();
}

tn_status tn_manual_seed(uint64_t seed) {
    return tn_generator_seed(NULL, seed);
}

typedef struct {
    tn_generator *generator;
    int64_t draws;
} request;

static tn_tensor *reserve_directly(tn_tensor *live, uint64_t draws) {
    uint64_t *words = (uint64_t *)tn_address(live);
    lock_states();
    uint64_t seed = words[0], made = words[1];
    words[1] += draws;
    tn_storage_touch(live->storage);
    unlock_states();
    return state_from(seed, made);
}

/* Gives the state as it is, and moves it past the draws. Recorded, that is one launch, so that
 * threads which replay it never share a draw. */
static tn_tensor *reserve(void *context) {
    const request *wanted = context;
    tn_tensor *live = state_of(wanted->generator);
    if (tn_may_store_directly(live))
        return reserve_directly(live, (uint64_t)wanted->draws);
    tn_tensor *skipped = state_from(0, (uint64_t)wanted->draws);
    tn_tensor *state = tn_empty_on(TN_CPU, TN_SHAPE(2), TN_U64, TN_ROW_MAJOR);
    tn_program body, *program = &body;
    tn_program_begin(program, TN_U64);
    tn_register now = tn_emit_load(program, 0, TN_U64);
    tn_emit_store(program, now);
    tn_emit_store(program, ADD(now, tn_emit_load(program, 1, TN_U64)));
    lock_states();
    tn_status status = tn_apply_program_into("random", program, TN_TENSORS(live, skipped),
                                             TN_TENSORS(state, live).values);
    unlock_states();
    return status ? tn_failure() : state;
}

/* Lane i of a vmap makes the draw that turn i of a loop would. */
tn_tensor *tn_next_state(const char *op, tn_generator *generator) {
    tn_tensor *lane;
    request wanted = {.generator = generator};
    if (tn_vmap_randomness(op, &lane, &wanted.draws))
        return tn_failure();
    tn_tensor *state = tn_repeatable_draw(reserve, &wanted);
    return lane ? tn_add(state, tn_multiply(tn_astype(lane, TN_U64), state_from(0, 1))) : state;
}

/* No run makes 2^44 draws. */
tn_tensor *tn_state_for_rank(tn_tensor *state, int rank) {
    return rank ? tn_add(state, state_from(0, (uint64_t)rank << 44)) : state;
}
