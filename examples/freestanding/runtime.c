/* Runs an exported example on Arm, RISC-V or Hexagon Linux, or under qemu-user, with no C library. */
#include <stdint.h>

#include "stdio.h"

#ifdef __arm__
enum { READ = 3, WRITE = 4, EXIT = 1 };
#else
enum { READ = 63, WRITE = 64, EXIT = 93 };
#endif

static long system_call(long number, long a, long b, long c) {
#ifdef __hexagon__
    register long r6 __asm__("r6") = number, result __asm__("r0") = a;
    register long r1 __asm__("r1") = b, r2 __asm__("r2") = c;
    __asm__ volatile("trap0(#1)" : "+r"(result) : "r"(r6), "r"(r1), "r"(r2) : "memory");
#elif defined __arm__
    register long r7 __asm__("r7") = number, result __asm__("r0") = a;
    register long r1 __asm__("r1") = b, r2 __asm__("r2") = c;
    __asm__ volatile("svc 0" : "+r"(result) : "r"(r7), "r"(r1), "r"(r2) : "memory");
#elif defined __riscv
    register long a7 __asm__("a7") = number, result __asm__("a0") = a;
    register long a1 __asm__("a1") = b, a2 __asm__("a2") = c;
    __asm__ volatile("ecall" : "+r"(result) : "r"(a7), "r"(a1), "r"(a2) : "memory");
#else
    register long x8 __asm__("x8") = number, result __asm__("x0") = a;
    register long x1 __asm__("x1") = b, x2 __asm__("x2") = c;
    __asm__ volatile("svc 0" : "+r"(result) : "r"(x8), "r"(x1), "r"(x2) : "memory");
#endif
    return result;
}

int main(void);

void _start(void) { system_call(EXIT, main(), 0, 0); }

static FILE descriptors[] = {0, 1, 2};
FILE *const stdin = descriptors, *const stdout = descriptors + 1, *const stderr = descriptors + 2;

static size_t transfer(long call, const void *memory, size_t bytes, FILE *file) {
    size_t done = 0;
    long step;
    while (done < bytes && (step = system_call(call, *file, (long)memory + done, bytes - done)) > 0)
        done += step;
    return done;
}

size_t fread(void *to, size_t size, size_t count, FILE *file) {
    return transfer(READ, to, size * count, file) / size;
}

size_t fwrite(const void *from, size_t size, size_t count, FILE *file) {
    return transfer(WRITE, from, size * count, file) / size;
}

int fputs(const char *text, FILE *file) {
    while (*text) fwrite(text++, 1, 1, file);
    return 0;
}

void *memcpy(void *to, const void *from, size_t bytes) {
    while (bytes--) ((char *)to)[bytes] = ((const char *)from)[bytes];
    return to;
}

void *memset(void *to, int byte, size_t bytes) {
    while (bytes--) ((char *)to)[bytes] = (char)byte;
    return to;
}

#ifdef __hexagon__
/* Hexagon has no integer division. A real toolchain has faster helpers, and more of them. */
uint64_t __hexagon_udivdi3(uint64_t x, uint64_t y) {
    uint64_t quotient = 0;
    for (int bit = 63; bit >= 0; bit--)
        if (x >> bit >= y) x -= y << bit, quotient |= 1ULL << bit;
    return quotient;
}

int64_t __hexagon_divdi3(int64_t x, int64_t y) {
    uint64_t quotient = __hexagon_udivdi3(x < 0 ? -(uint64_t)x : x, y < 0 ? -(uint64_t)y : y);
    return (x < 0) != (y < 0) ? -quotient : quotient;
}

uint64_t __hexagon_umoddi3(uint64_t x, uint64_t y) { return x - __hexagon_udivdi3(x, y) * y; }
int64_t __hexagon_moddi3(int64_t x, int64_t y) { return x - __hexagon_divdi3(x, y) * y; }
uint32_t __hexagon_udivsi3(uint32_t x, uint32_t y) { return __hexagon_udivdi3(x, y); }
uint32_t __hexagon_umodsi3(uint32_t x, uint32_t y) { return __hexagon_umoddi3(x, y); }
int32_t __hexagon_divsi3(int32_t x, int32_t y) { return __hexagon_divdi3(x, y); }
int32_t __hexagon_modsi3(int32_t x, int32_t y) { return __hexagon_moddi3(x, y); }

/* Digit by digit. A square root is never halfway between two floats, so one more bit rounds it. */
float __hexagon_sqrtf(float x) {
    if (!(x > 0) || x > 3.4028235e38f) return x < 0 ? __builtin_nanf("") : x;
    if (x < 0x1p-126f) return __hexagon_sqrtf(x * 0x1p24f) * 0x1p-12f;
    union { float real; uint32_t bits; } a = {x};
    uint32_t exponent = (a.bits >> 23) + 127;
    uint64_t square = (uint64_t)((a.bits & 0x7FFFFF) | 0x800000) << (25 + exponent % 2), root = 0;
    for (uint64_t bit = 1 << 24; bit; bit >>= 1)
        if ((root | bit) * (root | bit) <= square) root |= bit;
    a.bits = ((exponent / 2 - 1) << 23) + (root + 1) / 2;
    return a.real;
}

/* v66 adds doubles but does not multiply them. This is for zero and normal numbers only. */
double __hexagon_muldf3(double x, double y) {
    union { double real; uint64_t bits; } a = {x}, b = {y}, product = {0};
    const uint64_t one = 1ULL << 52, sign = 1ULL << 63;
    if (x != 0 && y != 0) {
        uint64_t m = a.bits % one + one, n = b.bits % one + one;
        uint64_t low = (m & 0x3FFFFFF) * (n & 0x3FFFFFF);
        uint64_t middle = (m >> 26) * (n & 0x3FFFFFF) + (m & 0x3FFFFFF) * (n >> 26) + (low >> 26);
        uint64_t high = (m >> 26) * (n >> 26) + (middle >> 26); /* m * n / 2^52 */
        /* Two more bits for rounding, of which the last says whether any lower one is set. */
        high = high << 2 | (middle >> 24 & 3) | ((middle & 0xFFFFFF) || (low & 0x3FFFFFF));
        uint64_t carry = high >> 55, dropped = 2 + carry;
        high = (high + (1 << (dropped - 1)) - 1 + (high >> dropped & 1)) >> dropped;
        product.bits = (((a.bits & ~sign) >> 52) + ((b.bits & ~sign) >> 52) + carry - 1024) * one + high;
    }
    product.bits |= (a.bits ^ b.bits) & sign;
    return product.real;
}
#endif
