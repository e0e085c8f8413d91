// Switches between stacks without a system call.
#pragma once

namespace emu {

// The assembly below depends on this layout.
struct Fiber {
    void* stack_pointer;
    void* frame_pointer;
    void* resume_at;
    unsigned long long result;  // of the barrier or collective at which the fiber waits
};

// Suspends `from`, resumes `to`, and returns from->result once `from` is resumed in turn.
// It is inlined so that only live registers are saved, and so that each barrier has its own indirect
// jump: a shared `ret` would be mispredicted on nearly every switch.
__attribute__((always_inline)) inline unsigned long long switch_fiber(Fiber* from, Fiber* to) {
#if defined(__x86_64__)
    unsigned long long result;
    asm volatile(
        "leaq 1f(%%rip), %%rax\n"
        "movq %%rsp, 0(%%rdi)\n"
        "movq %%rbp, 8(%%rdi)\n"
        "movq %%rax, 16(%%rdi)\n"
        "movq 0(%%rsi), %%rsp\n"
        "movq 8(%%rsi), %%rbp\n"
        "jmpq *16(%%rsi)\n"
        "1: movq 24(%%rsi), %%rax\n"
        : "=a"(result), "+D"(from), "+S"(to)
        :
        : "rbx", "rcx", "rdx", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15", "xmm0", "xmm1", "xmm2",
          "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", "xmm13",
          "xmm14", "xmm15", "cc", "memory");
    return result;
#elif defined(__aarch64__)
    register Fiber* suspended asm("x0") = from;
    register Fiber* resumed asm("x1") = to;
    register unsigned long long result asm("x2");
    asm volatile(
        "mov x2, sp\n"
        "adr x3, 1f\n"
        "stp x2, x29, [x0]\n"
        "str x3, [x0, 16]\n"
        "ldp x2, x29, [x1]\n"
        "ldr x3, [x1, 16]\n"
        "mov sp, x2\n"
        "br x3\n"
        "1: ldr x2, [x1, 24]\n"
        : "=r"(result), "+r"(suspended), "+r"(resumed)
        :
        : "x3", "x4", "x5", "x6", "x7", "x8", "x9", "x10", "x11", "x12", "x13", "x14", "x15", "x16", "x17",
          "x18", "x19", "x20", "x21", "x22", "x23", "x24", "x25", "x26", "x27", "x28", "x30", "v0", "v1",
          "v2", "v3", "v4", "v5", "v6", "v7", "v8", "v9", "v10", "v11", "v12", "v13", "v14", "v15", "v16",
          "v17", "v18", "v19", "v20", "v21", "v22", "v23", "v24", "v25", "v26", "v27", "v28", "v29", "v30",
          "v31", "cc", "memory");
    return result;
#else
#error "The emulator runs on x86-64 and aarch64."
#endif
}

// A fiber that will enter `function`, which must not return, on the stack that ends at `top`.
inline Fiber new_fiber(char* top, void (*function)()) {
#if defined(__x86_64__)
    top -= 8;  // the ABI's stack alignment allows for a return address
#endif
    return {top, nullptr, reinterpret_cast<void*>(function), 0};
}

}  // namespace emu
