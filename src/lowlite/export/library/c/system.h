/* What differs between systems and CPUs: threads, semaphores, and asking what the CPU can do. */
#include <stdbool.h>
#include <string.h>

#define STACK_BYTES (8 << 20)

#ifdef _WIN32
#define WIN32_LEAN_AND_MEAN
#include <windows.h>

#define EXPORT __declspec(dllexport)

typedef HANDLE Thread, Semaphore;
typedef DWORD ThreadResult;

static bool start_thread(Thread *thread, ThreadResult (*run)(void *), void *argument) {
    DWORD flags = STACK_SIZE_PARAM_IS_A_RESERVATION;
    return (*thread = CreateThread(NULL, STACK_BYTES, run, argument, flags, NULL));
}
static void join_thread(Thread thread) {
    WaitForSingleObject(thread, INFINITE);
    CloseHandle(thread);
}
static void yield_core(void) { SwitchToThread(); }
static long process_id(void) { return (long)GetCurrentProcessId(); }
static int core_count(void) { return (int)GetActiveProcessorCount(ALL_PROCESSOR_GROUPS); }

static bool make_semaphore(Semaphore *s) { return (*s = CreateSemaphoreA(NULL, 0, MAXLONG, NULL)); }
static void free_semaphore(Semaphore *s) { CloseHandle(*s); }
static void wait_semaphore(Semaphore *s) { WaitForSingleObject(*s, INFINITE); }
static void post_semaphore(Semaphore *s) { ReleaseSemaphore(*s, 1, NULL); }
#else
#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#define EXPORT __attribute__((visibility("default")))

typedef pthread_t Thread;
typedef void *ThreadResult;

static bool start_thread(Thread *thread, ThreadResult (*run)(void *), void *argument) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    int error = pthread_create(thread, &attributes, run, argument);
    pthread_attr_destroy(&attributes);
    return !error;
}
static void join_thread(Thread thread) { pthread_join(thread, NULL); }
static void yield_core(void) { sched_yield(); }
static long process_id(void) { return getpid(); }
#endif

#if defined(__APPLE__)
#include <dispatch/dispatch.h>
#include <sys/sysctl.h>

typedef dispatch_semaphore_t Semaphore;

static int core_count(void) { return (int)sysconf(_SC_NPROCESSORS_ONLN); }
static bool make_semaphore(Semaphore *s) { return (*s = dispatch_semaphore_create(0)); }
static void free_semaphore(Semaphore *s) { dispatch_release(*s); }
static void wait_semaphore(Semaphore *s) { dispatch_semaphore_wait(*s, DISPATCH_TIME_FOREVER); }
static void post_semaphore(Semaphore *s) { dispatch_semaphore_signal(*s); }
#elif defined(__linux__)
#include <semaphore.h>
#include <sys/auxv.h>

typedef sem_t Semaphore;

static int core_count(void) {
    cpu_set_t cores;
    bool is_known = !sched_getaffinity(0, sizeof cores, &cores);
    return is_known ? CPU_COUNT(&cores) : (int)sysconf(_SC_NPROCESSORS_ONLN);
}
static bool make_semaphore(Semaphore *s) { return !sem_init(s, 0, 0); }
static void free_semaphore(Semaphore *s) { sem_destroy(s); }
static void wait_semaphore(Semaphore *s) { sem_wait(s); } /* waking early does no harm */
static void post_semaphore(Semaphore *s) { sem_post(s); }
#endif

/* Features go by LLVM's names. One that is not listed here counts as missing. */
#if defined(__x86_64__)
#include <cpuid.h>

enum { EAX, EBX, ECX, EDX };
enum { YMM = 0x06, ZMM = 0xe6 }; /* the registers that the system has to save, as bits of XCR0 */

typedef struct { const char *name; unsigned leaf, subleaf, word, bit, saved; } Feature;

static const Feature FEATURES[] = {
    {"x86-64", 1, 0, EDX, 26, 0},
    {"sse4.2", 1, 0, ECX, 20, 0},
    {"f16c", 1, 0, ECX, 29, YMM},
    {"fma", 1, 0, ECX, 12, YMM},
    {"avx2", 7, 0, EBX, 5, YMM},
    {"avxvnni", 7, 1, EAX, 4, YMM},
    {"avx512f", 7, 0, EBX, 16, ZMM},
    {"avx512dq", 7, 0, EBX, 17, ZMM},
    {"avx512cd", 7, 0, EBX, 28, ZMM},
    {"avx512bw", 7, 0, EBX, 30, ZMM},
    {"avx512vl", 7, 0, EBX, 31, ZMM},
    {"avx512vnni", 7, 0, ECX, 11, ZMM},
    {0},
};

static bool has_bit(unsigned leaf, unsigned subleaf, unsigned word, unsigned bit) {
    unsigned words[4];
    if (!__get_cpuid_count(leaf, subleaf, words, words + 1, words + 2, words + 3)) return false;
    return words[word] >> bit & 1;
}

static bool has_feature(const char *name) {
    unsigned saved = 0, high;
    if (has_bit(1, 0, ECX, 27)) __asm__ volatile("xgetbv" : "=a"(saved), "=d"(high) : "c"(0));
    for (const Feature *x = FEATURES; x->name; x++)
        if (!strcmp(name, x->name))
            return (saved & x->saved) == x->saved && has_bit(x->leaf, x->subleaf, x->word, x->bit);
    return false;
}
#else
static bool has_feature(const char *name) {
    bool is_dot = !strcmp(name, "dotprod");
    if (!is_dot && strcmp(name, "i8mm")) return !strcmp(name, "aarch64");
#if defined(_WIN32)
    return IsProcessorFeaturePresent(is_dot ? 43 : 66); /* PF_ARM_V82_DP and PF_ARM_V82_I8MM */
#elif defined(__APPLE__)
    int is_present = 0;
    size_t size = sizeof is_present;
    const char *key = is_dot ? "hw.optional.arm.FEAT_DotProd" : "hw.optional.arm.FEAT_I8MM";
    return !sysctlbyname(key, &is_present, &size, NULL, 0) && is_present;
#else
    return (is_dot ? getauxval(AT_HWCAP) >> 20 : getauxval(AT_HWCAP2) >> 13) & 1;
#endif
}
#endif
