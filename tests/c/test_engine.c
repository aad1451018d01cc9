/* The loop engine against a plain interpreter, on seeded random programs and layouts. The values
 * are small integers, so that every result is exact in every dtype and order of summing. */
#include "support.h"

#include "backend/cpu/cpu.h"
#include "core/memory.h"
#include "kernel/emit.h"

#include <complex.h>
#include <stdlib.h>
#include <string.h>

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

static uint64_t random_state;

static int64_t below(int64_t limit) {
    random_state = random_state * 6364136223846793005U + 1442695040888963407U;
    return (int64_t)(random_state >> 33) % limit;
}

static tn_dtype random_dtype(void) {
    static const tn_dtype dtypes[] = {TN_F32, TN_F32, TN_F32,  TN_F32, TN_F64, TN_I8,
                                      TN_I64, TN_F16, TN_BF16, TN_C64, TN_C128};
    return dtypes[below(COUNT(dtypes))];
}

static tn_status launch(const tn_program *program, tn_tensors inputs, tn_tensors outputs) {
    return tn_cpu_program(&(tn_launch){TN_PRIMITIVE_PROGRAM, "test", program,
                                       tn_program_size(program), inputs, outputs});
}

/* A tensor whose axes may be permuted, reversed and spaced apart. Its gaps hold values too. */
static tn_tensor *random_tensor(const tn_dims *shape, tn_dtype dtype) {
    int64_t order[TN_MAX_RANK], strides[TN_MAX_RANK], size = 1, offset = 0;
    bool plain = below(2), permuted = !plain && below(2);
    for (int i = 0; i < shape->rank; i++) {
        int64_t other = permuted ? below(i + 1) : i;
        order[i] = other == i ? i : order[other];
        order[other] = i;
    }
    for (int i = shape->rank - 1; i >= 0; i--) {
        int64_t axis = order[i], length = shape->sizes[axis];
        size = plain || below(6) ? size : i == shape->rank - 1 ? 2 * size : size + 3;
        strides[axis] = plain || below(6) ? size : -size;
        offset += strides[axis] < 0 && length ? (length - 1) * size : 0;
        size *= length;
    }
    tn_tensor *base = tn_empty(TN_SHAPE(size), dtype);
    bool is_complex = tn_isdtype(dtype, TN_KIND_COMPLEX);
    char choices[7][16];
    for (int i = 0; i < 7; i++) {
        tn_number value = tn_complex_number(i - 3, is_complex ? i % 3 - 1 : 0);
        assert_ok(tn_store_number("test", choices[i], dtype, value));
    }
    int64_t itemsize = tn_itemsize(dtype);
    for (int64_t i = 0; i < size; i++)
        memcpy(tn_address(base) + i * itemsize, choices[below(7)], (size_t)itemsize);
    tn_tensor *view = tn_tensor_view(base, tn_dims_ints(shape), strides, offset);
    view->conj = is_complex && below(3) == 0;
    return tn_result(view);
}

/* The values of `t`, broadcast to `shape`, in row-major order. */
static void read_values(tn_tensor *t, const tn_dims *shape, int64_t count, double complex *values) {
    int64_t position[TN_MAX_RANK] = {0}, offset = 0, itemsize = tn_itemsize(t->dtype);
    for (int64_t i = 0; i < count; i++) {
        tn_number value = tn_load_number(tn_address(t) + offset * itemsize, t->dtype);
        values[i] = tn_number_to_double(value) + (t->conj ? -value.imag : value.imag) * I;
        for (int axis = shape->rank - 1; axis >= 0; axis--) {
            int own = axis - (shape->rank - t->rank);
            int64_t stride = own < 0 || t->shape[own] == 1 ? 0 : t->strides[own];
            offset += stride;
            if (++position[axis] < shape->sizes[axis])
                break;
            offset -= position[axis] * stride;
            position[axis] = 0;
        }
    }
}

typedef struct {
    tn_dims shape;
    int64_t count, length;
    tn_program program;
    int input_count;
    tn_tensor *inputs[TN_MAX_PROGRAM_INPUTS];
    /* By register: */
    double complex *values[TN_MAX_INSTRUCTIONS];
    double bounds[TN_MAX_INSTRUCTIONS];
    bool per_row[TN_MAX_INSTRUCTIONS];
    int evaluated;
} trial;

