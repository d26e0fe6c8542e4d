/* QEMU's virt board has only RAM. Its first 16 MB stand for flash here. The link fails past 64 KB of that or 16 KB of
 * RAM, unless --defsym=flash_bytes=... and --defsym=ram_bytes=... come before this script. */
MEMORY {
    FLASH (rx) : ORIGIN = 0x80000000, LENGTH = DEFINED(flash_bytes) ? flash_bytes : 64K
    RAM (rw) : ORIGIN = 0x81000000, LENGTH = DEFINED(ram_bytes) ? ram_bytes : 16K
}

ENTRY(entry)

SECTIONS {
    .text : { flash_start = .; KEEP(*(.entry)) *(.text*) *(.rodata*) *(.srodata*) } > FLASH
    /DISCARD/ : { *(.eh_frame) }

    .stack (NOLOAD) : { stack_bottom = .; . += 1280; stack_top = .; } > RAM
    .data : ALIGN(4) { data_start = .; *(.data*) *(.sdata*) data_end = .; } > RAM AT > FLASH
    data_image = LOADADDR(.data);
    .bss (NOLOAD) : { bss_start = .; *(.bss*) *(.sbss*) *(COMMON) bss_end = .; } > RAM
}
