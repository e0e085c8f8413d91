// Checks each load and store of a kernel. g++ inserts the calls (-fsanitize=thread,alignment,bounds), and
// they are answered here instead of by the sanitizers' own libraries, which know nothing of barriers.
#include "checker.h"

#include <cstdlib>
#include <cstring>
#include <map>

#include "scheduler.h"

extern uint3 threadIdx;

namespace emu {
namespace {

// An access. The clock never runs back, so old stamps become harmless and are never cleared.
struct Stamp {
    uint64_t time : 52;
    uint64_t thread : 10;
    uint64_t several : 1;  // other threads did the same concurrently
    uint64_t atomic : 1;
};

struct History {
    Stamp write, read;
};

// An allocation or a shared variable.
struct Region {
    Span span;
    uint64_t device;  // 0 for a shared variable
    History* histories = nullptr;
    unsigned shift = 2;  // one history per 2^shift bytes

    Region(Span span, uint64_t device) : span(span), device(device) {}
    Region(const Region&) = delete;
    ~Region() { free(histories); }
    bool shared() const { return device == 0; }
};

enum class Access { read, write };

std::map<uintptr_t, Region> regions;
// One instruction nearly always touches the region that it touched last.
constexpr size_t hint_count = 1024;
Region* hints[hint_count];

bool in_atomic;
uint64_t now, launch_began, block_began, barrier_passed;
uint64_t warp_barrier_passed[1024][32];  // by thread and by the lane that it met

Region* region_at_or_before(uintptr_t address) {
    auto after = regions.upper_bound(address);
    return after == regions.begin() ? nullptr : &(--after)->second;
}

const char* name_of(Access access) { return access == Access::read ? "read" : "write"; }

// Null for a read of the kernel's constants.
__attribute__((noinline))
Region* find_region(uintptr_t address, size_t size, Access access, const void* code) {
    Region* region = region_at_or_before(address);
    if (region && !region->shared() && region->device != launch.device) region = nullptr;
    if (region && region->span.holds(address, size)) return region;
    if (access == Access::read && launch.constants.holds(address, size)) return nullptr;
    if (region && address - region->span.begin < region->span.size + 4096)
        fault(code, "out-of-bounds %s of %zu bytes at offset %zu of %zu bytes of %s memory", name_of(access),
              size, address - region->span.begin, region->span.size, region->shared() ? "shared" : "global");
    fault(code, "out-of-bounds %s of %zu bytes at %#zx, in no live allocation", name_of(access), size, address);
}

// calloc maps large tables lazily, so only the parts in use cost memory.
History* new_histories(size_t count) {
    auto* histories = static_cast<History*>(calloc(count, sizeof(History)));
    if (!histories) fault(nullptr, "the emulator has no memory left for its checks");
    return histories;
}

// Histories are per word until a region sees a narrower access, when neighbours would seem to race.
__attribute__((noinline)) void split_into_bytes(Region& region) {
    History* words = region.histories;
    region.histories = new_histories(region.span.size);
    region.shift = 0;
    for (size_t byte = 0; words && byte < region.span.size; ++byte) region.histories[byte] = words[byte / 4];
    free(words);
}

// Whether nothing orders an earlier access before the current thread's.
inline bool concurrent(Stamp earlier, const Region& region) {
    if (earlier.time < block_began) return earlier.time >= launch_began && !region.shared();
    if (earlier.time < barrier_passed) return false;
    if (earlier.thread / 32 != threadIdx.x / 32) return true;
    if (earlier.thread == threadIdx.x && !earlier.several) return false;
    return earlier.time >= warp_barrier_passed[threadIdx.x][earlier.thread % 32];
}

// Reads may be concurrent with reads, and atomics with atomics. Then the earlier stamp is kept: its warp
// or block has had its turn, so it conflicts with all that the later one would.
inline void record(Stamp& slot, const Region& region) {
    if (!concurrent(slot, region)) {
        slot = {now, threadIdx.x, false, in_atomic};
    } else if (slot.time >= block_began && slot.thread / 32 == threadIdx.x / 32) {
        slot.time = now;
        slot.several = true;
    }
}

[[noreturn]] void report_race(Access access, Access earlier_access, Stamp earlier, const Region& region,
                              size_t offset, const void* code) {
    fault(code, "race in %s memory at offset %zu of %zu bytes: a %s after a %s by thread %u%s of %s block",
          region.shared() ? "shared" : "global", offset, region.span.size, name_of(access),
          name_of(earlier_access), unsigned(earlier.thread), earlier.several ? " and others" : "",
          earlier.time < block_began ? "another" : "the same");
}

// `padded` marks what may be a whole struct, of which only the start need be initialised.
__attribute__((always_inline)) inline void check(uintptr_t address, size_t size, Access access, bool padded,
                                                 const void* code) {
    if (address - private_memory.begin < private_memory.size) return;
    Region*& hint = hints[reinterpret_cast<uintptr_t>(code) / 4 % hint_count];
    if (!hint || !hint->span.holds(address, size)) hint = find_region(address, size, access, code);
    if (!hint) return;
    Region& region = *hint;
    size_t offset = address - region.span.begin;
    if (region.shift && (offset | size) % 4) split_into_bytes(region);
    if (!region.histories) region.histories = new_histories(region.span.size / 4 + 1);

    History* first = region.histories + (offset >> region.shift);
    for (History *history = first, *end = first + (size >> region.shift); history < end; ++history) {
        if (concurrent(history->write, region) && !(in_atomic && history->write.atomic))
            report_race(access, Access::write, history->write, region, offset, code);
        if (access == Access::write) {
            if (concurrent(history->read, region))
                report_race(access, Access::read, history->read, region, offset, code);
            record(history->write, region);
            continue;
        }
        if (region.shared() && history->write.time < block_began && (history == first || !padded))
            fault(code, "read of uninitialised shared memory at offset %zu of %zu bytes", offset,
                  region.span.size);
        if (!in_atomic) record(history->read, region);
    }
}

}  // namespace

void set_atomic(bool atomic) { in_atomic = atomic; }

void checker::begin_launch() {
    launch_began = ++now;
    in_atomic = false;
    memset(hints, 0, sizeof hints);  // they may point to regions freed since
    for (size_t i = 0; i < launch.shared_count; ++i)
        regions.try_emplace(launch.shared_variables[i].begin, launch.shared_variables[i], 0);
}

void checker::begin_block() {
    block_began = barrier_passed = ++now;
    for (size_t i = 0; i < launch.shared_count; ++i) {
        Span variable = launch.shared_variables[i];
        memset(reinterpret_cast<void*>(variable.begin), 0xff, variable.size);
    }
}

void checker::pass_barrier() { barrier_passed = ++now; }

void checker::pass_warp_barrier(unsigned warp, unsigned mask) {
    ++now;
    for (unsigned lanes = mask; lanes; lanes &= lanes - 1)
        for (unsigned others = mask; others; others &= others - 1)
            warp_barrier_passed[warp * 32 + __builtin_ctz(lanes)][__builtin_ctz(others)] = now;
}

extern "C" {

void emu_add_allocation(uint64_t device, uintptr_t address, size_t size) {
    regions.try_emplace(address, Span{address, size}, device);
}

void emu_remove_allocation(uintptr_t address) { regions.erase(address); }

bool emu_is_allocated(uint64_t device, uintptr_t address, size_t size) {
    const Region* region = region_at_or_before(address);
    return region && region->device == device && region->span.holds(address, size);
}

#define ACCESS_HOOKS(size)                                                           \
    void __tsan_read##size(uintptr_t address) {                                      \
        check(address, size, Access::read, size > 8, __builtin_return_address(0));   \
    }                                                                                \
    void __tsan_write##size(uintptr_t address) {                                     \
        check(address, size, Access::write, size > 8, __builtin_return_address(0));  \
    }
ACCESS_HOOKS(1)
ACCESS_HOOKS(2)
ACCESS_HOOKS(4)
ACCESS_HOOKS(8)
ACCESS_HOOKS(16)

void __tsan_read_range(uintptr_t address, size_t size) {
    check(address, size, Access::read, true, __builtin_return_address(0));
}

void __tsan_write_range(uintptr_t address, size_t size) {
    check(address, size, Access::write, true, __builtin_return_address(0));
}

void __tsan_init() {}

// The records that these two receive begin as a Site does.
void __ubsan_handle_out_of_bounds_abort(const Site* site, uintptr_t index) {
    fault(nullptr, "%s:%d: out-of-bounds array index %d", site->file, site->line, int(index));
}

void __ubsan_handle_type_mismatch_v1_abort(const Site* site, uintptr_t address) {
    fault(nullptr, "%s:%d: misaligned access at %#zx", site->file, site->line, address);
}

}  // extern "C"
}  // namespace emu