static double complex apply(const tn_instruction *op, double complex x, double complex z,
                            double complex w) {
    switch (op->code) {
    case TN_CONSTANT:
        return op->constant;
    case TN_CAST:
        return tn_isdtype(op->dtype, TN_KIND_COMPLEX) ? x : creal(x);
    case TN_CONJ:
        return conj(x);
    case TN_OP_negative:
        return -x;
    case TN_OP_add:
        return x + z;
    case TN_OP_subtract:
        return x - z;
    case TN_OP_multiply:
        return x * z;
    case TN_OP_equal:
        return x == z;
    default:
        return x != 0 ? z : w;
    }
}

static void fold_rows(const trial *t, bool sum, const double complex *x, double complex *y) {
    for (int64_t row = 0; row < t->count; row += t->length) {
        double total = sum ? 0 : -INFINITY;
        for (int64_t i = row; i < row + t->length; i++)
            total = sum ? total + creal(x[i]) : fmax(total, creal(x[i]));
        for (int64_t i = row; i < row + t->length; i++)
            y[i] = total;
    }
}

static void evaluate_new_instructions(trial *t) {
    for (; t->evaluated < t->program.count; t->evaluated++) {
        int r = t->evaluated;
        const tn_instruction *op = &t->program.instructions[r];
        const uint8_t *args = op->args;
        double complex *y = t->values[r] = calloc((size_t)t->count, sizeof *y);
        t->per_row[r] = op->code != TN_INDEX;
        if (op->code == TN_LOAD) {
            tn_tensor *input = t->inputs[args[0]];
            read_values(input, &t->shape, t->count, y);
            t->per_row[r] = input->rank == 0 || input->shape[input->rank - 1] == 1;
        } else if (op->code == TN_ROW_SUM || op->code == TN_ROW_MAX) {
            fold_rows(t, op->code == TN_ROW_SUM, t->values[args[0]], y);
        } else {
            for (int64_t i = 0; i < t->count; i++)
                y[i] = op->code == TN_INDEX ? (double)(i % t->length)
                                            : apply(op, t->values[args[0]][i],
                                                    t->values[args[1]][i], t->values[args[2]][i]);
            for (int k = 0; k < tn_instruction_arity(op); k++)
                t->per_row[r] &= t->per_row[args[k]];
        }
        t->bounds[r] = 0;
        for (int64_t i = 0; i < t->count; i++) {
            double size = fabs(creal(y[i])) + fabs(cimag(y[i]));
            t->bounds[r] = size > t->bounds[r] ? size : t->bounds[r];
        }
    }
}

static tn_dtype dtype_of(const trial *t, tn_register r) {
    return t->program.instructions[r].dtype;
}

static bool holds(tn_dtype dtype, double bound) {
    return bound <= (tn_itemsize(dtype) <= 2 ? 127 : 1 << 23);
}

static void emit_arithmetic(trial *t, tn_register a, tn_register b, bool may_multiply) {
    static const tn_opcode codes[] = {TN_OP_add, TN_OP_subtract, TN_OP_multiply};
    tn_opcode code = codes[below(may_multiply ? 3 : 2)];
    bool swapped = below(2);
    tn_emit(&t->program, code, swapped ? b : a, swapped ? a : b, 0);
}

/* Emits nothing where the draw would not be exact. */
static void emit_random(trial *t, bool with_rows) {
    tn_program *program = &t->program;
    tn_register a = program->count - 1 - (int)below(program->count < 3 ? program->count : 3);
    tn_register b = (int)below(program->count);
    tn_dtype dtype = dtype_of(t, a), other = random_dtype();
    double x = t->bounds[a], z = t->bounds[b];
    if (dtype == TN_BOOL || !holds(dtype, x + z + 2))
        return;
    bool folds = with_rows && tn_isdtype(dtype, TN_KIND_FLOAT);
    switch (below(12)) {
    case 0:
        if (holds(other, x))
            CAST(a, other);
        break;
    case 1:
        CONJ(NEG(a));
        break;
    case 2:
    case 3:
        emit_arithmetic(t, a, tn_emit_constant(program, 2, dtype), holds(dtype, 2 * x));
        break;
    case 4:
        b = CAST(b, dtype);
        WHERE(EQ(a, b), NEG(a), b);
        break;
    case 5:
    case 6:
        if (folds && holds(TN_F32, x * (double)t->length) && tn_itemsize(dtype) > 2)
            ROW_SUM(a);
        break;
    case 7:
        if (folds)
            ROW_MAX(a);
        break;
    case 8:
        if (with_rows && holds(dtype, x + (double)t->length))
            SUB(a, CAST(tn_emit_index(program), dtype));
        break;
    default:
        emit_arithmetic(t, a, CAST(b, dtype), holds(dtype, x * z));
    }
    evaluate_new_instructions(t);
}

