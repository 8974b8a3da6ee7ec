/* Reads the inputs' raw bytes from standard input, runs the model, and writes the outputs' raw
   bytes to standard output, until the input ends. A tensor whose shape varies comes after that
   shape, as int32 numbers. Link it with $prefix.o. */
#include <stdio.h>

#include "$prefix.h"

static _Alignas(${PREFIX}_ARENA_ALIGNMENT) unsigned char arena[${PREFIX}_ARENA_BYTES];
static size_t unused_bytes;

int receive(void *tensor, size_t bytes) {
    size_t count = fread(tensor, 1, bytes, stdin);
    unused_bytes += count;
    return count == bytes;
}

static int fail(const char *message) {
    fputs(message, stderr);
    fputs("\n", stderr);
    return 1;
}

int main(void) {
    ${prefix}_reset(arena);
    do {
$reads        unused_bytes = 0;
        int32_t status = ${prefix}_run(arena);
        if (status) return fail(${prefix}_error(status));
$writes    } while ($repeats);
    return unused_bytes ? fail("The input ends partway through a run's tensors.") : 0;
}
