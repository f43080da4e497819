#ifndef CORTADO_KERNELS_POINTWISE_H
#define CORTADO_KERNELS_POINTWISE_H

// The mathematics of an Expression's nodes, once for the host and the device. The CUDA module also compiles this text
// at run time, where there are no other headers.

#ifdef __CUDACC__
#define CORTADO_HOST_DEVICE __host__ __device__ __forceinline__
#else
#define CORTADO_HOST_DEVICE inline __attribute__((always_inline))
#endif

#ifndef __CUDACC_RTC__
#include <cmath>
#include <cstring>
#endif

namespace cortado {

CORTADO_HOST_DEVICE unsigned bits_of(float x) {
#ifdef __CUDA_ARCH__
  return __float_as_uint(x);
#else
  unsigned bits = 0;
  memcpy(&bits, &x, sizeof bits);
  return bits;
#endif
}
CORTADO_HOST_DEVICE float float_of(unsigned bits) {
#ifdef __CUDA_ARCH__
  return __uint_as_float(bits);
#else
  float x = 0;
  memcpy(&x, &bits, sizeof x);
  return x;
#endif
}

// Narrow storage, rounded to the nearest even.

CORTADO_HOST_DEVICE float from_bf16(unsigned short stored) { return float_of(static_cast<unsigned>(stored) << 16); }
CORTADO_HOST_DEVICE unsigned short to_bf16(float x) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  unsigned short stored;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(stored) : "f"(x));
  return stored;
#else
  const unsigned bits = bits_of(x);
  return static_cast<unsigned short>(x != x ? 0x7fffU : (bits + 0x7fffU + ((bits >> 16) & 1U)) >> 16);
#endif
}

CORTADO_HOST_DEVICE float from_f16(unsigned short stored) {
#ifdef __CUDA_ARCH__
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(stored));
  return x;
#else
  // Moving the exponent by a product treats normal and subnormal numbers alike.
  const unsigned magnitude = (stored & 0x7fffU) << 13;
  const unsigned widened = magnitude >= 0x0f800000U ? magnitude | 0x7f800000U : bits_of(float_of(magnitude) * 0x1p112F);
  return float_of(widened | ((stored & 0x8000U) << 16));
#endif
}
CORTADO_HOST_DEVICE unsigned short to_f16(float x) {
#ifdef __CUDA_ARCH__
  unsigned short stored;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(stored) : "f"(x));
  return stored;
#else
  const unsigned bits = bits_of(x) & 0x7fffffffU;
  // Adding a half leaves a subnormal result, rounded, in the low bits.
  const unsigned subnormal = bits_of(float_of(bits) + 0.5F) - bits_of(0.5F);
  const unsigned normal = (bits - 0x38000000U + 0xfffU + ((bits >> 13) & 1U)) >> 13;
  const unsigned finite = bits < 0x38800000U ? subnormal : normal;
  const unsigned magnitude = bits > 0x7f800000U ? 0x7e00U : bits >= 0x47800000U ? 0x7c00U : finite;
  return static_cast<unsigned short>(magnitude | ((bits_of(x) >> 16) & 0x8000U));
#endif
}

CORTADO_HOST_DEVICE float fn_negate(float x) { return -x; }
CORTADO_HOST_DEVICE float fn_abs(float x) { return fabsf(x); }
CORTADO_HOST_DEVICE float fn_sign(float x) { return x > 0 ? 1.F : x < 0 ? -1.F : 0.F; }
CORTADO_HOST_DEVICE float fn_floor(float x) { return floorf(x); }
CORTADO_HOST_DEVICE float fn_trunc(float x) { return truncf(x); }
CORTADO_HOST_DEVICE float fn_sqrt(float x) { return sqrtf(x); }
CORTADO_HOST_DEVICE float fn_rsqrt(float x) {
#ifdef __CUDA_ARCH__
  return rsqrtf(x);
#else
  return 1.F / sqrtf(x);
#endif
}
CORTADO_HOST_DEVICE float fn_exp(float x) { return expf(x); }
CORTADO_HOST_DEVICE float fn_log(float x) { return logf(x); }
CORTADO_HOST_DEVICE float fn_log1p(float x) { return log1pf(x); }
// Only ever asked for angles within a half turn, where the device's quick form is accurate.
CORTADO_HOST_DEVICE float fn_cos(float x) {
#ifdef __CUDA_ARCH__
  return __cosf(x);
#else
  return cosf(x);
#endif
}
CORTADO_HOST_DEVICE float fn_tanh(float x) { return tanhf(x); }
// On the device, a power and a division that are exact to the last bit would take longer than the memory does.
CORTADO_HOST_DEVICE float fn_sigmoid(float x) {
#ifdef __CUDA_ARCH__
  float power, inverse;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x * -1.442695041F));
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(1.F + power));
  return inverse;
