/* Vector operations for one element type. simd.h includes this once for float and once for double. */
#define VEC OP(vec)
#define MASK OP(mask)
#define LANES OP(lanes)
#define X86(name) CCCE_PASTE(CCCE_PASTE(CCCE_X86, name), X86_KIND)
#define X86_MASK(name) CCCE_PASTE(X86(name), mask)

typedef REAL OP(real);
#if CCCE_VECTOR_BYTES
/* Element alignment and may_alias let a vector pointer address any array of elements. */
typedef REAL VEC __attribute__((vector_size(CCCE_VECTOR_BYTES), aligned(sizeof(REAL)), may_alias));
typedef BITS MASK __attribute__((vector_size(CCCE_VECTOR_BYTES)));
#else
typedef REAL VEC;
#endif
enum { LANES = sizeof(VEC) / sizeof(REAL) };

CCCE_INLINE VEC OP(splat)(REAL x) { return x - (VEC){0}; }
CCCE_INLINE VEC OP(load)(const REAL *from) { return *(const VEC *)from; }
CCCE_INLINE void OP(store)(REAL *to, VEC x) { *(VEC *)to = x; }

/* Per lane: a < b ? yes : no. */
CCCE_INLINE VEC OP(where_less)(VEC a, VEC b, VEC yes, VEC no) {
#if CCCE_VECTOR_BYTES == 64
    return X86(mask_blend)(X86_MASK(cmp)(a, b, _CMP_LT_OQ), no, yes);
#elif CCCE_VECTOR_BYTES == 32
    return X86(blendv)(no, yes, X86(cmp)(a, b, _CMP_LT_OQ));
#elif CCCE_VECTOR_BYTES
    MASK less = (MASK)(a < b);
    return (VEC)((less & (MASK)yes) | (~less & (MASK)no));
#else
    return a < b ? yes : no;
#endif
}

/* Bit i is set where lane i of a is less than lane i of b. */
CCCE_INLINE unsigned OP(less_bits)(VEC a, VEC b) {
#if CCCE_VECTOR_BYTES == 64
    return X86_MASK(cmp)(a, b, _CMP_LT_OQ);
#elif defined(CCCE_X86)
    return X86(movemask)((VEC)(a < b));
#else
    unsigned bits = 0;
    for (int i = 0; i < LANES; i++) bits |= (unsigned)(((REAL *)&a)[i] < ((REAL *)&b)[i]) << i;
    return bits;
#endif
}

/* min and max return b where either is NaN. */
#ifdef CCCE_X86
CCCE_INLINE VEC OP(min)(VEC a, VEC b) { return X86(min)(a, b); }
CCCE_INLINE VEC OP(max)(VEC a, VEC b) { return X86(max)(a, b); }
CCCE_INLINE VEC OP(sqrt)(VEC x) { return X86(sqrt)(x); }
#else
CCCE_INLINE VEC OP(min)(VEC a, VEC b) { return OP(where_less)(a, b, a, b); }
CCCE_INLINE VEC OP(max)(VEC a, VEC b) { return OP(where_less)(b, a, a, b); }
CCCE_INLINE VEC OP(sqrt)(VEC x) {
    for (int i = 0; i < LANES; i++) ((REAL *)&x)[i] = (REAL)sqrt(((REAL *)&x)[i]);
    return x;
}
#endif

/* a * b + c with one rounding wherever the CPU has that. Left to itself, GCC fuses some loops and not others. */
CCCE_INLINE VEC OP(multiply_add)(VEC a, VEC b, VEC c) {
#if CCCE_VECTOR_BYTES > 16
    return X86(fmadd)(a, b, c);
#elif defined(__aarch64__) && CCCE_VECTOR_BYTES
    for (int i = 0; i < LANES; i++) c[i] = _Generic(c[i], float: fmaf, default: fma)(a[i], b[i], c[i]);
    return c;
#else
    return a * b + c;
#endif
}

/* The first `count` lanes (0 to LANES) from or to memory, touching nothing beyond them. Others read as 0. */
CCCE_INLINE VEC OP(load_first)(const REAL *from, ptrdiff_t count) {
#if CCCE_VECTOR_BYTES == 64
    return X86(maskz_loadu)((1u << count) - 1, from);
#elif CCCE_VECTOR_BYTES == 32
    MASK lane;
    for (int i = 0; i < LANES; i++) lane[i] = i;
    return X86(maskload)(from, (__m256i)(lane < (BITS)count));
#else
    REAL x[LANES];
    for (int i = 0; i < LANES; i++) x[i] = i < count ? from[i] : 0;
    return OP(load)(x);
#endif
}
CCCE_INLINE void OP(store_first)(REAL *to, VEC x, ptrdiff_t count) {
#if CCCE_VECTOR_BYTES == 64
    X86(mask_storeu)(to, (1u << count) - 1, x);
#else
    for (int i = 0; i < LANES; i++)
        if (i < count) to[i] = ((REAL *)&x)[i];
#endif
}

/* 0, 1, 2, ... */
CCCE_INLINE VEC OP(lane_numbers)(void) {
    static const REAL numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return OP(load)(numbers);
}

/* 2^n for whole n, and floor(log2(x)) for positive x, both within the normal range. */
#if CCCE_VECTOR_BYTES
typedef UNSIGNED OP(bits) __attribute__((vector_size(CCCE_VECTOR_BYTES)));
#define WHOLE ((REAL)((BITS)1 << MANTISSA))
CCCE_INLINE VEC OP(power_of_two)(VEC n) { return (VEC)((OP(bits))(n + (WHOLE + BIAS)) << MANTISSA); }
CCCE_INLINE VEC OP(exponent)(VEC x) {
    return (VEC)((OP(bits))x >> MANTISSA | (OP(bits))OP(splat)(WHOLE)) - (WHOLE + BIAS);
}
#undef WHOLE
#else
CCCE_INLINE VEC OP(power_of_two)(VEC n) { return (REAL)exp2(n); }
CCCE_INLINE VEC OP(exponent)(VEC x) { return (REAL)logb(x); }
#endif

#if CCCE_VECTOR_BYTES == 64
#define REDUCTION(name, combined) CCCE_INLINE REAL OP(name)(VEC x) { return X86(name)(x); }
#else
#define REDUCTION(name, combined)                        \
    CCCE_INLINE REAL OP(name)(VEC x) {                   \
        REAL lane[LANES];                                \
        OP(store)(lane, x);                              \
        for (int half = LANES / 2; half; half /= 2)      \
            for (int i = 0; i < half; i++) {             \
                REAL a = lane[i], b = lane[i + half];    \
                lane[i] = combined;                      \
            }                                            \
        return lane[0];                                  \
    }
#endif
REDUCTION(reduce_add, a + b)
REDUCTION(reduce_min, a < b ? a : b)
REDUCTION(reduce_max, a > b ? a : b)

#undef REDUCTION
#undef X86_MASK
#undef X86
#undef LANES
#undef MASK
#undef VEC
#undef X86_KIND
#undef BITS
#undef UNSIGNED
#undef MANTISSA
#undef BIAS
#undef REAL
#undef OP