/* The first input has the whole shape; the others may be broadcast. */
static void add_input(trial *t, tn_dtype dtype) {
    tn_dims shape = t->shape;
    if (t->input_count && below(2)) {
        shape.rank = (int)below(t->shape.rank + 1);
        for (int i = 0; i < shape.rank; i++)
            shape.sizes[i] = below(3) ? t->shape.sizes[t->shape.rank - shape.rank + i] : 1;
    }
    t->inputs[t->input_count] = random_tensor(&shape, dtype);
    tn_emit_load(&t->program, t->input_count++, dtype);
    evaluate_new_instructions(t);
}

/* A new tensor for register `r`, or an input that suits it and is not yet `taken`. */
static tn_tensor *random_output(trial *t, tn_register r, bool with_rows, unsigned *taken) {
    tn_dims shape = t->shape;
    if (with_rows && t->per_row[r] && shape.rank && below(4))
        shape.sizes[shape.rank - 1] = 1;
    for (int k = 0; k < t->input_count; k++)
        if (!(*taken >> k & 1) && t->inputs[k]->dtype == dtype_of(t, r) &&
            tn_ints_equal(tn_shape(t->inputs[k]), tn_dims_ints(&shape)) && below(2)) {
            *taken |= 1U << k;
            return t->inputs[k];
        }
    return dtype_of(t, r) == TN_BOOL ? tn_empty(tn_dims_ints(&shape), TN_BOOL)
                                     : random_tensor(&shape, dtype_of(t, r));
}

static void run_trial(uint64_t seed, tn_ints shape) {
    random_state = seed * 0x9e3779b97f4a7c15U;
    tn_scope_begin();
    trial t = {.count = 1, .length = shape.count ? shape.values[shape.count - 1] : 1};
    tn_dims_set(&t.shape, shape);
    for (int i = 0; i < shape.count; i++)
        t.count *= shape.values[i];
    tn_dtype dtype = random_dtype();
    tn_program_begin(&t.program, dtype);
    for (int64_t inputs = 1 + below(3); inputs > 0; inputs--)
        add_input(&t, below(4) ? dtype : random_dtype());
    bool with_rows = below(2);
    for (int64_t draws = below(3) ? below(12) : below(2); draws > 0; draws--)
        emit_random(&t, with_rows);

    tn_tensor *outputs[3];
    int output_count = below(2) ? 1 : 2 + (int)below(2);
    unsigned taken = 0;
    for (int k = 0; k < output_count; k++) {
        tn_register r = k ? (int)below(t.program.count) : t.program.count - 1;
        tn_emit_store(&t.program, r);
        outputs[k] = random_output(&t, r, with_rows, &taken);
    }
    assert_ok(launch(&t.program, (tn_tensors){t.inputs, t.input_count},
                     (tn_tensors){outputs, output_count}));

    double complex *actual = malloc((size_t)t.count * sizeof *actual);
    for (int k = 0; k < output_count; k++) {
        const double complex *expected = t.values[t.program.outputs[k]];
        read_values(outputs[k], &t.shape, t.count, actual);
        for (int64_t i = 0; i < t.count; i++)
            if (actual[i] != expected[i])
                fail_msg("seed %llu, shape %s: element %lld of output %d is %g, not %g",
                         (unsigned long long)seed, tn_ints_text(shape).text, (long long)i, k,
                         creal(actual[i]), creal(expected[i]));
    }
    free(actual);
    for (int r = 0; r < t.evaluated; r++)
        free(t.values[r]);
    assert_ok(tn_scope_end());
}

/* TENON_TEST_SCALE multiplies the number of trials, for a longer search. */
static uint64_t trials(uint64_t usual) {
    const char *scale = getenv("TENON_TEST_SCALE");
    return usual * (scale ? strtoull(scale, NULL, 10) : 1);
}

