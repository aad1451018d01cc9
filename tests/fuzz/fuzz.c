/* The entry point for libFuzzer. FORMAT names the folder of seeds, and MAGIC is how its files
 * start, which keeps a run to one parser. */
#include "target.h"

#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes) {
    size_t magic = sizeof MAGIC - 1;
    if (!magic || (bytes >= magic && memcmp(data, MAGIC, magic) == 0))
        try_input(FORMAT, data, bytes);
    return 0;
}
