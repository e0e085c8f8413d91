"""The emulator catches each planted fault, passes the same kernel without it, and computes as CUDA does."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.emulator import CompileError, EmulatedRuntime, KernelFault
from tests.nvrtc import NvrtcError, compile_cubin, compile_cubins

both_modes = pytest.mark.parametrize("checked", [True, False], ids=["checked", "fast"])

# Each case: the fault expected when `bad` is true, and one line of CUDA. There are two blocks of 64
# threads; t is the thread, i its number in the grid, g has 128 ints, s has 64, and BARRIER is a barrier.
MEMORY_FAULTS = {
    "read after write": ("race in shared", "s[t] = t; if (!bad) BARRIER; g[i] = s[t & ~31];"),
    "write after read": (
        "race in shared",
        "s[t] = t; BARRIER; g[i] = s[t ^ 32]; if (!bad) BARRIER; s[t] = 0;",
    ),
    "write after write": ("race in shared", "if (bad || t == 0) s[0] = t;"),
    "within a warp": ("race in shared", "s[t] = t; if (!bad) __syncwarp(); g[i] = s[t & ~1];"),
    "across warps": ("race in global", "g[i] = t; __syncwarp(); s[t] = g[i ^ (bad ? 32 : 1)];"),
    "across half warps": (
        "race in global",
        "g[i] = t; __syncwarp(0xffffu << (t & 16)); s[t] = g[i ^ 8 << bad];",
    ),
    "shuffle is no fence": ("race in shared", "s[t] = t; __shfl_sync(~0u, t, 0); g[i] = s[t ^ bad];"),
    "last reader writes": (
        "race in global",
        "s[t] = g[i | 31]; if (!bad) __syncwarp(); if (t == 31) g[i] = 0;",
    ),
    "blocks write": ("race in global.*another block", "g[bad ? t : i] = t;"),
    "blocks read and write": (
        "race in global.*another",
        "s[t] = g[bad ? t : i]; BARRIER; if (i < 64) g[i] = 1;",
    ),
    "bytes": ("race in global", "((char*)g)[i >> bad] = t;"),
    "word then bytes": ("race in global", "g[i] = 0; s[t] = ((char*)g)[bad ? 4 * (i & ~1) : 4 * i];"),
    "atomic and plain": ("race in global", "atomicAdd(g, 1); if (bad && i == 31) s[0] = g[0];"),
    "global read": ("out-of-bounds read.*offset 512 of 512", "s[t] = g[i + bad];"),
    "global write": ("out-of-bounds write", "g[i - bad] = t;"),
    "one byte": ("out-of-bounds write of 1 bytes", "if (i == 0) ((char*)g)[511 + bad] = 0;"),
    "global atomic": ("out-of-bounds", "atomicMax(g + 127 + bad, t);"),
    "null": ("out-of-bounds write", "(bad ? null : g)[i] = 0;"),
    "shared index": ("out-of-bounds array index 64", "s[t + bad] = t;"),
    "shared pointer": ("out-of-bounds write.*shared", "int* p = s; p[t + bad] = t;"),
    "local index": ("out-of-bounds array index", "int a[2] = {t, i}; g[i] = a[t % 2 + bad];"),
    "misaligned word": ("misaligned", "s[t] = *(int*)((char*)g + 2 * bad);"),
    "misaligned vector": ("misaligned", "int4 v = *(int4*)(g + 2 * bad); s[t] = v.x + v.w;"),
    "uninitialised": ("uninitialised shared", "if (t || !bad) s[t] = t; BARRIER; g[i] = s[0];"),
    "left by another block": ("uninitialised shared", "if (i < 64 || !bad) s[t] = t; BARRIER; g[i] = s[t];"),
    "uninitialised atomic": ("uninitialised shared", "if (!t && !bad) s[0] = 0; BARRIER; atomicMin(s, t);"),
}
DIVERGENCES = {
    "skipped barrier": ("divergent barrier", "if (t < 32 || !bad) BARRIER;"),
    "early return": ("divergent barrier", "if (bad ? t == 5 : i < 64) return; BARRIER;"),
    "two barriers": ("divergent barrier", "if (bad && t < 32) BARRIER;\nelse BARRIER;"),
    "skipped shuffle": ("divergent warp", "if (t % 32 < 16) g[i] = __shfl_sync(bad ? ~0u : 0xffff, t, 0);"),
    "two ballots": (
        "divergent warp",
        "if (bad && t % 2) __ballot_sync(~0u, 1);\nelse __ballot_sync(~0u, 0);",
    ),
    "caller outside mask": ("divergent warp", "if (bad || t % 32 == 0) __syncwarp(1);"),
    "source outside mask": ("shuffle from lane 2", "if (t % 32 < 2) g[i] = __shfl_sync(3, t, 1 + bad);"),
}
PLANTED = MEMORY_FAULTS | DIVERGENCES

# One kernel holds all the cases, since a build costs far more than a launch.
PLANTED_SOURCE = "\n".join(
    [
        "#define BARRIER __syncthreads()",
        "__global__ void planted(int which, int bad, int* g, int* null) {",
        "static __shared__ int s[64]; const int t = threadIdx.x, i = blockIdx.x * 64 + t;",
        *(
            f'#line {100 + 10 * which} "planted.cu"\nif (which == {which}) {{ {code} }}'
            for which, (_, code) in enumerate(PLANTED.values())
        ),
        "}",
    ]
)

COLLECTIVES = """
__global__ void collectives(long long* out) {
    const int t = threadIdx.x;
    auto put = [&](long long value) { out[t] = value; out += blockDim.x; };
    put(__shfl_sync(~0u, t, 3));
    put(__shfl_sync(~0u, float(t), 9, 8));
    put(__shfl_xor_sync(~0u, (long long)t << 40, 5));
    put(__shfl_up_sync(~0u, double(-t), 2));
    put(__shfl_down_sync(~0u, unsigned(t), 3, 16));
    put(__ballot_sync(~0u, t % 2));
    put(__any_sync(~0u, t == 40));
    put(__syncthreads_count(t % 4));
    put(__syncthreads_or(t == 40));
    put(__syncthreads_or(0));
#if __CUDA_ARCH__ >= 800
    put(__reduce_min_sync(~0u, 5 - t));
    put(__reduce_max_sync(~0u, unsigned(-t)));
#endif
}
"""

MATHEMATICS = """
template <class T> __global__ void mathematics(T* out, T x) {
    const T nan = __longlong_as_double(-1), infinity = __uint_as_float(0x7f800000);
    const T values[] = {
        exp(x), exp2(x), sqrt(x), tanh(x), fabs(-x), fmin(x, nan), fmax(nan, x), fma(x, x, x), ldexp(x, 3),
        T(isfinite(infinity)), T(isnan(nan)), __expf(x), __fdividef(1, x), T(__popc(11)), T(__ffs(8)),
        T(min(-1, 2)), T(max(1u, 2u)), T(max(1ll << 40, 2ll)), __int_as_float(__float_as_int(x))};
    int count = 0;
    for (T value : values) out[count++] = value;
}
"""

SUMS = """
template <class T> struct Rows { const T* values; int count; };
struct Partial { double sum; bool valid; };