#else
  return 1.F / (1.F + expf(-x));
#endif
}
// The base-2 logarithm of the normal distribution's mass beyond t >= 0: a minimax fit, weighted by that mass.
CORTADO_HOST_DEVICE float log2_normal_tail(float t) {
  const float high = -2.85900679e-4F + t * (-1.17256744e-4F + t * (2.35685002e-5F + t * -1.4289435e-6F));
  return -1.F + t * (-1.15110733F + t * (-0.459182714F + t * (-0.0525939299F + t * (7.23242663e-3F + t * high))));
}
CORTADO_HOST_DEVICE float fn_normal_cdf(float x) {
#ifdef __CUDA_ARCH__
  float tail;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(tail) : "f"(log2_normal_tail(fabsf(x))));
#else
  const float tail = exp2f(log2_normal_tail(fabsf(x)));
#endif
  return x < 0 ? tail : 1.F - tail;
}
CORTADO_HOST_DEVICE float fn_is_finite(float x) { return (bits_of(x) & 0x7f800000U) != 0x7f800000U ? 1.F : 0.F; }
// NaN passes, so that a divergence reaches the loss.
CORTADO_HOST_DEVICE float fn_relu(float x) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  asm("max.NaN.f32 %0, %0, 0f00000000;" : "+f"(x));
  return x;
#else
  return x < 0 ? 0.F : x;
#endif
}

CORTADO_HOST_DEVICE float fn_add(float a, float b) { return a + b; }
CORTADO_HOST_DEVICE float fn_subtract(float a, float b) { return a - b; }
CORTADO_HOST_DEVICE float fn_multiply(float a, float b) { return a * b; }
CORTADO_HOST_DEVICE float fn_divide(float a, float b) { return a / b; }
CORTADO_HOST_DEVICE float fn_pow(float a, float b) { return powf(a, b); }
CORTADO_HOST_DEVICE float fn_minimum(float a, float b) { return a < b || a != a ? a : b; }
CORTADO_HOST_DEVICE float fn_maximum(float a, float b) { return a > b || a != a ? a : b; }
CORTADO_HOST_DEVICE float fn_less(float a, float b) { return a < b ? 1.F : 0.F; }
CORTADO_HOST_DEVICE float fn_less_equal(float a, float b) { return a <= b ? 1.F : 0.F; }
CORTADO_HOST_DEVICE float fn_equal(float a, float b) { return a == b ? 1.F : 0.F; }
CORTADO_HOST_DEVICE float fn_not_equal(float a, float b) { return a != b ? 1.F : 0.F; }
CORTADO_HOST_DEVICE float fn_relu_gradient(float y, float dy) { return y > 0 ? dy : 0.F; }

CORTADO_HOST_DEVICE float fn_select(float condition, float a, float b) { return condition != 0 ? a : b; }

// The index of a gather. NaN gives 0.
CORTADO_HOST_DEVICE int clamp_index(float index, int extent) {
  return index >= static_cast<float>(extent) ? extent - 1 : index > 0 ? static_cast<int>(index) : 0;
}

// A 32-bit mixer with full avalanche (constants from Chris Wellons's hash prospector).
CORTADO_HOST_DEVICE unsigned scramble(unsigned x) {
  x = (x ^ (x >> 16)) * 0x7feb352dU;
  x = (x ^ (x >> 15)) * 0x846ca68bU;
  return x ^ (x >> 16);
}
// Uniform in [0, 1). Each key half enters a round of its own, so that no two keys give shifted copies of one stream.
CORTADO_HOST_DEVICE float fn_random(unsigned index, float key_low, float key_high, unsigned salt) {
  const unsigned first = scramble(static_cast<unsigned>(static_cast<int>(key_low)) ^ salt);
  const unsigned second = scramble(static_cast<unsigned>(static_cast<int>(key_high)) + first);
  return static_cast<float>(static_cast<int>(scramble(scramble(index + first) ^ second) >> 8)) * 0x1p-24F;
}

}  // namespace cortado

#endif  // CORTADO_KERNELS_POINTWISE_H
