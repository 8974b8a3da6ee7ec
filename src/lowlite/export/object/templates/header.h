/* The interface of $prefix.o, which lowlite compiled for $cpu. */
#ifndef ${PREFIX}_LOWLITE_H
#define ${PREFIX}_LOWLITE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The arena holds the inputs, the outputs, the activations and the state. Nothing else is written,
   so threads can run at once, each with an arena of its own. */
#define ${PREFIX}_ARENA_BYTES $arena_bytes
#define ${PREFIX}_ARENA_ALIGNMENT $alignment
$footprint
/* Gives the state its first values. Call it before the first run, and to start afresh. */
void ${prefix}_reset(void *arena);

/* Computes the outputs from the inputs, and advances the state. Returns 0 on success. */
int32_t ${prefix}_run(void *arena);

/* What a status means. */
static inline const char *${prefix}_error(int32_t status) {
    switch (status) {
    case 0: return "no error";
$failures    default: return "unknown status";
    }
}

/* Tensors are dense and row-major. If quantized, real = SCALE * (stored - ZERO_POINT). */

$ports
#ifdef __cplusplus
}
#endif
#endif
