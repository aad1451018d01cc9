/* What a fuzzer, and the replay of its seeds, does with one input. */
#ifndef TN_TESTS_FUZZ_TARGET_H
#define TN_TESTS_FUZZ_TARGET_H

#include <tenon/tenon.h>

/* Writes the input to a file in a private folder, which also has the shards "a" and "b", and loads
 * it in every way: as IDX for the format "idx". It aborts if memory is left in use, or an error
 * does not name the path. Gives the status of the load. */
tn_status try_input(const char *format, const void *data, size_t bytes);

#endif
