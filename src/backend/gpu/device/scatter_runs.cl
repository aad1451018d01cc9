/* SCATTER by sorted indices, in which the values that meet in a row of the table form a run.
 *
 * Lines are cut into chunks, so that no thread has a long run to itself. The first pass (PARTIAL)
 * combines the part of a run that a chunk starts with. In the second, each run's first entry
 * combines the rest of its own chunk, and then those parts. The nests are the lines, the entries of
 * a line, and the elements of a row. */
#include "lookup.cl"

/* Sums of f32 are made in f64. */
#define WIDENS (HAS_F64 && ADDS && DTYPE == DTYPE_f32)

INLINE u64 load_total(const runs_job *job, GLOBAL const char *at) {
    WITH_F64(if (WIDENS) return bits_of_f64((f64)LOAD(f32, at));)
    return load_bits(at, size_of(DTYPE));
}

INLINE void store_total(const runs_job *job, GLOBAL char *at, u64 total) {
    WITH_F64(if (WIDENS) total = bits_of_f32((f32)f64_of_bits(total));)
    store_bits(at, size_of(DTYPE), total);
}

INLINE u64 joined(const runs_job *job, u64 total, u64 value) {
    return combined(total, value, WIDENS ? DTYPE_f64 : DTYPE, ADDS, KEEPS_LARGER);
}

#define KEY_AT(i) ((i64)load_bits(line + (i)*KEY_SIZE, KEY_SIZE))

/* Where the run that `start` is in ends, or `limit`. A short run takes few loads. */
INLINE i64 end_of_run(const runs_job *job, GLOBAL const char *line, i64 start, i64 limit) {
    i64 key = KEY_AT(start), step = 1;
    for (; start + step < limit && KEY_AT(start + step) == key; step *= 2)
        start += step;
    for (step /= 2; step > 0; step /= 2)
        if (start + step < limit && KEY_AT(start + step) == key)
            start += step;
    return start + 1;
}

GENERIC_KERNEL scatter_runs(BUFFER(table), BUFFER(keys), BUFFER(order), BUFFER(values),
                            BUFFER(parts), BUFFER(fault), VALUES(runs_job, given)) {
    AWAIT_EARLIER_KERNELS();
    const runs_job *job = &given;
    i64 slot = GRID_THREAD >> job->team_bits, slots = PARTIAL ? job->chunks : job->length;
    i64 number = SETTING(0) ? slot / slots : 0;
    if (slot >= job->lines * slots || !may_write(ADDRESS(fault), job->guard))
        return;
    GLOBAL const char *line = ADDRESS(keys) + number * job->length * KEY_SIZE;
    i64 start = (slot - number * slots) * (PARTIAL ? job->chunk : 1), key = KEY_AT(start);
    bool continues = start > 0 && KEY_AT(start - 1) == key;
    if (continues != (bool)PARTIAL || key >= job->axis.size)
        return;
    i64 chunk = start / job->chunk, chunk_end = LESSER((chunk + 1) * job->chunk, job->length);
    i64 end = end_of_run(job, line, start, PARTIAL ? chunk_end : job->length);
    i64 own_end = LESSER(end, chunk_end), team = (i64)1 << job->team_bits;

    sindex base[OPERANDS], entry[OPERANDS], at[LOOKUP_ITEMS][OPERANDS];
    WALK(0, number, base);
    GLOBAL const i64 *sources = (GLOBAL const i64 *)ADDRESS(order) + number * job->length;
    GLOBAL const char *from = ADDRESS(values) + base[LOOKUP_VALUES];
    GLOBAL char *row = ADDRESS(table) + base[LOOKUP_TABLE] + key * job->axis.step;
    GLOBAL u64 *part = (GLOBAL u64 *)ADDRESS(parts) + number * job->chunks * job->row_length;
    for (i64 first = GROUP_Y * team * LOOKUP_ITEMS + (THREAD & (team - 1)); first < job->row_length;
         first += GROUPS_Y * team * LOOKUP_ITEMS) {
        u64 totals[LOOKUP_ITEMS];
        i64 columns[LOOKUP_ITEMS];
        WALK(1, sources[start], entry);
        EACH(i, LOOKUP_ITEMS) {
            columns[i] = LESSER(first + i * team, job->row_length - 1);
            WALK(2, columns[i], at[i]);
            totals[i] = load_total(job, from + entry[LOOKUP_VALUES] + at[i][LOOKUP_VALUES]);
            if (!PARTIAL)
                totals[i] = joined(job, load_total(job, row + at[i][LOOKUP_TABLE]), totals[i]);
        }
        OVERLAPPED for (i64 next = start + 1; next < own_end; next++) {
            WALK(1, sources[next], entry);
            EACH(i, LOOKUP_ITEMS) {
                GLOBAL const char *value = from + entry[LOOKUP_VALUES] + at[i][LOOKUP_VALUES];
                totals[i] = joined(job, totals[i], load_total(job, value));
            }
        }
        i64 last_chunk = end > own_end ? (end - 1) / job->chunk : chunk;
        OVERLAPPED for (i64 next = chunk + 1; next <= last_chunk; next++) {
            EACH(i, LOOKUP_ITEMS) {
                totals[i] = joined(job, totals[i], part[next * job->row_length + columns[i]]);
            }
        }
        EACH(i, LOOKUP_ITEMS) {
            if (first + i * team >= job->row_length)
                continue;
            if (PARTIAL)
                part[chunk * job->row_length + columns[i]] = totals[i];
            else
                store_total(job, row + at[i][LOOKUP_TABLE], totals[i]);
        }
    }
}