TEST_CASE(random_programs_on_small_shapes) {
    static const int64_t sizes[] = {1, 1, 2, 3, 4, 5, 7, 10, 16, 17, 33, 70, 129, 600};
    for (uint64_t seed = 1; seed <= trials(1000); seed++) {
        random_state = seed;
        int64_t shape[6], count = 1;
        int rank = (int)below(7);
        for (int i = rank - 1; i >= 0; i--) {
            shape[i] = sizes[below(COUNT(sizes))];
            shape[i] = count * shape[i] > 2500 ? 1 + (count < 1250) : shape[i];
            count *= shape[i];
        }
        run_trial(seed, (tn_ints){shape, rank});
    }
}

TEST_CASE(random_programs_on_several_threads) {
    const tn_ints shapes[] = {
        TN_SHAPE(70001),       TN_SHAPE(2, 66003),
        TN_SHAPE(17, 4201),    TN_SHAPE(9001, 3),
        TN_SHAPE(150, 203),    TN_SHAPE(3, 131, 133),
        TN_SHAPE(9, 65, 7, 9), TN_SHAPE(2, 2, 3, 2, 2, 2, 5, 2, 2, 2, 3, 2, 2)};
    int before = tn_get_num_threads();
    for (uint64_t seed = 0; seed < trials(40); seed++) {
        assert_ok(tn_set_num_threads(1 + (int)(seed % 3)));
        run_trial(seed, shapes[seed % COUNT(shapes)]);
    }
    assert_ok(tn_set_num_threads(before));
}

/* Stores x minus the maximum of its row, the sum of that, and the maximum. */
static void emit_centring(tn_program *program, tn_dtype dtype) {
    tn_program_begin(program, dtype);
    tn_register x = tn_emit_load(program, 0, dtype), centred = SUB(x, ROW_MAX(x));
    tn_emit_store(program, centred);
    tn_emit_store(program, ROW_SUM(centred));
    tn_emit_store(program, ROW_MAX(x));
}

TEST_CASE(empty_rows_give_the_identities) {
    tn_program program;
    emit_centring(&program, TN_F32);
    tn_tensor *x = tn_empty(TN_SHAPE(3, 0), TN_F32), *y = tn_empty(TN_SHAPE(3, 0), TN_F32);
    tn_tensor *sum = noise(TN_F32, TN_SHAPE(3, 1), 1), *max = noise(TN_F32, TN_SHAPE(3, 1), 2);
    assert_ok(launch(&program, TN_TENSORS(x), TN_TENSORS(y, sum, max)));
    assert_values(sum, 0, 0, 0, 0);
    assert_values(max, 0, -INFINITY, -INFINITY, -INFINITY);
}

TEST_CASE(row_max_spreads_nan_from_any_place) {
    tn_program program;
    for (tn_dtype dtype = TN_F32; dtype <= TN_F64; dtype++)
        for (int64_t length = 1; length < 100; length += 7) {
            emit_centring(&program, dtype);
            tn_tensor *x = noise(dtype, TN_SHAPE(length + 1, length), 3);
            for (int64_t i = 0; i < length; i++)
                assert_ok(tn_store_number("test",
                                          tn_address(x) + i * (length + 1) * tn_itemsize(dtype),
                                          dtype, tn_float(NAN)));
            tn_tensor *sum = tn_empty(TN_SHAPE(length + 1, 1), dtype);
            tn_tensor *max = tn_empty(TN_SHAPE(length + 1, 1), dtype);
            assert_ok(launch(&program, TN_TENSORS(x), TN_TENSORS(x, sum, max)));
            for (int64_t i = 0; i <= length; i++)
                assert_int_equal(isnan(value_of(max, i)) != 0, i < length);
        }
}

TEST_CASE(long_rows_sum_accurately_in_place) {
    enum { LENGTH = 3000001 };
    tn_program program;
    emit_centring(&program, TN_F32);
    tn_tensor *x = tn_empty(TN_SHAPE(LENGTH), TN_F32);
    tn_tensor *sum = tn_empty(TN_SHAPE(1), TN_F32), *max = tn_empty(TN_SHAPE(1), TN_F32);
    for (int64_t i = 0; i < LENGTH; i++)
        ((float *)tn_address(x))[i] = i == LENGTH - 1 ? 0.1f : 0;
    assert_ok(launch(&program, TN_TENSORS(x), TN_TENSORS(x, sum, max)));
    assert_values(sum, 5e-7, -(LENGTH - 1) * (double)0.1f);
    assert_values(max, 0, 0.1f);
    assert_true(value_of(x, 0) == -0.1f && value_of(x, LENGTH - 1) == 0);
}

