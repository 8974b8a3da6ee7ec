/* Prints the instructions and the stack of each run. Link it with -Wl,--wrap=model_run.

   Under QEMU's -icount, SysTick advances with instructions, by one tick for every 30 to 50. A loop
   of known length gives the rate. */
#include <stdint.h>

#include "stdio.h"

enum { CONTROL, RELOAD, CURRENT, ENABLED = 5, WRAPPED = 1 << 16, TICKS = 1 << 24 };
enum { TRIPS = 1000000, PAINTED_WORDS = 4096, PAINT = 0x5AC3A53C };

static volatile uint32_t *const systick = (uint32_t *)0xE000E010;

int32_t __real_model_run(void *arena);

static void print(const char *label, uint32_t number) {
    char digits[11] = {0}, *at = digits + 10;
    do *--at = '0' + number % 10;
    while (number /= 10);
    fputs(label, stderr);
    fputs(at, stderr);
}

static void restart(void) {
    systick[RELOAD] = TICKS - 1;
    systick[CURRENT] = 0;
    systick[CONTROL] = ENABLED;
}

int32_t __wrap_model_run(void *arena) {
    uint32_t trips = TRIPS;
    restart();
    __asm__ volatile(".syntax unified\n1: subs %0, #1\n bne 1b" : "+l"(trips)::"cc");
    uint32_t rate = TICKS - systick[CURRENT];

    volatile uint32_t *top, *at;
    restart();
    __asm__ volatile("mov %0, sp" : "=r"(top));
    for (at = top - PAINTED_WORDS; at < top; at++) *at = PAINT;
    uint32_t start = systick[CURRENT];
    int32_t status = __real_model_run(arena);
    uint32_t ticks = start - systick[CURRENT], wrapped = systick[CONTROL] & WRAPPED;
    for (at = top - PAINTED_WORDS; *at == PAINT;) at++;

    print("stack ", 4 * (top - at));
    if (!wrapped) print(" instructions ", (uint64_t)ticks * 2 * TRIPS / rate);
    fputs("\n", stderr);
    return status;
}
