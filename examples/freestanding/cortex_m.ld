/* For cortex_m.c. The addresses are those of QEMU's mps2-an385, -an386 and -an500. For another
   board, give its own with --defsym. Each has 2 MB or more of flash and of RAM. */
PROVIDE(VECTORS = 0);
PROVIDE(FLASH = VECTORS + 0x400);
PROVIDE(RAM = 0x20000000);
ENTRY(reset)
SECTIONS {
    .vectors VECTORS : { LONG(RAM + 0x200000) KEEP(*(.vectors)) }
    .text FLASH : { *(.text*) *(.rodata*) }
    .ARM.exidx : { *(.ARM.exidx*) }
    .data RAM : { *(.data*) *(.bss*) *(COMMON) }
}