template <class T, int threads> __device__ __noinline__ Partial block_sum(T value) {
    __shared__ alignas(16) Partial partials[threads];
    partials[threadIdx.x].sum = value;
    partials[threadIdx.x].valid = true;
    #pragma unroll
    for (int half = threads / 2; half; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half) partials[threadIdx.x].sum += partials[threadIdx.x + half].sum;
    }
    __syncthreads();
    return partials[0];
}

template <class T, int threads>
__global__ void __launch_bounds__(threads) sum(float scale, Rows<T> rows, long long shift, double* out) {
    static constexpr int signs[] = {1, -1};
    T total = 0;
    for (int i = threadIdx.x; i < rows.count; i += threads) total += signs[i % 2] * rows.values[i];
    Partial partial = block_sum<T, threads>(total);
    if (threadIdx.x == 0 && partial.valid) *out = scale * partial.sum + shift;
}
"""
ROWS = np.dtype([("values", np.uint64), ("count", np.int32)], align=True)

TICKETS = """
extern "C" __global__ void tickets(int* counter, int* out) {
    int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    out[block * blockDim.x + threadIdx.x] = atomicAdd(counter, 1);
}
"""


class Buffer:
    def __init__(self, runtime, values):
        self.runtime, self.values = runtime, values
        address, self.owner = runtime.allocate(values.nbytes)
        self.pointer = np.uint64(address)
        runtime.write(address, values)

    def get(self):
        self.runtime.read(self.pointer, self.values)
        return self.values


def run_planted(case, bad, **options):
    runtime = EmulatedRuntime(**options)
    data = Buffer(runtime, np.zeros(128, np.int32))
    which = np.int32(list(PLANTED).index(case))
    runtime.compile(PLANTED_SOURCE, "planted")((2,), 64, (which, np.int32(bad), data.pointer, np.uint64(0)))


def draw_tickets(runtime, grid=(3, 2, 4), threads=70):
    counter = Buffer(runtime, np.zeros(1, np.int32))
    out = Buffer(runtime, np.zeros(np.prod(grid) * threads, np.int32))
    runtime.compile(TICKETS, "tickets")(grid, threads, (counter.pointer, out.pointer))
    assert sorted(out.get()) == list(range(out.values.size))
    return out.values.tolist()


class Sum:
    """A valid launch of the `sum` kernel, for tests to spoil."""

    def __init__(self, checked=True):
        self.runtime = EmulatedRuntime(checked)
        self.values = Buffer(self.runtime, np.arange(301, dtype=np.float32))
        self.out = Buffer(self.runtime, np.zeros(1))
        rows = np.array([(self.values.pointer, 301)], ROWS)
        self.arguments = [np.float32(2), rows, np.int64(1 << 40), self.out.pointer]

    def run(self, grid=(1,), threads=64):
        self.runtime.compile(SUMS, "sum<float, 64>")(grid, threads, tuple(self.arguments))
        return self.out.get()[0]


@pytest.mark.parametrize("case", PLANTED)
def test_planted_fault_is_caught_on_its_line(case):
    line = 100 + 10 * list(PLANTED).index(case)
    expected = rf"planted\.cu:({line}|{line + 1})\b.*({PLANTED[case][0]})"
    for seed in range(4):
        with pytest.raises(KernelFault, match=expected):
            run_planted(case, bad=True, seed=seed)
        run_planted(case, bad=False, seed=seed)


@pytest.mark.parametrize("case", DIVERGENCES)
def test_fast_mode_catches_divergence(case):
    with pytest.raises(KernelFault, match=DIVERGENCES[case][0]):
        run_planted(case, bad=True, checked=False)
    run_planted(case, bad=False, checked=False)


@both_modes
@pytest.mark.parametrize(("architecture", "threads"), [(750, 64), (900, 64), (900, 1024)])
def test_collectives(checked, architecture, threads):
    t = np.arange(threads)
    first = t // 32 * 32
    expected = [
        first + 3,
        t // 8 * 8 + 1,
        (t ^ 5) << 40,
        -np.where(t % 32 < 2, t, t - 2),
        np.where(t % 16 < 13, t + 3, t),
        0xAAAAAAAA,
        first == 32,
        threads * 3 // 4,
        1,
        0,
        *([5 - (first + 31), 2**32 - np.maximum(first, 1)] if architecture >= 800 else [0, 0]),
    ]
    runtime = EmulatedRuntime(checked, architecture=architecture)
    out = Buffer(runtime, np.zeros((len(expected), threads), np.int64))
    runtime.compile(COLLECTIVES, "collectives")((1,), threads, (out.pointer,))
    np.testing.assert_array_equal(out.get(), np.broadcast_arrays(*expected))


@pytest.mark.parametrize(("real", "dtype"), [("float", np.float32), ("double", np.float64)])
def test_mathematics(real, dtype):
    x = 0.5
    expected = [np.exp(x), 2**x, x**0.5, np.tanh(x), x, x, x, 0.75, 4]
    expected += [0, 1, np.exp(np.float32(x)), 2, 3, 4, -1, 2, 2**40, x]
    runtime = EmulatedRuntime()
    out = Buffer(runtime, np.zeros(len(expected), dtype))
    runtime.compile(MATHEMATICS, f"mathematics<{real}>")((1,), 1, (out.pointer, dtype(x)))
    np.testing.assert_allclose(out.get()[:11], expected[:11], rtol=2 * np.finfo(dtype).eps)
    np.testing.assert_allclose(out.get()[11:], expected[11:], rtol=1e-6)


@both_modes
def test_templates_structs_and_constants(checked):
    assert Sum(checked).run() == 2**40 + 300


def test_pointers_inside_structs_are_checked():
    launch = Sum()
    launch.arguments[1]["count"] = 302
    with pytest.raises(KernelFault, match="offset 1204 of 1204 bytes"):
        launch.run()
    launch.arguments[1]["count"] = 301
    launch.run()
    del launch.values
    with pytest.raises(KernelFault, match="out-of-bounds read"):
        launch.run()


def test_order_follows_the_seed():
    first, again, other = (draw_tickets(EmulatedRuntime(seed=seed)) for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize(
    ("index", "argument"),
    [
        (0, 2.0),
        (0, np.float64(2)),
        (0, np.int32(2)),
        (1, np.zeros(2, ROWS)),
        (1, np.zeros(1, [("values", np.uint64), ("count", np.int32)])),
        (1, np.zeros(1, np.complex128)),
        (2, 1),
        (2, np.int32(1)),
        (2, np.uint64(1)),
        (3, 0),
        (3, np.int64(0)),
        (3, np.zeros(1, np.uint64)),
    ],
)
def test_wrong_argument_type_is_refused(index, argument):
    launch = Sum()
    launch.arguments[index] = argument
    with pytest.raises(TypeError, match=f"argument {index} of sum"):
        launch.run()


def test_wrong_argument_count_is_refused():
    launch = Sum()
    launch.arguments.pop()
    with pytest.raises(TypeError, match="takes 4 arguments, got 3"):
        launch.run()


def test_pointer_must_be_into_this_device():
    launch, other_device = Sum(), Sum()
    for address in (launch.out.pointer + 9, launch.out.values.ctypes.data, other_device.out.pointer):
        launch.arguments[3] = np.uint64(address)
        with pytest.raises(ValueError, match="no live allocation"):
            launch.run()
    launch.arguments[3] = launch.out.pointer + 8  # the end may be passed, but not used
    with pytest.raises(KernelFault, match="out-of-bounds write"):
        launch.run()


@pytest.mark.parametrize(
    ("grid", "threads"),
    [((), 1), ((0,), 1), ((2**31,), 1), ((1, 65536), 1), ((1, 1, 65536), 1), ((1,), 0), ((1,), 1025)],
)
def test_launch_beyond_limits_is_refused(grid, threads):
    with pytest.raises(ValueError, match="limits"):
        Sum().run(grid, threads)


def test_compile_error_names_its_line():
    with pytest.raises(CompileError, match=r"broken\.cu:7"):
        EmulatedRuntime().compile('#line 7 "broken.cu"\n__global__ void broken() { missing(); }', "broken")


def test_memory_is_accounted_for():
    runtime = EmulatedRuntime(memory=1000)
    owners = [runtime.allocate(600)[1], runtime.allocate(5000, on_host=True)[1]]
    with pytest.raises(MemoryError):
        runtime.allocate(401)
    owners.append(runtime.allocate(400)[1])
    assert (runtime.allocated, runtime.free_memory()) == (1000, 0)
    del owners[0]
    assert (runtime.allocated, runtime.free_memory(), runtime.peak) == (400, 600, 1000)


def test_memory_is_poisoned_and_copies_are_checked():
    runtime = EmulatedRuntime()
    address, owner = runtime.allocate(16)
    values = np.zeros(4, np.float32)
    runtime.read(address, values)
    assert np.isnan(values).all()
    for copy in (runtime.read, runtime.write):
        with pytest.raises(ValueError, match="live allocation"):
            copy(address + 1, values)
        with pytest.raises(ValueError, match="contiguous"):
            copy(address, values[::2])
    del owner
    with pytest.raises(ValueError, match="live allocation"):
        runtime.read(address, values)


def test_events_are_in_order():
    launch = Sum()
    launch.run()
    launch.runtime.synchronize()
    uploads = [("allocate", 1204), ("write", 1204), ("allocate", 8), ("write", 8)]
    assert launch.runtime.events == [*uploads, ("launch", "sum<float, 64>"), ("read", 8), ("synchronize", 0)]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_threads_and_a_fork_among_them():
    runtime = EmulatedRuntime()
    draw_tickets(runtime)
    child = multiprocessing.get_context("fork").Process(target=draw_tickets, args=(runtime,), daemon=True)
    with ThreadPoolExecutor(4) as pool:
        draws = [pool.submit(draw_tickets, runtime) for _ in range(100)]
        child.start()
        assert all(draw.result() for draw in draws)
    child.join(30)
    assert (child.exitcode, runtime.allocated) == (0, 0)


@pytest.mark.parametrize("architecture", [75, 80, 90, 120])
def test_nvrtc_reports_each_kernel(architecture):
    reports = compile_cubins(SUMS + TICKETS, ["sum<float, 64>", "sum<double, 32>", "tickets"], architecture)
    assert [report.shared_bytes for report in reports.values()] == [1024, 512, 0]
    assert all(report.cubin.startswith(b"\x7fELF") for report in reports.values())
    assert all(report.registers > 0 and report.spill_bytes == 0 for report in reports.values())


def test_nvrtc_reports_spills_and_errors():
    source = """
    __global__ void __launch_bounds__(1024) hungry(volatile float* x) {
        float held[100];
        for (int i = 0; i < 100; ++i) held[i] = x[i];
        for (int i = 0; i < 100; ++i) x[i] = held[99 - i];
    }"""
    report = compile_cubin(source, "hungry", 90)
    assert report.spill_bytes > 0
    assert report.stack_frame_bytes > 0
    with pytest.raises(NvrtcError, match="__reduce_max_sync"):
        compile_cubin("__global__ void k(int* x) { *x = __reduce_max_sync(~0u, *x); }", "k", 75)
