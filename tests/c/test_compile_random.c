/* Seeded random programs, with views, writes in place and gradients: compiled equals eager. */
#include "support.h"

#include <stdlib.h>

enum { POOL = 64, INPUTS = 3, RESULTS = 3 };

typedef struct {
    uint64_t seed;
    tn_dtype dtype;
    int64_t rows, columns;
    tn_tensor *weight, *bias, *state; /* captured */
} program;

typedef struct {
    uint64_t state;
    int count;
    tn_tensor *values[POOL];
} pool;

static int64_t below(pool *p, int64_t bound) {
    p->state = p->state * 6364136223846793005U + 1442695040888963407U;
    return (int64_t)(p->state >> 33) % bound;
}

/* Recent values are likelier, which makes chains. */
static int pick(pool *p) {
    int64_t reach = below(p, 3) && p->count > 3 ? 3 : p->count;
    return p->count - 1 - (int)below(p, reach);
}

/* A value that broadcasts to the shape of `x`: a number if the pool has none. */
static tn_tensor *partner(pool *p, tn_tensor *x) {
    for (int tries = 0; tries < 8; tries++) {
        tn_tensor *z = p->values[pick(p)];
        bool fits = tn_rank(z) <= tn_rank(x);
        for (int back = 1; fits && back <= tn_rank(z); back++)
            fits = tn_size(z, -back) == 1 || tn_size(z, -back) == tn_size(x, -back);
        if (fits)
            return z;
    }
    return tn_scalar_like(x, 0.5 * (double)below(p, 3));
}

static tn_tensor *view(pool *p, tn_tensor *x) {
    if (tn_rank(x) == 0)
        return x;
    int axis = (int)below(p, tn_rank(x));
    int64_t size = tn_size(x, axis), half = (size + 1) / 2;
    switch (below(p, 6)) {
    case 0:
        return tn_swapaxes(x, axis, -1);
    case 1:
        return tn_flip(x, TN_AXES(axis));
    case 2:
        return tn_slice(x, axis, below(p, size > 1 ? 2 : 1), TN_NONE, 2);
    case 3:
        return tn_reshape(x, tn_count(x) % 4 ? TN_SHAPE(-1) : TN_SHAPE(2, -1, 2));
    default:
        return tn_narrow(x, axis, below(p, 2) * (size - half), half);
    }
}

static tn_tensor *compute(pool *p, const program *f, tn_tensor *x) {
    tn_tensor *z = partner(p, x);
    bool wide = tn_rank(x) > 0 && tn_size(x, -1) == f->columns;
    tn_ints axis = tn_rank(x) ? TN_AXES(below(p, 3) ? -1 : 0) : TN_NO_AXES;
    switch (below(p, 14)) {
    case 0:
    case 1:
        return tn_add(x, z);
    case 2:
    case 3:
        return tn_multiply(tn_sin(x), z);
    case 4:
        return tn_subtract(z, tn_mean(x, axis, true));
    case 5:
        return tn_mean(tn_square(x), axis, below(p, 2));
    case 6:
        return tn_rank(x) ? tn_softmax(x, -1) : tn_zeros_like(x);
    case 7:
        return tn_dropout(x, 0.25, true);
    case 8:
        return tn_rank(x) ? tn_concat(TN_TENSORS(tn_tanh(x), x), below(p, 2) ? 0 : -1)
                          : tn_ones_like(x);
    case 9:
        return tn_zeros_like(x);
    case 10:
        return tn_rank(x) ? tn_index_select(x, tn_zeros(TN_SHAPE(tn_size(x, 0)), TN_I64), 0)
                          : tn_copy(x);
    default:
        return tn_tanh(wide ? tn_linear(x, f->weight, below(p, 2) ? f->bias : NULL) : x);
    }
}

/* Only values that backward has not saved are written. */
static void take_turn(pool *p, const program *f) {
    int index = pick(p);
    tn_tensor *x = p->values[index];
    int64_t action = below(p, 8);
    if (action > 1 || tn_count(x) > 100000) {
        p->values[p->count++] = action == 2 || tn_count(x) > 100000 ? view(p, x) : compute(p, f, x);
        return;
    }
    tn_tensor *own = below(p, 3) ? tn_copy(x) : tn_zeros_like(x);
    for (int64_t writes = 1 + below(p, 3); writes > 0; writes--) {
        tn_tensor *part = view(p, own),
                  *source = below(p, 4) ? partner(p, part) : tn_flip(part, TN_ALL_AXES);
        (below(p, 2) ? tn_add_ : tn_copy_from)(part, source);
    }
    p->values[p->count++] = own;
}

