/* Vector operations that move values between lanes or precisions. They extend simd.h. */
#ifndef CCCE_LANES_H
#define CCCE_LANES_H
#include "simd.h"

/* Two float vectors interleaved, from lane `at` of each. */
#if CCCE_VECTOR_BYTES == 64
#define CCCE_PAIRS(at) CCCE_4_PAIRS(at, 16), CCCE_4_PAIRS(at + 4, 16)
#elif CCCE_VECTOR_BYTES == 32
#define CCCE_PAIRS(at) CCCE_4_PAIRS(at, 8)
#else
#define CCCE_PAIRS(at) at, at + 4, at + 1, at + 5
#endif
#define CCCE_4_PAIRS(at, n) at, at + n, at + 1, at + 1 + n, at + 2, at + 2 + n, at + 3, at + 3 + n
#if !CCCE_VECTOR_BYTES
#define CCCE_ZIP(a, b, at) (a)
#elif defined(__clang__)
#define CCCE_ZIP(a, b, at) __builtin_shufflevector(a, b, CCCE_PAIRS(at))
#else
#define CCCE_ZIP(a, b, at) __builtin_shuffle(a, b, (f32_mask){CCCE_PAIRS(at)})
#endif

/* Transposes a square of f32_lanes vectors in place. Compilers drop the work for outputs never read. */
CCCE_INLINE void f32_transpose(f32_vec *square) {
    enum { half = f32_lanes / 2 };
    f32_vec zipped[f32_lanes];
#pragma GCC unroll 4
    for (int width = 1; width < f32_lanes; width *= 2) {
#pragma GCC unroll 8
        for (int i = 0; i < half; i++) {
            zipped[2 * i] = CCCE_ZIP(square[i], square[i + half], 0);
            zipped[2 * i + 1] = CCCE_ZIP(square[i], square[i + half], half);
        }
#pragma GCC unroll 16
        for (int i = 0; i < f32_lanes; i++) square[i] = zipped[i];
    }
}

/* A float lane can instead hold a pair of 16-bit integers, which x86 multiplies at twice the rate. */
#ifdef CCCE_X86
#define CCCE_HAS_PAIRS 1
#define CCCE_INTS(name) CCCE_PASTE(CCCE_X86, name)
typedef long long ccce_ints __attribute__((vector_size(CCCE_VECTOR_BYTES)));
typedef uint32_t ccce_int_lanes __attribute__((vector_size(CCCE_VECTOR_BYTES)));
CCCE_INLINE f32_vec pairs_round(f32_vec low, f32_vec high) {
    ccce_int_lanes low_half = (ccce_int_lanes)CCCE_INTS(cvtps_epi32)(low) & 0xFFFF;
    return (f32_vec)(low_half | (ccce_int_lanes)CCCE_INTS(cvtps_epi32)(high) << 16);
}
#define pairs_zero() ((ccce_int_lanes){0})
CCCE_INLINE ccce_int_lanes pairs_dot(f32_vec a, const float *b) {
    int32_t pair;
    memcpy(&pair, b, sizeof pair);
    return (ccce_int_lanes)CCCE_INTS(madd_epi16)((ccce_ints)a, CCCE_INTS(set1_epi32)(pair));
}
CCCE_INLINE f32_vec pairs_total(ccce_int_lanes total) { return CCCE_INTS(cvtepi32_ps)((ccce_ints)total); }
#else
#define CCCE_HAS_PAIRS 0
typedef int ccce_int_lanes;
#define pairs_round(low, high) (low)
#define pairs_zero() 0
#define pairs_dot(a, b) 0
#define pairs_total(total) f32_splat((float)(total))
#endif