TEST_CASE(a_counter_updated_in_place_is_read_before_it_moves) {
    tn_program storage, *program = &storage;
    tn_program_begin(program, TN_F32);
    tn_register x = tn_emit_load(program, 0, TN_F32), step = tn_emit_load(program, 1, TN_F32);
    tn_emit_store(program, ADD(step, K(1)));
    tn_emit_store(program, MUL(x, step));
    tn_tensor *values = noise(TN_F32, TN_SHAPE(100000), 4), *counter = tn_scalar(2, TN_F32);
    double last = value_of(values, 99999);
    assert_ok(launch(program, TN_TENSORS(values, counter), TN_TENSORS(counter, values)));
    assert_values(counter, 0, 3);
    assert_true(value_of(values, 99999) == 2 * last);
}

TEST_CASE(sixteen_bit_floats_round_only_in_casts_and_stores) {
    tn_program storage, *program = &storage;
    tn_program_begin(program, TN_F16);
    tn_register x = tn_emit_load(program, 0, TN_F16), more = ADD(x, K(1));
    tn_emit_store(program, SUB(more, x));
    tn_emit_store(program, SUB(CAST(CAST(more, TN_F32), TN_F16), x));
    tn_tensor *kept = tn_empty(TN_SHAPE(1), TN_F16), *rounded = tn_empty(TN_SHAPE(1), TN_F16);
    assert_ok(launch(program, TN_TENSORS(tn_scalar(2048, TN_F16)), TN_TENSORS(kept, rounded)));
    assert_values(kept, 0, 1);
    assert_values(rounded, 0, 0);
}

TEST_CASE(merged_arithmetic_rounds_after_each_operation) {
    tn_program storage, *program = &storage;
    tn_program_begin(program, TN_F32);
    tn_register x = tn_emit_load(program, 0, TN_F32);
    tn_emit_store(program, SUB(MUL(x, x), K(1)));
    tn_tensor *values = TENSOR(TN_F32, TN_SHAPE(2), 1 + 0x1p-13, 3);
    assert_ok(launch(program, TN_TENSORS(values), TN_TENSORS(values)));
    assert_values(values, 0, 0x1p-12, 8);
}

/* Every pattern of 16 bits occurs, signalling NaNs among them. */
TEST_CASE(a_transposing_copy_keeps_every_bit) {
    const tn_dtype dtypes[] = {TN_U8, TN_F16, TN_F32, TN_F64, TN_C128};
    const int64_t sides[][2] = {{259, 257}, {3, 1000}, {1000, 3}, {10, 70},
                                {70, 10},   {64, 64},  {512, 130}};
    for (int d = 0; d < COUNT(dtypes); d++)
        for (int s = 0; s < COUNT(sides); s++) {
            int64_t rows = sides[s][0], columns = sides[s][1], size = tn_itemsize(dtypes[d]);
            tn_tensor *x = tn_empty(TN_SHAPE(rows, columns), dtypes[d]);
            tn_tensor *y = tn_empty_on(TN_CPU, tn_shape(x), dtypes[d], TN_COLUMN_MAJOR);
            for (int64_t i = 0; i < x->count * size / 2; i++)
                ((uint16_t *)tn_address(x))[i] = (uint16_t)(i * 40503);
            ((uint8_t *)tn_address(x))[x->count * size - 1] |= 1;
            assert_ok(tn_cpu_copy(y, x));
            int differ = 0;
            for (int64_t i = 0; i < x->count; i++)
                differ |= 0 != memcmp(tn_address(y) + (i % columns * rows + i / columns) * size,
                                      tn_address(x) + i * size, (size_t)size);
            assert_false(differ);
        }
}

/* Tiles that follow each other read the same elements, and each must still write its own. */
TEST_CASE(a_transposing_copy_writes_every_repeat_of_a_broadcast) {
    for (int64_t length = 128; length <= 2048; length *= 2)
        for (int64_t rows = 3; rows <= 48; rows *= 4) {
            tn_tensor *base = tn_arange(0, 3 * rows * length, 1, TN_F32);
            tn_tensor *y = tn_full(TN_SHAPE(3, 2, rows, length), -1, TN_F32);
            const int64_t strides[] = {rows * length, 0, 1, rows};
            assert_ok(tn_cpu_copy(y, tn_result(tn_tensor_view(base, tn_shape(y), strides, 0))));
            int64_t wrong = 0;
            for (int64_t i = 0; i < y->count; i++) {
                int64_t at = i / y->strides[0] * strides[0] + i / length % rows + i % length * rows;
                wrong += ((float *)tn_address(y))[i] != (float)at;
            }
            assert_int_equal(wrong, 0);
        }
}

