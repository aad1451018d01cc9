/* Collectives on main memory. Each rank reduces its own share, with the library's kernels and in a
 * fixed order, so every dtype works, NaN spreads, and all ranks get the same bits. A rank sends
 * less than twice the tensor, however many there are. */
#include "backend/mpi/world.h"

#include "backend/cpu/cpu.h"
#include "backend/cpu/threads.h"
#include "core/integer.h"
#include "core/memory.h"
#include "kernel/program.h"

#include <string.h>

enum { BROADCAST_BYTES = 1 << 30 };

/* Shares travel in pieces, which bounds the work space and keeps a piece in cache between its
 * arrival and its return. */
typedef struct {
    const char *op;
    const tn_collective *what;
    char *data;
    int64_t count, item, share; /* `share` is the longest, in elements */
    tn_dtype dtype;
    tn_parcel *parcels;
    char *arrivals; /* a piece from each rank */
    int64_t piece;  /* in elements */
} transfer;

typedef struct {
    char *data;
    int bytes;
} span;

/* The piece of a rank's share that begins at its element `first`. */
static span piece_of(const transfer *t, int rank, int64_t first) {
    int64_t end = tn_least((rank + 1) * t->share, t->count);
    int64_t begin = tn_least(rank * t->share + first, end);
    return (span){t->data + begin * t->item, (int)(tn_least(end - begin, t->piece) * t->item)};
}

static tn_status combine(const transfer *t, span total, char *term) {
    static const tn_opcode codes[] = {[TN_DIST_SUM] = TN_OP_add,
                                      [TN_DIST_PROD] = TN_OP_multiply,
                                      [TN_DIST_MAX] = TN_OP_maximum,
                                      [TN_DIST_MIN] = TN_OP_minimum};
    tn_program program;
    tn_program_begin(&program, t->dtype);
    tn_register a = tn_emit_load(&program, 0, t->dtype), b = tn_emit_load(&program, 1, t->dtype);
    tn_emit_store(&program, tn_emit(&program, codes[t->what->op], a, b, 0));
    int64_t count = total.bytes / t->item, stride = 1;
    tn_storage storages[2];
    tn_tensor tensors[2], *operands[] = {&tensors[0], &tensors[1]};
    for (int i = 0; i < 2; i++) {
        storages[i] = (tn_storage){.references = 1, .data = i ? term : total.data, .foreign = true};
        tensors[i] = (tn_tensor){.object.references = 1,
                                 .storage = &storages[i],
                                 .shape = &count,
                                 .strides = &stride,
                                 .count = count,
                                 .dtype = t->dtype,
                                 .rank = 1};
    }
    return tn_cpu_program(
        TN_PROGRAM_LAUNCH(t->op, &program, (tn_tensors){operands, 2}, (tn_tensors){operands, 1}));
}

static tn_status reduce_piece(const transfer *t, int64_t first) {
    span mine = piece_of(t, tn_the_world.rank, first);
    for (int rank = 0; rank < tn_the_world.size; rank++) {
        span theirs = piece_of(t, rank, first);
        t->parcels[rank] = (tn_parcel){theirs.data, t->arrivals + rank * t->piece * t->item,
                                       theirs.bytes, mine.bytes};
    }
    TN_TRY(tn_mpi_exchange(t->op, t->parcels, false));
    for (int rank = 0; mine.bytes && rank < tn_the_world.size; rank++)
        TN_TRY(rank == tn_the_world.rank ? TN_OK : combine(t, mine, t->parcels[rank].in));
    return TN_OK;
}

static tn_status gather_piece(const transfer *t, int64_t first) {
    span mine = piece_of(t, tn_the_world.rank, first);
    for (int rank = 0; rank < tn_the_world.size; rank++) {
        span theirs = piece_of(t, rank, first);
        t->parcels[rank] = (tn_parcel){mine.data, theirs.data, mine.bytes, theirs.bytes};
    }
    TN_TRY(tn_mpi_exchange(t->op, t->parcels, true));
    for (int rank = 0; rank < tn_the_world.size; rank++) {
        span theirs = piece_of(t, rank, first);
        if (t->parcels[rank].in != theirs.data)
            memcpy(theirs.data, t->parcels[rank].in, (size_t)theirs.bytes);
    }
    return TN_OK;
}

static tn_status move_pieces(const transfer *t) {
    for (int64_t first = 0; first < t->share; first += t->piece) {
        TN_TRY(t->what->kind == TN_COLLECTIVE_ALL_GATHER ? TN_OK : reduce_piece(t, first));
        TN_TRY(t->what->kind == TN_COLLECTIVE_REDUCE_SCATTER ? TN_OK : gather_piece(t, first));
    }
    return TN_OK;
}

static tn_status broadcast(const char *op, char *data, int64_t bytes, int root) {
    for (int64_t done = 0; done < bytes; done += BROADCAST_BYTES)
        TN_TRY(
            tn_mpi_broadcast(op, data + done, (int)tn_least(bytes - done, BROADCAST_BYTES), root));
    return TN_OK;
}

tn_status tn_run_collective(const char *op, const tn_collective *what, char *data, int64_t count,
                            tn_dtype dtype) {
    int64_t ranks = tn_the_world.size, item = tn_itemsize(dtype);
    if (what->kind == TN_COLLECTIVE_BROADCAST || count == 0)
        return broadcast(op, data, count * item, what->root);
    transfer t = {op, what, data, count, item, (count + ranks - 1) / ranks, .dtype = dtype};
    t.piece = tn_least(t.share, tn_the_world.parcel_bytes / item);
    t.parcels = tn_calloc((size_t)ranks, sizeof *t.parcels);
    t.arrivals = tn_block_alloc((size_t)(ranks * t.piece * item));
    tn_keep_to_one_thread(true);
    tn_status status = t.parcels && t.arrivals ? move_pieces(&t) : TN_ERROR_OUT_OF_MEMORY;
    tn_keep_to_one_thread(false);
    tn_free(t.parcels);
    tn_block_free(t.arrivals);
    if (status)
        tn_mpi_break();
    return status;
}
