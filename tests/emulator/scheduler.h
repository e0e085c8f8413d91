// What a compiled kernel asks of the emulator's library.
#pragma once
#include "fiber.h"

struct uint3 {
    unsigned x, y, z;
};

namespace emu {

enum class Collective { sync, shuffle, ballot, maximum, minimum };

// A place in the CUDA source.
struct Site {
    const char* file;
    int line;
};

// The switch that the arriving thread must make.
struct Handover {
    Fiber *from, *to;
};

// The fiber's result is the number of threads that voted true.
Handover arrive_at_barrier(bool vote, Site site);
Handover arrive_at_collective(Collective kind, unsigned mask, long long value, unsigned source_lane,
                              Site site);

// While set, the checker takes memory accesses as parts of one atomic operation.
void set_atomic(bool atomic);

}  // namespace emu