TEST_CASE(every_second_element_of_any_size_is_picked) {
    const tn_dtype dtypes[] = {TN_U8, TN_U16, TN_U32, TN_U64, TN_C128};
    for (int d = 0; d < COUNT(dtypes); d++) {
        tn_tensor *base = tn_empty(TN_SHAPE(255), dtypes[d]),
                  *y = tn_empty(TN_SHAPE(128), dtypes[d]);
        for (int64_t i = 0; i < base->count; i++)
            assert_ok(tn_store_number("test", tn_address(base) + i * tn_itemsize(dtypes[d]),
                                      dtypes[d], tn_int(i)));
        assert_ok(tn_cpu_copy(y, tn_result(tn_tensor_view(base, tn_shape(y), (int64_t[]){2}, 0))));
        for (int64_t i = 0; i < y->count; i++)
            assert_int_equal((int)value_of(y, i), 2 * i);
    }
}

TEST_CASE(an_output_larger_than_the_caches_is_whole) {
    enum { ROWS = 2051, COLUMNS = 2053 };
    tn_program storage, *program = &storage;
    tn_program_begin(program, TN_I64);
    tn_register row = tn_emit_load(program, 0, TN_I64);
    tn_emit_store(program, ADD(row, tn_emit_index(program)));
    tn_tensor *starts = tn_empty(TN_SHAPE(ROWS, 1), TN_I64);
    tn_tensor *y = tn_empty(TN_SHAPE(ROWS, COLUMNS), TN_I64);
    for (int64_t i = 0; i < ROWS; i++)
        ((int64_t *)tn_address(starts))[i] = i * COLUMNS;
    assert_ok(launch(program, TN_TENSORS(starts), TN_TENSORS(y)));
    const int64_t *values = (const int64_t *)tn_address(y);
    int64_t wrong = 0;
    for (int64_t i = 0; i < y->count; i++)
        wrong += values[i] != i;
    assert_int_equal(wrong, 0);
}

TEST_CASE(failures_are_errors) {
    tn_program program;
    emit_centring(&program, TN_F32);
    /* With a conversion, the registers of so long a row do not fit the stack. */
    tn_tensor *x = noise(TN_F16, TN_SHAPE(30000), 5);
    tn_tensor *sum = tn_empty(TN_SHAPE(1), TN_F32), *max = tn_empty(TN_SHAPE(1), TN_F32);
    assert_fails((tn_fail_allocation(1), launch(&program, TN_TENSORS(x), TN_TENSORS(x, sum, max))),
                 TN_ERROR_OUT_OF_MEMORY, "memory");
    emit_centring(&program, TN_I32);
    tn_tensor *n = tn_scalar(1, TN_I32);
    assert_fails(launch(&program, TN_TENSORS(n), TN_TENSORS(n, sum, max)),
                 TN_ERROR_UNSUPPORTED_DTYPE, "no kernel for i32");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SCOPED_TEST(random_programs_on_small_shapes),
        SCOPED_TEST(random_programs_on_several_threads),
        SCOPED_TEST(empty_rows_give_the_identities),
        SCOPED_TEST(row_max_spreads_nan_from_any_place),
        SCOPED_TEST(long_rows_sum_accurately_in_place),
        SCOPED_TEST(a_counter_updated_in_place_is_read_before_it_moves),
        SCOPED_TEST(sixteen_bit_floats_round_only_in_casts_and_stores),
        SCOPED_TEST(merged_arithmetic_rounds_after_each_operation),
        SCOPED_TEST(a_transposing_copy_keeps_every_bit),
        SCOPED_TEST(a_transposing_copy_writes_every_repeat_of_a_broadcast),
        SCOPED_TEST(every_second_element_of_any_size_is_picked),
        SCOPED_TEST(an_output_larger_than_the_caches_is_whole),
        SCOPED_TEST(failures_are_errors),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
