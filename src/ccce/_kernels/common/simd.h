/* Vector types f32_vec and f64_vec of the widest registers that the compiler flags allow.
 * Arithmetic uses C's operators; simd_ops.h adds what has no operator. MSVC gets one lane. */
#ifndef CCCE_SIMD_H
#define CCCE_SIMD_H
#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define CCCE_PASTE_(a, b) a##_##b
#define CCCE_PASTE(a, b) CCCE_PASTE_(a, b)
/* The name of a type or operation at the precision that this module is built for. */
#define CCCE_BUILT(name) CCCE_PASTE(CCCE_PRECISION, name)

#if defined(__GNUC__) || defined(__clang__)
#define CCCE_INLINE static inline __attribute__((always_inline, unused))
/* GCC takes a function that only prefetches for one without effects, and drops its calls. */
#define ccce_prefetch(address) __extension__({ __builtin_prefetch(address); __asm__ volatile(""); })
typedef uint32_t __attribute__((may_alias)) ccce_float_bits;
#define ccce_lowest_bit(bits) __builtin_ctz(bits)
#if defined(__AVX512F__)
#define CCCE_VECTOR_BYTES 64
#define CCCE_X86 _mm512
#elif defined(__AVX2__)
#define CCCE_VECTOR_BYTES 32
#define CCCE_X86 _mm256
#elif defined(__SSE2__)
#define CCCE_VECTOR_BYTES 16
#define CCCE_X86 _mm
#else
#define CCCE_VECTOR_BYTES 16
#endif
#else
#define CCCE_INLINE static __forceinline
#define ccce_prefetch(address) ((void)0)
typedef uint32_t ccce_float_bits;
#define ccce_lowest_bit(bits) 0 /* of one lane */
#define CCCE_VECTOR_BYTES 0
#endif

#ifdef CCCE_X86
#include <immintrin.h>
#endif

#define OP(name) f32_##name
#define REAL float
#define BITS int32_t
#define UNSIGNED uint32_t
#define MANTISSA 23
#define BIAS 127
#define X86_KIND ps
#include "simd_ops.h"

#define OP(name) f64_##name
#define REAL double
#define BITS int64_t
#define UNSIGNED uint64_t
#define MANTISSA 52
#define BIAS 1023
#define X86_KIND pd
#include "simd_ops.h"

#endif
