"""What differs between the three dialects of C. The generated code uses only these names."""

from __future__ import annotations

from typing import NamedTuple


class Dialect(NamedTuple):
    prelude: str
    # Whether a buffer arrives as a handle and an offset, because handles have no arithmetic.
    takes_offsets: bool = False
    # Whether 32 neighbouring threads can exchange registers.
    has_shuffle: bool = False


class Hardware(NamedTuple):
    """What the schedules know of a GPU."""

    dialect: Dialect
    most_threads: int = 1024
    local_bytes: int = 48 << 10
    # Whether it has NVIDIA's instruction for products of TensorFloat-32.
    has_tensor_cores: bool = False


_CUDA_LIKE = """\
typedef signed char i8; typedef short i16; typedef int i32; typedef long long i64;
typedef unsigned char u8; typedef unsigned short u16; typedef unsigned int u32;
typedef unsigned long long u64;
#define KERNEL(threads) extern "C" __global__ void __launch_bounds__(threads)
#define FUNCTION static __device__ inline
#define GLOBAL
#define LOCAL
#define SHARED __shared__
#define THREAD threadIdx.x
#define GROUP blockIdx.x
#define BARRIER __syncthreads()
#define float_bits __float_as_uint
#define bits_float __uint_as_float
#define double_bits(x) ((u64)__double_as_longlong(x))
#define bits_double(x) __longlong_as_double((i64)(x))
"""

CUDA = Dialect(
    _CUDA_LIKE
    + """\
#define ALIGNED(bytes) __align__(bytes)
#define shuffle(x, distance) __shfl_xor_sync(0xffffffffu, x, distance)
FUNCTION float from_float16(u16 x) {
  float y; asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x)); return y;
}
FUNCTION u16 to_float16(float x) {
  u16 y; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y) : "f"(x)); return y;
}
#if __CUDA_ARCH__ >= 800
#define HAS_BFLOAT16
FUNCTION float round_bfloat16(float x) {
  u32 y; asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(y) : "f"(x), "f"(0.0f)); return bits_float(y);
}
FUNCTION float to_tensor_float(float x) {
  u32 y; asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(y) : "f"(x));
  return x == x ? bits_float(y) : bits_float(0x7fc00000u);
}
FUNCTION void multiply_tiles(float* total, const float* a, const float* b) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32"
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(total[0]), "+f"(total[1]), "+f"(total[2]), "+f"(total[3])
      : "r"(float_bits(a[0])), "r"(float_bits(a[1])), "r"(float_bits(a[2])), "r"(float_bits(a[3])),
        "r"(float_bits(b[0])), "r"(float_bits(b[1])));
}
#endif
""",
    has_shuffle=True,
)

HIP = Dialect(
    """\
#ifndef __HIPCC_RTC__
#include <hip/hip_runtime.h>
#endif
"""
    + _CUDA_LIKE
    + """\
#define ALIGNED(bytes) __attribute__((aligned(bytes)))
#define shuffle(x, distance) __shfl_xor(x, distance, 32)
FUNCTION float from_float16(u16 x) { return (float)__builtin_bit_cast(_Float16, x); }
FUNCTION u16 to_float16(float x) { return __builtin_bit_cast(u16, (_Float16)x); }
""",
    has_shuffle=True,
)

OPENCL = Dialect(
    """\
#pragma OPENCL FP_CONTRACT OFF
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
typedef char i8; typedef short i16; typedef int i32; typedef long i64;
typedef uchar u8; typedef ushort u16; typedef uint u32; typedef ulong u64;
#define KERNEL(threads) __kernel __attribute__((reqd_work_group_size(threads, 1, 1))) void
#define FUNCTION static inline
#define GLOBAL __global
#define LOCAL __local
#define SHARED __local
#define THREAD get_local_id(0)
#define GROUP get_group_id(0)
#define BARRIER barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define ALIGNED(bytes) __attribute__((aligned(bytes)))
#define float_bits as_uint
#define bits_float as_float
#define double_bits as_ulong
#define bits_double as_double
FUNCTION float from_float16(u16 x) { return vload_half(0, (const half*)&x); }
FUNCTION u16 to_float16(float x) { u16 y; vstore_half_rte(x, 0, (half*)&y); return y; }
""",
    takes_offsets=True,
)

# What follows any prelude. `idx` and `uidx` are as wide as the kernel's indices need.
COMMON = """\
FUNCTION float from_bfloat16(u16 x) { return bits_float((u32)x << 16); }
#ifndef HAS_BFLOAT16
FUNCTION float round_bfloat16(float x) {
  u32 bits = float_bits(x);
  return bits_float(x == x ? (bits + 0x7fffu + (bits >> 16 & 1u)) & 0xffff0000u : 0x7fc00000u);
}
#endif
FUNCTION u16 to_bfloat16(float rounded) { return (u16)(float_bits(rounded) >> 16); }
FUNCTION float round_float16(float x) { return from_float16(to_float16(x)); }
FUNCTION idx floor_divide(idx x, idx y) {
  idx sign = x < 0 ? -1 : 0;
  return (idx)((uidx)(x ^ sign) / (uidx)y) ^ sign;
}
FUNCTION u64 integer_power(u64 base, u64 exponent) {
  u64 result = 1;
  for (; exponent; exponent >>= 1, base *= base) result *= exponent & 1 ? base : 1;
  return result;
}
"""
