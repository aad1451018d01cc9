/* A program whose elements are independent. There are `count` packs, `across` in each row, and
 * threads take them in order. Only a kernel of one row is RAGGED. */
#include "program/packs.cl"

#define START(k, p) starts[p][k]
#define EACH_STEP

BOUNDED_KERNEL(GROUP_SIZE, 1) program(BUFFER(fault), BUFFERS, VALUES(program_values, values)) {
    AWAIT_EARLIER_KERNELS();
    const program_values *v = &values;
    GLOBAL char *const addresses[OPERANDS] = {ADDRESSES};
    const uindex group = GROUP_X, length = (uindex)v->length;
    const uindex head = head_of(addresses[GUIDE], length);
    const uindex count = RAGGED ? (length - head) / LANES : (uindex)v->count;
    sindex starts[ALL_PACKS][OPERANDS];
    uindex columns[ALL_PACKS];
    bool valid[ALL_PACKS];
    EACH_PACK {
        uindex pack = (group * PACKS + (p < PACKS ? p : 0)) * GROUP_SIZE + THREAD;
        uindex row = RANK ? divided(pack, v->across) : 0;
        valid[p] = pack < (p < PACKS ? count : length - count * LANES);
        columns[p] = p < PACKS ? head + (pack - row * (uindex)v->across.size) * LANES
                               : edge_column(pack, head, count);
        walk_to(v->walk, RANK, OPERANDS, valid[p] ? row : 0, starts[p]);
    }
    BODY
}
