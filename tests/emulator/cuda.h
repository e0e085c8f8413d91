// CUDA's keywords, vector types, barriers, collectives and atomics, for g++.
// No system header is included: NVRTC has none, and builds stay quick.
#pragma once
#include "cuda_math.h"
#include "scheduler.h"

using size_t = decltype(sizeof 0);

namespace emu {
template <class T> constexpr size_t alignment() { return alignof(T); }
template <size_t bytes> constexpr size_t alignment() { return bytes; }
}  // namespace emu

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
// g++ would keep restricted values in registers across a barrier.
#define __restrict__
#define __align__(bytes) __attribute__((aligned(bytes)))
// CUDA allows `__shared__ alignas(16)`, but C++ does not allow the `static alignas(16)` that it becomes.
#define alignas(...) __attribute__((aligned(emu::alignment<__VA_ARGS__>())))

// Blocks run one at a time, so one static copy serves them all.
#ifdef __SANITIZE_THREAD__
// No variable exceeds 48 KB, so this alignment leaves a gap after each one for overruns to land in.
#define __shared__ static __attribute__((used, aligned(65536)))
#else
#define __shared__ static
#endif

// The scheduler changes these, but no thread ever sees them change.
extern const uint3 threadIdx, blockIdx, blockDim, gridDim;
constexpr int warpSize = 32;

#define EMU_VECTORS(name, T)                                        \
    struct __align__(2 * sizeof(T)) name##2 { T x, y; };            \
    struct __align__(16) name##4 { T x, y, z, w; };                 \
    inline name##2 make_##name##2(T x, T y) { return {x, y}; }      \
    inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
EMU_VECTORS(int, int)
EMU_VECTORS(uint, unsigned)
EMU_VECTORS(float, float)
EMU_VECTORS(double, double)

// As default arguments, these name the line of the call.
#define EMU_CALLER const char *file = __builtin_FILE(), int line = __builtin_LINE()

namespace emu {

inline int barrier(bool vote, Site site) {
    Handover handover = arrive_at_barrier(vote, site);
    return switch_fiber(handover.from, handover.to);
}

inline long long collective(Collective kind, unsigned mask, long long value, unsigned source_lane, Site site) {
    Handover handover = arrive_at_collective(kind, mask, value, source_lane, site);
    return switch_fiber(handover.from, handover.to);
}

template <class T> T shuffle(unsigned mask, T value, unsigned source_lane, Site site) {
    static_assert(!__is_class(T) && (sizeof(T) == 4 || sizeof(T) == 8), "shuffles take 32- or 64-bit numbers");
    if constexpr (sizeof(T) == 4)
        return bits_as<T>(int(collective(Collective::shuffle, mask, bits_as<int>(value), source_lane, site)));
    else
        return bits_as<T>(collective(Collective::shuffle, mask, bits_as<long long>(value), source_lane, site));
}

inline unsigned lane() { return threadIdx.x % 32; }

// Threads switch only at barriers, so any update is atomic. The checker just needs telling.
template <class T, class Update> T atomically(T* address, Update update) {
    set_atomic(true);
    T old = *address;
    *address = update(old);
    set_atomic(false);
    return old;
}

}  // namespace emu

inline void __syncthreads(EMU_CALLER) { emu::barrier(false, {file, line}); }
inline int __syncthreads_count(int vote, EMU_CALLER) { return emu::barrier(vote, {file, line}); }
inline int __syncthreads_or(int vote, EMU_CALLER) { return emu::barrier(vote, {file, line}) != 0; }
inline int __syncthreads_and(int vote, EMU_CALLER) { return emu::barrier(!vote, {file, line}) == 0; }

inline void __syncwarp(unsigned mask = ~0u, EMU_CALLER) {
    emu::collective(emu::Collective::sync, mask, 0, 0, {file, line});
}

inline unsigned __ballot_sync(unsigned mask, int vote, EMU_CALLER) {
    return emu::collective(emu::Collective::ballot, mask, vote != 0, 0, {file, line});
}
inline int __any_sync(unsigned mask, int vote, EMU_CALLER) { return !!__ballot_sync(mask, vote, file, line); }
inline int __all_sync(unsigned mask, int vote, EMU_CALLER) { return !__ballot_sync(mask, !vote, file, line); }

template <class T> T __shfl_sync(unsigned mask, T value, int source, int width = 32, EMU_CALLER) {
    return emu::shuffle(mask, value, emu::lane() / width * width + (source & (width - 1)), {file, line});
}

template <class T> T __shfl_xor_sync(unsigned mask, T value, int flip, int width = 32, EMU_CALLER) {
    unsigned lane = emu::lane(), source = lane ^ (flip & 31);
    return emu::shuffle(mask, value, source / width <= lane / width ? source : lane, {file, line});
}

template <class T> T __shfl_up_sync(unsigned mask, T value, unsigned delta, int width = 32, EMU_CALLER) {
    unsigned lane = emu::lane();
    return emu::shuffle(mask, value, delta <= lane % width ? lane - delta : lane, {file, line});
}

template <class T> T __shfl_down_sync(unsigned mask, T value, unsigned delta, int width = 32, EMU_CALLER) {
    unsigned lane = emu::lane();
    return emu::shuffle(mask, value, delta < width - lane % width ? lane + delta : lane, {file, line});
}

#if __CUDA_ARCH__ >= 800
#define EMU_REDUCTIONS(T)                                                               \
    inline T __reduce_max_sync(unsigned mask, T value, EMU_CALLER) {                    \
        return emu::collective(emu::Collective::maximum, mask, value, 0, {file, line}); \
    }                                                                                   \
    inline T __reduce_min_sync(unsigned mask, T value, EMU_CALLER) {                    \
        return emu::collective(emu::Collective::minimum, mask, value, 0, {file, line}); \
    }
EMU_REDUCTIONS(int)
EMU_REDUCTIONS(unsigned)
#endif

#define EMU_ATOMIC(name, T, updated) \
    inline T name(T* address, T value) { return emu::atomically(address, [=](T old) { return updated; }); }
#define EMU_ATOMICS(T)                        \
    EMU_ATOMIC(atomicAdd, T, old + value)     \
    EMU_ATOMIC(atomicOr, T, old | value)      \
    EMU_ATOMIC(atomicMax, T, max(old, value)) \
    EMU_ATOMIC(atomicMin, T, min(old, value))
EMU_ATOMICS(int)
EMU_ATOMICS(unsigned)
EMU_ATOMICS(unsigned long long)
// CUDA has no atomicAdd for long long.
EMU_ATOMIC(atomicMax, long long, max(old, value))
EMU_ATOMIC(atomicMin, long long, min(old, value))

template <class T> T __ldg(const T* address) { return *address; }
