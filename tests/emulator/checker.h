// What the scheduler and the memory checker ask of each other.
#pragma once
#include <cstddef>
#include <cstdint>

namespace emu {

struct Span {
    uintptr_t begin;
    size_t size;

    bool holds(uintptr_t address, size_t bytes) const {
        return address - begin <= size && bytes <= size - (address - begin);
    }
};

// Mirrored by `Launch` in kernel.py.
struct Launch {
    void (*entry)(const char* arguments);
    const Span* shared_variables;
    size_t shared_count;
    Span constants;
    uint64_t device, seed;
    unsigned grid[3], threads;
    bool checked;
};

// The launch in progress. Hidden, as is the next, so that reading it takes one load.
__attribute__((visibility("hidden"))) extern Launch launch;

// Fiber stacks and the launch's arguments: memory that needs no checks.
__attribute__((visibility("hidden"))) extern Span private_memory;

// Abandons the launch. `instruction`, if not null, is the kernel code that Python should name.
[[noreturn]] __attribute__((format(printf, 2, 3)))
void fault(const void* instruction, const char* format, ...);

namespace checker {
void begin_launch();
void begin_block();
void pass_barrier();
void pass_warp_barrier(unsigned warp, unsigned mask);
}  // namespace checker

}  // namespace emu
