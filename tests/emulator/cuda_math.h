// CUDA's arithmetic and bit functions, for g++.
#pragma once

namespace emu {
template <class To, class From> To bits_as(From value) { return __builtin_bit_cast(To, value); }
}  // namespace emu

inline unsigned __float_as_uint(float x) { return emu::bits_as<unsigned>(x); }
inline int __float_as_int(float x) { return emu::bits_as<int>(x); }
inline float __uint_as_float(unsigned x) { return emu::bits_as<float>(x); }
inline float __int_as_float(int x) { return emu::bits_as<float>(x); }
inline long long __double_as_longlong(double x) { return emu::bits_as<long long>(x); }
inline double __longlong_as_double(long long x) { return emu::bits_as<double>(x); }

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }

#define EMU_UNARY(name)                                               \
    inline double name(double x) { return __builtin_##name(x); }      \
    inline float name(float x) { return __builtin_##name##f(x); }     \
    inline float name##f(float x) { return __builtin_##name##f(x); }
EMU_UNARY(exp)
EMU_UNARY(exp2)
EMU_UNARY(expm1)
EMU_UNARY(log)
EMU_UNARY(log1p)
EMU_UNARY(sqrt)
EMU_UNARY(tanh)
EMU_UNARY(fabs)
EMU_UNARY(floor)
EMU_UNARY(ceil)

// fmin and fmax are spelled out because g++ would call the C library for each.
#define EMU_REAL(T, suffix)                                                       \
    inline T fmin(T a, T b) { return a < b || b != b ? a : b; }                   \
    inline T fmax(T a, T b) { return a > b || b != b ? a : b; }                   \
    inline T min(T a, T b) { return fmin(a, b); }                                 \
    inline T max(T a, T b) { return fmax(a, b); }                                 \
    inline T fma(T a, T b, T c) { return __builtin_fma##suffix(a, b, c); }        \
    inline T pow(T x, T power) { return __builtin_pow##suffix(x, power); }        \
    inline T ldexp(T x, int power) { return __builtin_ldexp##suffix(x, power); }  \
    inline bool isfinite(T x) { return __builtin_isfinite(x); }                   \
    inline bool isinf(T x) { return __builtin_isinf(x); }                         \
    inline bool isnan(T x) { return __builtin_isnan(x); }
EMU_REAL(float, f)
EMU_REAL(double, )

inline float fminf(float a, float b) { return fmin(a, b); }
inline float fmaxf(float a, float b) { return fmax(a, b); }
inline float fmaf(float a, float b, float c) { return fma(a, b, c); }
inline float powf(float x, float power) { return pow(x, power); }
inline float ldexpf(float x, int power) { return ldexp(x, power); }
inline float __expf(float x) { return exp(x); }

// As on a GPU, a divisor beyond 2^126 acts as infinity does.
inline float __fdividef(float a, float b) { return fabs(b) > 0x1p126f ? a * (0 / b) : a / b; }

#define EMU_INTEGER(A, B, Result)                                         \
    inline Result min(A a, B b) { return (Result)a < (Result)b ? a : b; } \
    inline Result max(A a, B b) { return (Result)a > (Result)b ? a : b; }
#define EMU_INTEGERS(T)                             \
    EMU_INTEGER(T, T, T)                            \
    EMU_INTEGER(T, unsigned T, unsigned T)          \
    EMU_INTEGER(unsigned T, T, unsigned T)          \
    EMU_INTEGER(unsigned T, unsigned T, unsigned T) \
    inline T abs(T x) { return x < 0 ? -x : x; }
EMU_INTEGERS(int)
EMU_INTEGERS(long)
EMU_INTEGERS(long long)
