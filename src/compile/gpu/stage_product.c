/* The stages of a joint kernel that are products and sums: choosing their tiles. */
#include "compile/gpu/joint.h"
#include "kernel/matmul.h"
#include "kernel/reduce.h"

#include <inttypes.h>
#include <math.h>

enum { WARP = 32, SCHEDULERS = 4, VECTOR = 4, MOST_PARTS = 64, NEAR_CYCLES = 30, FAR_CYCLES = 300 };

/* A factor, and the side of the result that it gives. */
typedef struct {
    int operand; /* -1 for the ones that make a product a sum */
    tn_extent size;
    int64_t across, along; /* strides: of that side, and of the summed axis */
    int tile;
    bool adjacent, packed; /* a tile's entries move as one; or else a step's */
} factor;

typedef struct {
    const tn_stage *stage;
    factor left, right;
    tn_extent depth;
    int step, parts;
    int64_t share; /* of the summed axis, for each part */
} product;

static factor factor_of(const tn_stage *stage, int k, int summed) {
    const tn_operand *x = &stage->command->operands[k];
    return (factor){.operand = k,
                    .size = tn_extent_of(stage, x, !summed),
                    .across = x->strides[!summed],
                    .along = x->strides[summed]};
}

static product product_of(const tn_stage *stage) {
    const tn_command *command = stage->command;
    if (command->primitive == TN_PRIMITIVE_REDUCE)
        return (product){.stage = stage,
                         .left = {.operand = -1, .size = {1, 1, 0}},
                         .right = factor_of(stage, 0, 0),
                         .depth = tn_extent_of(stage, command->operands, 0)};
    const bool *transposed = ((const tn_matmul_params *)command->params)->transposed;
    return (product){.stage = stage,
                     .left = factor_of(stage, 0, !transposed[0]),
                     .right = factor_of(stage, 1, transposed[1]),
                     .depth = tn_extent_of(stage, command->operands, !transposed[0])};
}

static void set_tile(const product *p, factor *f, int tile) {
    f->tile = tile;
    f->adjacent = f->operand >= 0 && tn_divides(tile, f->size) &&
                  tn_can_pack(p->stage, f->operand, tile, f->across, f->along);
    f->packed = f->operand >= 0 && tn_divides(VECTOR, p->depth) &&
                tn_can_pack(p->stage, f->operand, VECTOR, f->along, f->across);
}

static void set_plan(product *p, int rows, int columns, int parts) {
    set_tile(p, &p->left, rows);
    set_tile(p, &p->right, columns);
    p->step = p->left.packed || p->right.packed ? VECTOR : 1;
    p->share = tn_ceiling(tn_ceiling(p->depth.most, parts), p->step) * p->step;
    p->parts = (int)tn_ceiling(p->depth.most, p->share);
}

static int64_t tiles_of(const factor *f) {
    return tn_ceiling(f->size.most, f->tile);
}

static int64_t tasks_of(const product *p) {
    return tiles_of(&p->left) * tiles_of(&p->right) * p->parts;
}

static int64_t scratch_bytes(const product *p) {
    return p->parts == 1 ? 0
                         : p->parts * p->left.size.most * p->right.size.most *
                               tn_itemsize(tn_outputs_of(p->stage->command)->dtype);
}

/* The places of the summed axis whose loads are under way together. */
static int unrolled_depth(const product *p) {
    return p->left.tile * p->right.tile > 4 ? 8 : 16;
}

static bool is_far(const product *p, const factor *f) {
    return f->operand >= 0 && !p->stage->operands[f->operand].near;
}

static double loads_of(const factor *f) {
    return f->operand < 0 ? 0
           : f->adjacent || f->packed
               ? (double)f->tile / (double)(f->packed ? VECTOR : tn_least(f->tile, VECTOR))
               : f->tile;
}

/* Roughly. A warp's instruction takes one of the schedulers for a cycle, and each value that it
 * loads takes shared memory for one. */
static double cycles_of(const product *p) {
    double warps = (double)tn_ceiling(tasks_of(p), WARP), share = (double)p->share;
    double tile = p->left.tile * p->right.tile,
           instructions = tile + loads_of(&p->left) + loads_of(&p->right);
    double values = (p->left.operand < 0 ? 0 : p->left.tile) + p->right.tile;
    double busy =
        share * fmax(instructions * ceil(warps / SCHEDULERS), values * warps) + tile * warps;
    double wait = is_far(p, &p->left) || is_far(p, &p->right) ? FAR_CYCLES : NEAR_CYCLES;
    double alone = (double)tn_ceiling(tasks_of(p), p->stage->threads) *
                   (share * fmax(1.5 * instructions, 4) + ceil(share / unrolled_depth(p)) * wait +
                    2 * NEAR_CYCLES);
    double finish = 3 * NEAR_CYCLES + 4.0 * p->parts + (double)scratch_bytes(p) / (4 * WARP);
    /* The warps that it leaves free can start on another stage. */
    double held = fmin(warps * WARP / p->stage->threads, 1) * alone;
    return fmax(busy, alone) + (fmin(busy, alone) + held) / 4 + (p->parts > 1 ? finish : 0);
}