/* Or four bytes, unsigned in `a` and signed at `b`, whose products go into two sums that wrap at 16 bits. */
#if defined(CCCE_X86) && CCCE_VECTOR_BYTES > 16
#define CCCE_HAS_BYTES 1
CCCE_INLINE ccce_int_lanes bytes_start(const float *b) {
    int32_t word;
    memcpy(&word, b, sizeof word);
    return (ccce_int_lanes)CCCE_INTS(set1_epi32)(word);
}
CCCE_INLINE ccce_int_lanes bytes_add(ccce_int_lanes sums, f32_vec a, const float *b) {
    ccce_ints products = CCCE_INTS(maddubs_epi16)((ccce_ints)a, (ccce_ints)bytes_start(b));
    return (ccce_int_lanes)CCCE_INTS(add_epi16)((ccce_ints)sums, products);
}
#define bytes_total(sums) ((ccce_int_lanes)CCCE_INTS(madd_epi16)((ccce_ints)(sums), CCCE_INTS(set1_epi16)(1)))
#else
#define CCCE_HAS_BYTES 0
#define bytes_start(b) pairs_zero()
#define bytes_add(sums, a, b) ((void)(a), (void)(b), (sums))
#define bytes_total(sums) (sums)
#endif

/* narrow: the first `count` of f32_lanes values as floats (x - origin) * scale. `origin` is zero-padded.
 * widen: the first `count` of f64_lanes values as doubles. */
CCCE_INLINE f32_vec f32_narrow(const float *x, const float *origin, float scale, ptrdiff_t count) {
    f32_vec values = count == f32_lanes ? f32_load(x) : f32_load_first(x, count);
    return (values - f32_load(origin)) * f32_splat(scale);
}
CCCE_INLINE f64_vec f64_widen(const double *x, ptrdiff_t count) {
    return count == f64_lanes ? f64_load(x) : f64_load_first(x, count);
}
#if CCCE_VECTOR_BYTES
CCCE_INLINE f32_vec f64_narrow(const double *x, const double *origin, double scale, ptrdiff_t count) {
    const ptrdiff_t first = count < f64_lanes ? count : f64_lanes;
    f64_vec low = (f64_widen(x, first) - f64_load(origin)) * scale;
    f64_vec high = (f64_widen(x + first, count - first) - f64_load(origin + f64_lanes)) * scale;
#if CCCE_VECTOR_BYTES == 64
    return _mm512_insertf32x8(_mm512_castps256_ps512(_mm512_cvtpd_ps(low)), _mm512_cvtpd_ps(high), 1);
#elif CCCE_VECTOR_BYTES == 32
    return _mm256_set_m128(_mm256_cvtpd_ps(high), _mm256_cvtpd_ps(low));
#else
    return (f32_vec){(float)low[0], (float)low[1], (float)high[0], (float)high[1]};
#endif
}
CCCE_INLINE f64_vec f32_widen(const float *x, ptrdiff_t count) {
#if CCCE_VECTOR_BYTES == 64
    return _mm512_cvtps_pd(count == 8 ? _mm256_loadu_ps(x) : _mm256_maskz_loadu_ps((1u << count) - 1, x));
#elif CCCE_VECTOR_BYTES == 32
    return _mm256_cvtps_pd(count == 4 ? _mm_loadu_ps(x) : _mm256_castps256_ps128(f32_load_first(x, count)));
#else
    return (f64_vec){x[0], count > 1 ? x[1] : 0};
#endif
}
#define ccce_lowest_of_64(bits) __builtin_ctzll(bits)
#define ccce_count_bits(bits) __builtin_popcount(bits)
#else
CCCE_INLINE float f64_narrow(const double *x, const double *origin, double scale, ptrdiff_t count) {
    return (float)((*x - *origin) * scale);
}
CCCE_INLINE double f32_widen(const float *x, ptrdiff_t count) { return *x; }
CCCE_INLINE int ccce_lowest_of_64(uint64_t bits) {
    int position = 0;
    while (!(bits >> position & 1)) position++;
    return position;
}
#define ccce_count_bits(bits) ((int)(bits))
#endif

#endif
