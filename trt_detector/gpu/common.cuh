// Shared by all kernels. It includes no header, because NVRTC may have none to find.

typedef unsigned char uint8;
typedef unsigned long long uint64;

#ifdef __CUDACC__
__device__ inline float half_to_float(unsigned short bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

__device__ inline unsigned short float_to_half(float value) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}
#endif

template <typename T>
__device__ inline T clamp(T value, T low, T high) {
  return value < low ? low : value > high ? high : value;
}