static product choose_plan(const tn_stage *stage) {
    product p = product_of(stage), best = p;
    double least = INFINITY;
    for (int rows = 1; rows <= 2 * VECTOR && rows <= p.left.size.most; rows *= 2)
        for (int columns = 1; columns <= VECTOR && columns <= p.right.size.most; columns *= 2)
            for (int parts = 1; parts <= MOST_PARTS; parts *= 2) {
                set_plan(&p, rows, columns, parts);
                if (scratch_bytes(&p) <= stage->scratch_room && cycles_of(&p) < least) {
                    least = cycles_of(&p);
                    best = p;
                }
            }
    return best;
}

static void define(FILE *source, const char *prefix, const char *suffix, int64_t value) {
    char name[32];
    (void)snprintf(name, sizeof name, "%s%s", prefix, suffix);
    tn_gpu_define(source, name, "%" PRId64, value);
}

static void define_factor(FILE *source, const char *name, const factor *f) {
    define(source, name, "_OPERAND", f->operand);
    define(source, name, "_ACROSS", f->across);
    define(source, name, "_ALONG", f->along);
    define(source, name, "_TILE", f->tile);
    define(source, name, "_TILES", tiles_of(f));
    define(source, name, "_ADJACENT", f->adjacent);
    define(source, name, "_PACKED", f->packed);
}

static int64_t stride_from_end(const tn_operand *x, int back) {
    return tn_size_from_end(tn_operand_shape(x), back) == 1 ? 0 : x->strides[x->rank - back];
}

static void define_result(FILE *source, const product *p) {
    const tn_command *command = p->stage->command;
    int result = command->input_count;
    int64_t row = stride_from_end(tn_outputs_of(command), 2),
            column = stride_from_end(tn_outputs_of(command), 1);
    define(source, "RESULT", "", result);
    define(source, "RESULT", "_ROW", row);
    define(source, "RESULT", "_COLUMN", column);
    bool shared = p->parts > 1;
    define(source, "TARGET", "", result + shared);
    define(source, "TARGET", "_PART", p->left.size.most * p->right.size.most);
    define(source, "TARGET", "_ROW", shared ? p->right.size.most : row);
    define(source, "TARGET", "_COLUMN", shared ? 1 : column);
    define(source, "TARGET", "_PACKED",
           p->right.adjacent &&
               (shared || tn_can_pack(p->stage, result, p->right.tile, column, row)));
    if (result == 3)
        tn_gpu_define(
            source, "BIAS(i, j)", "(part ? 0 : ELEMENTS(2)[(i) * %" PRId64 " + (j) * %" PRId64 "])",
            stride_from_end(&command->operands[2], 2), stride_from_end(&command->operands[2], 1));
    else
        tn_gpu_define(source, "BIAS(i, j)", "0");
    double divisor = p->left.operand < 0 ? ((const tn_reduce_params *)command->params)->divisor : 1;
    tn_gpu_define(source, "FINISHED(x)", "((x) / (VALUE(TYPE_OF(RESULT)))%.17e%s)", divisor,
                  tn_outputs_of(command)->dtype == TN_F32 ? "f" : "");
}

void tn_write_product_stage(FILE *source, tn_stage *stage) {
    product p = choose_plan(stage);
    stage->busy_threads = (int)tn_least(tasks_of(&p), stage->threads);
    stage->scratch_bytes = (int)scratch_bytes(&p);
    define_factor(source, "LEFT", &p.left);
    define_factor(source, "RIGHT", &p.right);
    tn_define_extent(source, "LEFT_SIZE", p.left.size);
    tn_define_extent(source, "RIGHT_SIZE", p.right.size);
    tn_define_extent(source, "DEPTH", p.depth);
    define(source, "HAS_LEFT", "", p.left.operand >= 0);
    define(source, "STEP", "", p.step);
    define(source, "UNROLLED", "", unrolled_depth(&p) / p.step);
    define(source, "PARTS", "", p.parts);
    define(source, "SHARE", "", p.share);
    define(source, "SHARES_ARE_EVEN", "", p.depth.last == p.share * p.parts);
    define_result(source, &p);
    tn_gpu_include(source, "joint/product.cl");
}
