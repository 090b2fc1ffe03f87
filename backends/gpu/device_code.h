// What a kernel needs of its compiler, under one set of names for HIP and CUDA. It stands in front
// of each kernel, and includes nothing, so Clang compiles for AMD GPUs with no ROCm at hand.
#ifndef RAILIO_DEVICE_CODE_H
#define RAILIO_DEVICE_CODE_H

#if defined(__HIP__)

#define RAILIO_DEVICE __attribute__((device, always_inline)) inline
#define RAILIO_KERNEL(threads) \
  extern "C" __attribute__((global, amdgpu_flat_work_group_size(1, threads)))
#define RAILIO_UNROLL _Pragma("unroll")
#define RAILIO_NO_UNROLL _Pragma("unroll 1")

namespace railio::gpu {

using WideWord = unsigned __attribute__((ext_vector_type(4)));

RAILIO_DEVICE unsigned block_count() {
  return __builtin_amdgcn_grid_size_x() / __builtin_amdgcn_workgroup_size_x();
}
RAILIO_DEVICE unsigned block_number() { return __builtin_amdgcn_workgroup_id_x(); }
RAILIO_DEVICE unsigned thread_number() { return __builtin_amdgcn_workitem_id_x(); }
/// For a value that 64 neighbouring threads share. All that follows from it is then scalar work.
RAILIO_DEVICE unsigned uniform(unsigned value) { return __builtin_amdgcn_readfirstlane(value); }
RAILIO_DEVICE unsigned multiply_high(unsigned a, unsigned b) { return 1UL * a * b >> 32U; }

template <class T>
RAILIO_DEVICE T& at(unsigned long address) {
  return *(T*)(__attribute__((address_space(1))) T*)address;
}
/// For memory that does not change while the kernel runs.
template <class T>
RAILIO_DEVICE const T& constant_at(unsigned long address) {
  return *(const T*)(__attribute__((address_space(4))) const T*)address;
}

}  // namespace railio::gpu

#elif defined(__CUDACC__)

#define RAILIO_DEVICE __device__ __forceinline__
#define RAILIO_KERNEL(threads) extern "C" __global__ __launch_bounds__(threads)
#define RAILIO_UNROLL _Pragma("unroll")
#define RAILIO_NO_UNROLL _Pragma("unroll 1")

namespace railio::gpu {

using WideWord = uint4;

RAILIO_DEVICE unsigned block_count() { return gridDim.x; }
RAILIO_DEVICE unsigned block_number() { return blockIdx.x; }
RAILIO_DEVICE unsigned thread_number() { return threadIdx.x; }
RAILIO_DEVICE unsigned uniform(unsigned value) { return value; }
RAILIO_DEVICE unsigned multiply_high(unsigned a, unsigned b) { return __umulhi(a, b); }

template <class T>
RAILIO_DEVICE T& at(unsigned long address) {
  return *static_cast<T*>(__cvta_global_to_generic(address));
}
template <class T>
RAILIO_DEVICE const T& constant_at(unsigned long address) {
  return at<T>(address);
}

}  // namespace railio::gpu

#endif
#endif
