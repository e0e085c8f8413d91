// Runs blocks one after another. Within a block each warp runs alone as far as the next __syncthreads,
// which is the order most likely to expose a missing barrier.
#include "scheduler.h"

#include <algorithm>
#include <cstdarg>
#include <cstdio>
#include <cstring>
#include <numeric>
#include <random>

#include "checker.h"

uint3 threadIdx, blockIdx, blockDim, gridDim;

namespace emu {
namespace {

constexpr unsigned max_threads = 1024, warp_size = 32;
constexpr size_t argument_bytes = 8192;
// Not a power of two, or the tops of all stacks would compete for the same cache sets.
constexpr size_t stack_bytes = 64 * 1024 + 320;

struct Workspace {
    alignas(64) char arguments[argument_bytes];
    alignas(64) char stacks[max_threads][stack_bytes];
} workspace;

// What a lane brings to a warp collective.
struct Offer {
    long long value;
    const char* file;
    int line;
    unsigned mask, source_lane;
    Collective kind;
};

std::minstd_rand generator;
Fiber host, fibers[max_threads];
char fault_message[1024];
const void* fault_instruction;

// The running block.
unsigned warp_order[max_threads / warp_size], warp_count, warps_begun;
unsigned at_barrier, returned, votes, last_returned;
bool past_first_barrier;
Site barrier_site;

// The running warp. The masks have one bit per lane.
unsigned first_thread, present, runnable, unstarted, in_collective;
Offer offers[warp_size];

unsigned lowest_lane(unsigned mask) { return __builtin_ctz(mask); }

void begin_round() {
    warps_begun = at_barrier = votes = 0;
    if (launch.checked) std::shuffle(warp_order, warp_order + warp_count, generator);
}

void release_barrier() {
    if (returned)
        fault(nullptr, "%s:%d: divergent barrier: thread %u returned without reaching it", barrier_site.file,
              barrier_site.line, last_returned);
    for (unsigned thread = 0; thread < launch.threads; ++thread) fibers[thread].result = votes;
    if (launch.checked) checker::pass_barrier();
    past_first_barrier = true;
    begin_round();
}

// Called when no lane of the running warp can go on. Returns false at the end of the block.
bool begin_next_warp() {
    if (in_collective) {
        const Offer& offer = offers[lowest_lane(in_collective)];
        fault(nullptr, "%s:%d: divergent warp collective: not all lanes of mask %#x reach it", offer.file,
              offer.line, offer.mask);
    }
    if (warps_begun == warp_count) {
        if (!at_barrier) return false;
        release_barrier();
    }
    first_thread = warp_order[warps_begun++] * warp_size;
    unsigned lanes = launch.threads - first_thread;
    runnable = present = lanes >= warp_size ? ~0u : (1u << lanes) - 1;
    unstarted = past_first_barrier ? 0 : present;
    return true;
}

enum class Next { start, resume, end_of_block };

// Makes the next runnable thread the current one.
__attribute__((always_inline)) inline Next advance() {
    if (!runnable && !begin_next_warp()) return Next::end_of_block;
    unsigned lane = lowest_lane(runnable);
    runnable &= runnable - 1;
    threadIdx.x = first_thread + lane;
    if (!(unstarted >> lane & 1)) return Next::resume;
    unstarted ^= 1u << lane;
    return Next::start;
}

// A thread that returns leaves its stack to the next new one, so kernels with no barrier never switch.
[[noreturn]] void run_threads() {
    Next next;
    do {
        launch.entry(workspace.arguments);
        ++returned;
        last_returned = threadIdx.x;
        next = advance();
    } while (next == Next::start);
    Fiber finished;
    switch_fiber(&finished, next == Next::resume ? &fibers[threadIdx.x] : &host);
    __builtin_unreachable();
}

// Some thread is always left to run: the caller itself is waiting.
__attribute__((always_inline)) inline Fiber* next_fiber() {
    if (advance() == Next::start)
        fibers[threadIdx.x] = new_fiber(workspace.stacks[threadIdx.x] + stack_bytes, run_threads);
    return &fibers[threadIdx.x];
}

bool all_lanes_agree(const Offer& mine) {
    for (unsigned rest = mine.mask; rest; rest &= rest - 1) {
        const Offer& other = offers[lowest_lane(rest)];
        if (other.line != mine.line || other.file != mine.file || other.mask != mine.mask ||
            other.kind != mine.kind)
            return false;
    }
    return true;
}

void deliver_shuffle(unsigned mask) {
    for (unsigned rest = mask; rest; rest &= rest - 1) {
        const Offer& offer = offers[lowest_lane(rest)];
        if (!(mask >> offer.source_lane & 1))
            fault(nullptr, "%s:%d: shuffle from lane %u, which is outside mask %#x", offer.file, offer.line,
                  offer.source_lane, mask);
        fibers[first_thread + lowest_lane(rest)].result = offers[offer.source_lane].value;
    }
}

void deliver_reduction(Collective kind, unsigned mask) {
    long long result = kind == Collective::ballot ? 0 : offers[lowest_lane(mask)].value;
    for (unsigned rest = mask; rest; rest &= rest - 1) {
        long long value = offers[lowest_lane(rest)].value;
        if (kind == Collective::ballot) result |= value << lowest_lane(rest);
        else result = kind == Collective::maximum ? std::max(result, value) : std::min(result, value);
    }
    for (unsigned rest = mask; rest; rest &= rest - 1)
        fibers[first_thread + lowest_lane(rest)].result = result;
}

// Lanes that disagree keep waiting, and begin_next_warp reports them if nothing else frees them.
__attribute__((noinline)) void try_to_complete(const Offer& last) {
    if (!all_lanes_agree(last)) return;
    if (last.kind == Collective::shuffle) deliver_shuffle(last.mask);
    else if (last.kind != Collective::sync) deliver_reduction(last.kind, last.mask);
    else if (launch.checked) checker::pass_warp_barrier(first_thread / warp_size, last.mask);
    in_collective &= ~last.mask;
    runnable |= last.mask;
}

void run_block(uint64_t index) {
    blockIdx = {unsigned(index % gridDim.x), unsigned(index / gridDim.x % gridDim.y),
                unsigned(index / gridDim.x / gridDim.y)};
    returned = runnable = in_collective = 0;
    past_first_barrier = false;
    if (launch.checked) checker::begin_block();
    begin_round();
    switch_fiber(&host, next_fiber());
}

}  // namespace

Launch launch;
Span private_memory{reinterpret_cast<uintptr_t>(&workspace), sizeof workspace};

void fault(const void* instruction, const char* format, ...) {
    char cause[800];
    va_list values;
    va_start(values, format);
    vsnprintf(cause, sizeof cause, format, values);
    va_end(values);
    snprintf(fault_message, sizeof fault_message, "%s, seen in thread %u of block (%u, %u, %u)", cause,
             threadIdx.x, blockIdx.x, blockIdx.y, blockIdx.z);
    fault_instruction = instruction;
    Fiber abandoned;
    switch_fiber(&abandoned, &host);
    __builtin_unreachable();
}

Handover arrive_at_barrier(bool vote, Site site) {
    if (at_barrier++ == 0) barrier_site = site;
    else if (site.line != barrier_site.line || site.file != barrier_site.file)
        fault(nullptr, "%s:%d: divergent barrier: other threads wait at %s:%d", site.file, site.line,
              barrier_site.file, barrier_site.line);
    votes += vote;
    Fiber* self = &fibers[threadIdx.x];
    return {self, next_fiber()};
}

Handover arrive_at_collective(Collective kind, unsigned mask, long long value, unsigned source_lane,
                              Site site) {
    unsigned lane = threadIdx.x % warp_size;
    if (!(mask >> lane & 1))
        fault(nullptr, "%s:%d: divergent warp collective: the caller is outside mask %#x", site.file,
              site.line, mask);
    mask &= present;
    offers[lane] = {value, site.file, site.line, mask, source_lane, kind};
    in_collective |= 1u << lane;
    if ((in_collective & mask) == mask) try_to_complete(offers[lane]);
    Fiber* self = &fibers[threadIdx.x];
    return {self, next_fiber()};
}

// Mirrored by `Fault` in kernel.py.
struct Fault {
    const void* instruction;
    char message[sizeof fault_message];
};

// Returns false, and fills `report`, if the kernel faults.
extern "C" bool emu_launch(const Launch* request, const char* arguments, size_t size, Fault* report) {
    launch = *request;
    memcpy(workspace.arguments, arguments, std::min(size, argument_bytes));
    gridDim = {launch.grid[0], launch.grid[1], launch.grid[2]};
    blockDim = {launch.threads, 1, 1};
    warp_count = (launch.threads + warp_size - 1) / warp_size;
    std::iota(warp_order, warp_order + warp_count, 0);
    fault_message[0] = 0;

    uint64_t blocks = uint64_t(gridDim.x) * gridDim.y * gridDim.z, block = 0, stride = 1;
    if (launch.checked) {
        checker::begin_launch();
        // A stride coprime to the count visits every block once, and needs no list of them.
        generator.seed(std::mt19937_64(launch.seed)());
        block = generator() % blocks;
        do stride = 1 + generator() % blocks;
        while (std::gcd(stride, blocks) != 1);
    }
    for (uint64_t done = 0; done < blocks && !fault_message[0]; ++done, block = (block + stride) % blocks)
        run_block(block);

    if (!fault_message[0]) return true;
    report->instruction = fault_instruction;
    strcpy(report->message, fault_message);
    return false;
}

}  // namespace emu
