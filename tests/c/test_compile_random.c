/* Seeded random programs, with views, writes in place and gradients: compiled equals eager.
 * TENON_TEST_DEVICE names another device to compile them for. */
#include "support.h"

#include <stdlib.h>

enum { POOL = 64, INPUTS = 3, RESULTS = 3 };

typedef struct {
    uint64_t seed;
    tn_dtype dtype;
    int64_t columns;
    bool only_forward;                          /* the caller differentiates the results */
    tn_tensor *weight, *bias, *filters, *state; /* captured */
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

static tn_tensor *times(tn_tensor *x, double factor) {
    return tn_multiply(x, tn_scalar_like(x, factor));
}

/* Pointwise work in another dtype, which must round or wrap at every step as eager ops do. */
static tn_tensor *detour(pool *p, tn_tensor *x, tn_tensor *z) {
    static const tn_dtype dtypes[] = {TN_F16, TN_BF16, TN_F32, TN_I8, TN_I32, TN_I64, TN_BOOL};
    tn_dtype dtype = dtypes[below(p, 7)];
    tn_tensor *a = tn_astype(times(tn_sin(tn_add(x, tn_scalar_like(x, 0.3))), 20), dtype);
    if (dtype == TN_BOOL)
        return tn_where(tn_logical_xor(a, tn_less(z, tn_scalar_like(z, 0.3))), x, z);
    tn_tensor *b = below(p, 2) ? tn_full_like(a, 3, dtype) : tn_astype(tn_cos(tn_detach(z)), dtype);
    /* A sum of 16-bit gradients depends on its order, so none is asked for. */
    a = tn_detach(a);
    tn_tensor *y = tn_astype(tn_add(tn_multiply(tn_add(a, b), a), b), tn_dtype_of(x));
    return tn_multiply(times(y, 0.01), x);
}

static tn_tensor *complex_detour(pool *p, tn_tensor *x, tn_tensor *z) {
    tn_tensor *c = tn_astype(x, tn_dtype_of(x) == TN_F32 ? TN_C64 : TN_C128);
    tn_copy_from(tn_imag(c), z);
    tn_tensor *y = tn_multiply(below(p, 2) ? tn_conj(c) : c, tn_exp(times(tn_sin(x), 0.5)));
    y = tn_multiply(y, below(p, 2) ? tn_conj(tn_mean(c, TN_ALL_AXES, false)) : c);
    return tn_tanh(below(p, 2) ? tn_real(y) : tn_imag(tn_conj(y)));
}

/* The last two axes as pictures of one channel. */
static tn_tensor *convolve(pool *p, const program *f, tn_tensor *x) {
    int64_t height = tn_size(x, -2) % 2 || below(p, 2) ? tn_size(x, -2) : 2;
    x = tn_reshape(x, TN_SHAPE(-1, 1, height, tn_size(x, -1)));
    tn_tensor *y = tn_tanh(tn_conv2d(x, f->filters, NULL, TN_CONV2D(.padding = {1, 1})));
    if (below(p, 2))
        y = tn_avg_pool2d(y, TN_SHAPE(3, 3), TN_AVG_POOL2D(.stride = {1, 1}, .padding = {1, 1}));
    else
        y = tn_add(y, tn_max_pool2d(tn_detach(y), TN_SHAPE(1, tn_size(y, -1)), NULL));
    return tn_reshape(tn_mean(y, TN_AXES(1), false), TN_SHAPE(-1, tn_size(x, -1)));
}

/* A recurrent cell over a few rows, unrolled. */
static tn_tensor *recur(pool *p, const program *f, tn_tensor *x) {
    x = tn_reshape(x, TN_SHAPE(-1, f->columns));
    int64_t size = tn_size(x, 0), rows = 1 + below(p, size < 20 ? size : 20);
    int64_t step = below(p, 2) ? rows : below(p, 3);
    tn_tensor *h = tn_narrow(x, 0, 0, rows);
    for (int64_t turn = 0, turns = 3 + below(p, 3); turn < turns; turn++) {
        tn_tensor *part = tn_narrow(x, 0, turn * step % (size - rows + 1), rows);
        h = tn_tanh(
            tn_add(tn_linear(h, f->weight, f->bias), step % 2 ? tn_matmul(part, f->weight) : part));
    }
    return h;
}

static tn_tensor *energy(tn_tensor *const *inputs, void *context) {
    (void)context;
    return tn_sum(tn_sin(tn_multiply(tn_tanh(inputs[0]), inputs[0])), TN_ALL_AXES, false);
}

static tn_tensor *transform(pool *p, tn_tensor *x) {
    tn_function *f = tn_function_of(energy, NULL);
    f = below(p, 2) ? tn_func_checkpoint(f) : f;
    if (below(p, 3) == 0)
        return tn_tanh(tn_list_at(tn_func_hvp(f, TN_TENSORS(x), TN_TENSORS(tn_cos(x))), 0));
    f = tn_func_grad(f, NULL);
    return tn_invoke(tn_rank(x) && below(p, 2) ? tn_func_vmap(f, NULL) : f, TN_TENSORS(x));
}

/* What models are made of, on a tensor of two axes or more. */
static tn_tensor *layer(pool *p, const program *f, tn_tensor *x) {
    bool wide = tn_size(x, -1) == f->columns, small = tn_size(x, -2) < 120;
    switch (below(p, 6)) {
    case 0:
        return convolve(p, f, x);
    case 1:
        return small ? tn_scaled_dot_product_attention(x, tn_sin(x), x,
                                                       TN_ATTENTION(.is_causal = below(p, 2)))
                     : x;
    case 2:
        return tn_layer_norm(x, TN_SHAPE(tn_size(x, -1)), wide ? f->bias : NULL,
                             wide && below(p, 2) ? f->bias : NULL, TN_LAYER_NORM(.eps = 0.5));
    case 3:
        return tn_size(x, -1) < 120 ? tn_tanh(times(tn_matmul(tn_matrix_transpose(x), tn_sin(x)),
                                                    1 / (double)tn_size(x, -2)))
                                    : x;
    default:
        return wide ? recur(p, f, x) : tn_log_softmax(x, -1);
    }
}

static tn_tensor *compute(pool *p, const program *f, tn_tensor *x) {
    tn_tensor *z = partner(p, x);
    bool wide = tn_rank(x) > 0 && tn_size(x, -1) == f->columns;
    tn_ints axis = tn_rank(x) ? TN_AXES(below(p, 3) ? -1 : 0) : TN_NO_AXES;
    switch (below(p, 23)) {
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
        return tn_rank(x) ? tn_take(x, tn_zeros(TN_SHAPE(tn_size(x, 0)), TN_I64), 0) : tn_copy(x);
    case 11:
        return f->dtype == TN_F64 ? detour(p, x, z) : x; /* f32 errors would flip its roundings */
    case 12:
        return complex_detour(p, x, z);
    case 13:
        return transform(p, x);
    case 14:
        return tn_subtract(x, tn_max(tn_detach(tn_add(x, z)), axis, true));
    case 15:
        z = tn_to(z, tn_device_of(x));
        return tn_mean(tn_copy(tn_broadcast_to(z, tn_shape(x))), axis, true);
    case 16:
    case 17:
    case 18:
    case 19:
        return tn_rank(x) > 1 ? layer(p, f, x) : tn_copy(x);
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

static tn_tensor *loss_of(const program *f, tn_tensor *const *results, int count) {
    tn_tensor *loss = tn_mean(f->weight, TN_ALL_AXES, false);
    for (int i = 0; i < count; i++)
        loss = tn_add(loss, tn_mean(tn_sin(results[i]), TN_ALL_AXES, false));
    return loss;
}

/* Some of the results, and on some calls the square of their gradient. */
static void differentiate(const program *f, const tn_list *results, int call) {
    tn_tensor *loss = loss_of(f, tn_list_outputs(results).values, 1 + (int)(f->seed % RESULTS));
    tn_tensor *slope;
    if (call == 1) {
        assert_ok(tn_autograd_grad(TN_TENSORS(loss), TN_TENSORS(f->weight), &slope,
                                   TN_BACKWARD(.create_graph = true)));
        loss = tn_add(loss, tn_mean(tn_square(slope), TN_ALL_AXES, false));
    }
    tn_backward(loss);
}

static tn_list *run(tn_tensors inputs, void *context) {
    const program *f = context;
    pool p = {.state = f->seed,
              .count = INPUTS + 1,
              .values = {inputs.values[0], inputs.values[1], f->state, inputs.values[2]}};
    if (below(&p, 2) && !f->only_forward)
        tn_set_grad(f->weight, NULL);
    for (int64_t turns = 5 + below(&p, 30); turns > 0; turns--)
        take_turn(&p, f);
    tn_tensor *results[RESULTS];
    for (int i = 0; i < RESULTS; i++)
        results[i] = p.values[i ? pick(&p) : p.count - 1];
    if (f->only_forward)
        return tn_list_of((tn_tensors){results, RESULTS});
    tn_tensor *loss = loss_of(f, results, RESULTS);
    tn_backward(loss);
    for (int i = 0; i < RESULTS; i++)
        results[i] = tn_detach(results[i]);
    tn_no_grad();
    tn_subtract_(f->weight, tn_multiply(tn_grad(f->weight), tn_scalar_like(loss, 0.125)));
    for (int i = 0; i < 2; i++) {
        tn_tensor *part = view(&p, i ? f->state : inputs.values[0]);
        tn_copy_from(part, tn_tanh(tn_add(part, partner(&p, part))));
    }
    return tn_list_of((tn_tensors){results, RESULTS});
}

static tn_ints shape_for(uint64_t seed, int64_t sizes[3]) {
    sizes[0] = 2 + (int64_t)seed % 13;
    sizes[1] = seed % 3 ? 64 + (int64_t)seed % 41 : 4;
    sizes[2] = seed % 5 ? 24 : 3;
    if (seed % 11 > 3)
        return (tn_ints){sizes + 1, 2};
    sizes[1] = sizes[1] / 4 + 1;
    return (tn_ints){sizes, 3};
}

static tn_tensor *noise_here(tn_dtype dtype, tn_ints shape, uint64_t seed) {
    tn_device device = tn_current_device();
    assert_ok(tn_use_device(TN_CPU));
    tn_tensor *t = noise(dtype, shape, seed);
    assert_ok(tn_use_device(device));
    return tn_to(t, device);
}

/* Everything that three calls give and change. Sets `*replayed` if that is given, by compiling. */
static int observe(uint64_t seed, tn_dtype dtype, bool only_forward, bool *replayed,
                   tn_tensor **seen) {
    int64_t sizes[3];
    tn_ints shape = shape_for(seed, sizes);
    program f = {.seed = seed, .dtype = dtype, .columns = sizes[2], .only_forward = only_forward};
    f.weight = variable(times(noise_here(dtype, TN_SHAPE(f.columns, f.columns), 1), 0.25));
    f.bias = variable(noise_here(dtype, TN_SHAPE(f.columns), 2));
    f.filters = variable(times(noise_here(dtype, TN_SHAPE(2, 1, 3, 3), 4), 0.5));
    f.state = noise_here(dtype, shape, 3);
    tn_function *function = tn_function_new(run, &f, NULL);
    function = replayed ? tn_compile(function) : function;
    tn_manual_seed(seed);
    int count = 0;
    for (int call = 0; call < 3; call++) {
        /* The arguments move in their storage, and may lie in each other or in the state. */
        tn_tensor *store =
            tn_stack(TN_TENSORS(f.state, noise_here(dtype, shape, 10 + (uint64_t)call)), 0);
        tn_tensor *x = seed % 17 ? tn_select(store, 0, call % 2) : tn_flip(f.state, TN_AXES(0));
        tn_tensor *row = seed % 19 < 3
                             ? tn_select(shape.count > 2 ? tn_select(x, 0, 1) : x, 0, 1)
                             : noise_here(dtype, TN_SHAPE(f.columns), 20 + (uint64_t)call);
        tn_tensor *z = variable(tn_copy_in_order(noise_here(dtype, shape, 30 + (uint64_t)call),
                                                 (tn_order)(seed % 7 == 0)));
        tn_list *results =
            tn_invoke_all(function, TN_TENSORS(x, row, only_forward && seed % 2 ? tn_tanh(z) : z));
        if (only_forward)
            differentiate(&f, results, call);
        for (int i = 0; i < RESULTS; i++)
            seen[count++] = tn_list_at(results, i);
        seen[count++] = store;
        seen[count++] = tn_grad(z) ? tn_grad(z) : z;
    }
    seen[count++] = f.weight;
    seen[count++] = f.state;
    seen[count++] = tn_grad(f.bias) ? tn_grad(f.bias) : f.bias;
    seen[count++] = tn_grad(f.filters) ? tn_grad(f.filters) : f.filters;
    seen[count++] = tn_grad(f.weight);
    tn_compile_info info;
    if (replayed && tn_compile_stats(function, &info) == TN_OK)
        *replayed = info.replays > 0;
    assert_ok(tn_pending_error());
    return count;
}

static uint64_t setting(const char *name, uint64_t usual) {
    return getenv(name) ? strtoull(getenv(name), NULL, 10) : usual;
}

/* Returns the share of the programs that were replayed. */
static double compare_programs(bool only_forward) {
    tn_device device;
    const char *name = getenv("TENON_TEST_DEVICE");
    assert_ok(tn_device_named(name ? name : "cpu", &device));
    uint64_t first = setting("TENON_TEST_FIRST_PROGRAM", 0),
             programs = setting("TENON_TEST_PROGRAMS", 200), replays = 0;
    for (uint64_t seed = first; seed < first + programs; seed++) {
        tn_scope_begin();
        tn_tensor *expected[32], *found[32];
        tn_dtype dtype = seed % 23 < 5 ? TN_F32 : TN_F64;
        double tolerance = dtype == TN_F32 ? 1e-4 : 1e-11;
        assert_ok(tn_set_num_threads(1 + (int)(seed % 4)));
        int count = observe(seed, dtype, only_forward, NULL, expected);
        assert_ok(tn_use_device(device));
        bool replayed = false;
        observe(seed, dtype, only_forward, &replayed, found);
        replays += replayed;
        for (int i = 0; i < count; i++)
            if (!tn_allclose(tn_to(found[i], TN_CPU), expected[i], dtype == TN_F32 ? 1e-3 : 1e-9,
                             tolerance, false))
                fail_msg("program %llu differs in tensor %d", (unsigned long long)seed, i);
        assert_ok(tn_scope_end());
    }
    return (double)replays / (double)programs;
}

TEST_CASE(compiled_equals_eager) {
    assert_true(compare_programs(false) == 1);
}

/* One that returns a view of an argument, or has a transform and an argument with a history, runs
 * as it is. */
TEST_CASE(differentiated_from_outside_it_equals_eager_too) {
    double share = compare_programs(true);
    assert_true(share > 0.5 || getenv("TENON_TEST_PROGRAMS"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED_TEST(compiled_equals_eager),
        SCOPED_TEST(differentiated_from_outside_it_equals_eager_too),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
