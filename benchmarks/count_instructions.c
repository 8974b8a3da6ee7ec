/* A QEMU plugin that prints how many instructions the program ran. Debian ships no header for it. */
#include <inttypes.h>
#include <stddef.h>
#include <stdio.h>

typedef uint64_t Plugin;
typedef struct Block Block;

size_t qemu_plugin_tb_n_insns(const Block *);
void qemu_plugin_register_vcpu_tb_trans_cb(Plugin, void (*)(Plugin, Block *));
void qemu_plugin_register_vcpu_tb_exec_cb(Block *, void (*)(unsigned, void *), int flags, void *);
void qemu_plugin_register_atexit_cb(Plugin, void (*)(Plugin, void *), void *);

int qemu_plugin_version = 1; /* that of QEMU 7.2 */
static uint64_t instructions;

static void executed(unsigned core, void *length) { instructions += (uintptr_t)length; }

static void translated(Plugin plugin, Block *block) {
    qemu_plugin_register_vcpu_tb_exec_cb(block, executed, 0, (void *)qemu_plugin_tb_n_insns(block));
}

static void finished(Plugin plugin, void *unused) { fprintf(stderr, "%" PRIu64 "\n", instructions); }

int qemu_plugin_install(Plugin plugin, const void *about, int count, char **arguments) {
    qemu_plugin_register_vcpu_tb_trans_cb(plugin, translated);
    qemu_plugin_register_atexit_cb(plugin, finished, NULL);
    return 0;
}
