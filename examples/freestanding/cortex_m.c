/* Runs an exported example on QEMU's Cortex-M boards. Through semihosting, standard input is the
   file input.bin, standard output is output.bin, and standard error is QEMU's own. */
#include <stdint.h>

#include "stdio.h"

enum { OPEN = 1, PRINT = 4, WRITE = 5, READ = 6, EXIT = 0x18 };
enum { FOR_READING = 1, FOR_WRITING = 5, SUCCESS = 0x20026, FAILURE = 0x20023 };

static int semihost(int operation, const void *argument) {
    register int result __asm__("r0") = operation;
    register const void *r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xab" : "+r"(result) : "r"(r1) : "memory");
    return result;
}

static int call(int operation, uintptr_t a, uintptr_t b, uintptr_t c) {
    uintptr_t arguments[] = {a, b, c};
    return semihost(operation, arguments);
}

static int handles[3];
FILE *const stdin = handles, *const stdout = handles + 1, *const stderr = handles + 2;

/* Both calls return the number of bytes that they did not move. */
size_t fread(void *to, size_t size, size_t count, FILE *file) {
    return (size * count - call(READ, *file, (uintptr_t)to, size * count)) / size;
}

size_t fwrite(const void *from, size_t size, size_t count, FILE *file) {
    return (size * count - call(WRITE, *file, (uintptr_t)from, size * count)) / size;
}

int fputs(const char *text, FILE *file) {
    (void)file;
    return semihost(PRINT, text);
}

int main(void);

static void fault(void) {
    fputs("The processor faulted.\n", stderr);
    semihost(EXIT, (void *)FAILURE);
}

/* QEMU has already loaded the data, and RAM starts as zeros. */
void reset(void) {
    volatile uint32_t *control = (uint32_t *)0xE000ED14;
#ifdef __ARM_FP
    *(volatile uint32_t *)0xE000ED88 |= 0xF << 20; /* the FPU, and Helium */
#endif
#if __ARM_ARCH == 6
    *control |= 1 << 3; /* trap unaligned accesses, even on a board whose CPU allows them */
#else
    *control |= 1 << 19; /* low-overhead loops, where they exist */
#endif
    __asm__ volatile("dsb\n isb");
    handles[0] = call(OPEN, (uintptr_t) "input.bin", FOR_READING, 9);
    handles[1] = call(OPEN, (uintptr_t) "output.bin", FOR_WRITING, 10);
    semihost(EXIT, (void *)(main() ? FAILURE : SUCCESS));
}

/* The linker script puts the stack's address before these. */
__attribute__((section(".vectors"), used)) static void (*const vectors[])(void) = {
    reset, fault, fault, fault, fault, fault};