static tn_list *run(tn_tensors inputs, void *context) {
    const program *f = context;
    pool p = {.state = f->seed,
              .count = INPUTS + 1,
              .values = {inputs.values[0], inputs.values[1], f->state, inputs.values[2]}};
    if (below(&p, 2))
        tn_set_grad(f->weight, NULL);
    for (int64_t turns = 5 + below(&p, 30); turns > 0; turns--)
        take_turn(&p, f);
    tn_tensor *loss = tn_mean(f->weight, TN_ALL_AXES, false), *results[RESULTS];
    for (int i = 0; i < RESULTS; i++) {
        tn_tensor *x = p.values[i ? pick(&p) : p.count - 1];
        results[i] = tn_detach(x);
        loss = tn_add(loss, tn_mean(tn_sin(x), TN_ALL_AXES, false));
    }
    tn_backward(loss);
    tn_no_grad();
    tn_subtract_(f->weight, tn_multiply(tn_grad(f->weight), tn_scalar_like(loss, 0.125)));
    for (int i = 0; i < 2; i++) {
        tn_tensor *part = view(&p, i ? f->state : inputs.values[0]);
        tn_copy_from(part, tn_tanh(tn_add(part, partner(&p, part))));
    }
    return tn_list_of((tn_tensors){results, RESULTS});
}

/* Everything that three calls give and change. */
static int observe(uint64_t seed, bool compiled, tn_tensor **seen) {
    program f = {.seed = seed,
                 .dtype = TN_F64,
                 .rows = seed % 3 ? 64 + (int64_t)seed % 41 : 4,
                 .columns = seed % 5 ? 24 : 3};
    tn_ints shape = TN_SHAPE(f.rows, f.columns);
    f.weight = variable(
        tn_multiply(noise(f.dtype, TN_SHAPE(f.columns, f.columns), 1), tn_scalar(0.25, f.dtype)));
    f.bias = variable(noise(f.dtype, TN_SHAPE(f.columns), 2));
    f.state = noise(f.dtype, shape, 3);
    tn_function *function = tn_function_new(run, &f, NULL);
    function = compiled ? tn_compile(function) : function;
    tn_manual_seed(seed);
    int count = 0;
    for (uint64_t call = 0; call < 3; call++) {
        tn_tensor *x = noise(f.dtype, shape, 10 + call),
                  *row = noise(f.dtype, TN_SHAPE(f.columns), 20 + call);
        tn_tensor *z =
            variable(tn_copy_in_order(noise(f.dtype, shape, 30 + call), (tn_order)(seed % 7 == 0)));
        tn_list *results = tn_invoke_all(function, TN_TENSORS(x, row, z));
        for (int i = 0; i < RESULTS; i++)
            seen[count++] = tn_list_at(results, i);
        seen[count++] = x;
        seen[count++] = tn_grad(z) ? tn_grad(z) : z;
    }
    seen[count++] = f.weight;
    seen[count++] = f.state;
    seen[count++] = tn_grad(f.bias) ? tn_grad(f.bias) : f.bias;
    tn_compile_info info = {.replays = 1};
    assert_ok(compiled ? tn_compile_stats(function, &info) : TN_OK);
    assert_ok(tn_pending_error());
    assert_true(info.replays > 0);
    return count;
}

TEST_CASE(compiled_equals_eager) {
    const char *asked = getenv("TENON_TEST_PROGRAMS");
    for (uint64_t seed = 0; seed < (asked ? strtoull(asked, NULL, 10) : 200); seed++) {
        tn_scope_begin();
        tn_tensor *expected[32], *found[32];
        assert_ok(tn_set_num_threads(1 + (int)(seed % 4)));
        int count = observe(seed, false, expected);
        observe(seed, true, found);
        for (int i = 0; i < count; i++)
            if (!tn_allclose(found[i], expected[i], 1e-9, 1e-11, false))
                fail_msg("program %llu differs in tensor %d", (unsigned long long)seed, i);
        assert_ok(tn_scope_end());
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED_TEST(compiled_equals_eager),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
