/* Which kernel variant this CPU and operating system can run: 0 baseline, 1 AVX2, 2 AVX-512. */
#if defined(__x86_64__)
#include <cpuid.h>

static inline int ccce_cpu_level(void) {
    const unsigned fma_osxsave_avx = 1u << 12 | 1u << 27 | 1u << 28;
    const unsigned avx2 = 1u << 5, avx512_f_dq_bw_vl = 1u << 16 | 1u << 17 | 1u << 30 | 1u << 31;
    unsigned a, b, c, d, saved_registers;
    if (!__get_cpuid(1, &a, &b, &c, &d) || (c & fma_osxsave_avx) != fma_osxsave_avx) return 0;
    __asm__ volatile("xgetbv" : "=a"(saved_registers), "=d"(d) : "c"(0));
    if ((saved_registers & 0x6) != 0x6 || !__get_cpuid_count(7, 0, &a, &b, &c, &d) || !(b & avx2)) return 0;
    return (saved_registers & 0xE6) == 0xE6 && (b & avx512_f_dq_bw_vl) == avx512_f_dq_bw_vl ? 2 : 1;
}
#else
static inline int ccce_cpu_level(void) { return 0; }
#endif
