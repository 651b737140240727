/*
 * backtrace.c - names the functions on the stack from their files' symbol tables.
 *
 * dladdr() would know only exported names, and most programs export none.
 */
#include <ucs/debug/backtrace.h>

#include <ucs/sys/math.h>

#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <link.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define UCS_BACKTRACE_DEPTH 64

typedef struct {
    uintptr_t address;
    uintptr_t offset; /* the address as its file has it, for addr2line */
    const char *path; /* NULL if no file holds it, and empty for the program */
    char function[256];
} ucs_backtrace_frame_t;

void ucs_backtrace_say(int fd, const char *format, ...)
{
    char line[1024];
    va_list args;

    va_start(args, format);
    size_t length = vsnprintf(line, sizeof(line), format, args);
    va_end(args);
    ssize_t UCS_V_UNUSED written = write(fd, line, ucs_min(length, sizeof(line) - 1));
}

static int ucs_backtrace_find_file(struct dl_phdr_info *info, size_t size, void *arg)
{
    ucs_backtrace_frame_t *frame = arg;
    uintptr_t offset             = frame->address - info->dlpi_addr;

    for (unsigned i = 0; i < info->dlpi_phnum; ++i) {
        const ElfW(Phdr) *segment = &info->dlpi_phdr[i];

        if ((segment->p_type == PT_LOAD) && (offset - segment->p_vaddr < segment->p_memsz)) {
            frame->offset = offset;
            frame->path   = info->dlpi_name;
            return 1;
        }
    }
    return 0;
}

/* The file may have been replaced since it was loaded, so nothing in it is trusted. */
static bool ucs_backtrace_fits(size_t offset, size_t length, size_t file_size)
{
    return (offset <= file_size) && (length <= file_size - offset);
}

static void ucs_backtrace_search_table(ucs_backtrace_frame_t *frame, const char *image, size_t size,
                                       const ElfW(Shdr) * table, const ElfW(Shdr) * names)
{
    if (!ucs_backtrace_fits(table->sh_offset, table->sh_size, size) ||
        !ucs_backtrace_fits(names->sh_offset, names->sh_size, size)) {
        return;
    }

    const ElfW(Sym) *symbols = UCS_PTR_BYTE_OFFSET(image, table->sh_offset);
    for (size_t i = 0; i < table->sh_size / sizeof(*symbols); ++i) {
        const ElfW(Sym) *symbol = &symbols[i];

        if ((ELF64_ST_TYPE(symbol->st_info) == STT_FUNC) &&
            (frame->offset - symbol->st_value < symbol->st_size) &&
            (symbol->st_name < names->sh_size)) {
            snprintf(frame->function, sizeof(frame->function), "%.*s",
                     (int)ucs_min(names->sh_size - symbol->st_name, sizeof(frame->function) - 1),
                     image + names->sh_offset + symbol->st_name);
            return;
        }
    }
}

static void ucs_backtrace_search_image(ucs_backtrace_frame_t *frame, const char *image, size_t size)
{
    const ElfW(Ehdr) *header = (const void *)image;

    if ((size < sizeof(*header)) ||
        !ucs_backtrace_fits(header->e_shoff, header->e_shnum * sizeof(ElfW(Shdr)), size)) {
        return;
    }

    const ElfW(Shdr) *sections = UCS_PTR_BYTE_OFFSET(image, header->e_shoff);
    for (unsigned i = 0; i < header->e_shnum; ++i) {
        if (((sections[i].sh_type == SHT_SYMTAB) || (sections[i].sh_type == SHT_DYNSYM)) &&
            (sections[i].sh_link < header->e_shnum)) {
            ucs_backtrace_search_table(frame, image, size, &sections[i],
                                       &sections[sections[i].sh_link]);
        }
    }
}

static void ucs_backtrace_find_function(ucs_backtrace_frame_t *frame)
{
    int fd = open((frame->path[0] == '\0') ? "/proc/self/exe" : frame->path, O_RDONLY | O_CLOEXEC);
    struct stat info;

    if (fd < 0) {
        return;
    }
    if (fstat(fd, &info) == 0) {
        void *image = mmap(NULL, info.st_size, PROT_READ, MAP_PRIVATE, fd, 0);

        if (image != MAP_FAILED) {
            ucs_backtrace_search_image(frame, image, info.st_size);
            munmap(image, info.st_size);
        }
    }
    close(fd);
}

void ucs_backtrace_prepare(void)
{
    void *address;

    backtrace(&address, 1);
}

void ucs_backtrace_print(int fd, const void *trampoline)
{
    void *addresses[UCS_BACKTRACE_DEPTH];
    int depth = backtrace(addresses, UCS_BACKTRACE_DEPTH), interrupted = -1;

    for (int i = depth - 1; i > 0; --i) {
        interrupted = (addresses[i - 1] == trampoline) ? i : interrupted;
    }
    for (int i = ucs_max(interrupted, 1), number = 0; i < depth; ++i, ++number) {
        /* A return address follows its call, and may lie in the next line or function. */
        ucs_backtrace_frame_t frame = {.address  = (uintptr_t)addresses[i] - (i != interrupted),
                                       .function = "??"};

        if (!dl_iterate_phdr(ucs_backtrace_find_file, &frame)) {
            ucs_backtrace_say(fd, "%3d  %p\n", number, addresses[i]);
            continue;
        }

        ucs_backtrace_find_function(&frame);
        ucs_backtrace_say(fd, "%3d  %s (%s+0x%lx)\n", number, frame.function,
                          (frame.path[0] == '\0') ? program_invocation_name : frame.path,
                          frame.offset);
    }
}
