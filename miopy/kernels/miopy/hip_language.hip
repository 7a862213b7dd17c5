// As much of HIP's language as the built-in kernels use. They are compiled without hiprtc's own
// header, which takes three times as long to parse as they take to compile. A plugin's kernel has
// that header, and so none of this.
#pragma once
#if defined(MIOPY_HIP) && !defined(__global__)

#define __global__ __attribute__((global))
#define __device__ __attribute__((device))
#define __shared__ __attribute__((shared))
#define __forceinline__ inline __attribute__((always_inline))
#define __launch_bounds__(threads) __attribute__((amdgpu_flat_work_group_size(1, threads)))

struct alignas(8) uint2 {
  unsigned x, y;
};
struct alignas(16) uint4 {
  unsigned x, y, z, w;
};
struct dim3 {
  unsigned x, y, z;
};

// From ROCm's device library, which knows where each version of the code object keeps these.
extern "C" __device__ __attribute__((const)) unsigned long __ockl_get_local_id(unsigned),
    __ockl_get_group_id(unsigned), __ockl_get_num_groups(unsigned);
#define MIOPY_DIM3(get) (dim3{unsigned(get(0)), unsigned(get(1)), unsigned(get(2))})
#define threadIdx MIOPY_DIM3(__ockl_get_local_id)
#define blockIdx MIOPY_DIM3(__ockl_get_group_id)
#define gridDim MIOPY_DIM3(__ockl_get_num_groups)

__device__ __forceinline__ void __syncthreads() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

// `mask` must be less than `width`.
__device__ __forceinline__ float __shfl_xor(float x, int mask, int width) {
  const unsigned lane = __builtin_amdgcn_mbcnt_hi(~0u, __builtin_amdgcn_mbcnt_lo(~0u, 0));
  const int bits = __builtin_amdgcn_ds_bpermute((lane ^ mask) * 4, __builtin_bit_cast(int, x));
  return __builtin_bit_cast(float, bits);
}

__device__ __forceinline__ unsigned __umulhi(unsigned a, unsigned b) { return 1ull * a * b >> 32; }
__device__ __forceinline__ float copysignf(float a, float b) { return __builtin_copysignf(a, b); }
__device__ __forceinline__ float fabsf(float x) { return __builtin_fabsf(x); }
__device__ __forceinline__ float fmaf(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
__device__ __forceinline__ float fmaxf(float a, float b) { return __builtin_fmaxf(a, b); }
__device__ __forceinline__ float fminf(float a, float b) { return __builtin_fminf(a, b); }

#endif
