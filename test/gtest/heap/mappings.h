/*
 * mappings.h - what /proc says of the heaps that this process maps.
 */
#ifndef TEST_HEAP_MAPPINGS_H
#define TEST_HEAP_MAPPINGS_H

#include <ucp/ucp_scene.h>

#include <fstream>
#include <memory>
#include <sstream>
#include <sys/stat.h>
#include <unistd.h>

struct mapping {
    uintptr_t start = 0, end = 0;
    std::string access;
    ino_t inode    = 0;
    bool is_heap   = false;
    bool is_dumped = false;
    size_t huge_kb = 0;
};

inline std::vector<mapping> mappings()
{
    std::ifstream smaps("/proc/self/smaps");
    std::vector<mapping> all;

    for (std::string line, word; std::getline(smaps, line);) {
        std::istringstream words(line);
        if (line.rfind("VmFlags:", 0) == 0) {
            all.back().is_dumped = !contains(line, " dd");
        } else if (line.rfind("ShmemPmdMapped:", 0) == 0) {
            words >> word >> all.back().huge_kb;
        } else if (line.find('-') < line.find(':')) {
            mapping &each = all.emplace_back();
            char dash;
            words >> std::hex >> each.start >> dash >> each.end >> each.access >> word >> word >>
                std::dec >> each.inode;
            each.is_heap = contains(line, "/memfd:weft-heap-");
        }
    }
    return all;
}

inline mapping mapping_of(const void *address)
{
    for (const mapping &each : mappings()) {
        if (uintptr_t(address) >= each.start && uintptr_t(address) < each.end) {
            return each;
        }
    }
    return {};
}

struct block : std::unique_ptr<char, decltype(&free)> {
    explicit block(void *address) : unique_ptr(static_cast<char *>(address), free)
    {
    }
};

/* The descriptor of this process's heap, or -1. */
inline int heap_descriptor()
{
    ino_t inode = mapping_of(block(malloc(MiB)).get()).inode;
    struct stat status;

    for (int fd = 0; fd < 1024; ++fd) {
        if (fstat(fd, &status) == 0 && S_ISREG(status.st_mode) && status.st_ino == inode) {
            return fd;
        }
    }
    return -1;
}

#endif
