# exp, log and reductions over short arrays. An array may be read up to one vector past its end.

from libc.math cimport INFINITY, M_LN2, M_LOG2E, M_SQRT2

from ccce._kernels.common.simd cimport (
    LANES, exponent, lane_numbers, less_bits, load, lowest_bit, multiply_add, power_of_two, real, reduce_add,
    reduce_max, splat, store, vec, vmax, vmin, where_less,
)
from ccce._kernels.common.sizes cimport ceil_div


cdef enum:
    SPARE_VECTORS = 3


cdef inline Py_ssize_t vectors(Py_ssize_t count) noexcept nogil:
    return ceil_div(count, LANES)


cdef inline vec first_lanes(vec x, Py_ssize_t count, real others) noexcept nogil:
    return where_less(lane_numbers(), splat(count), x, splat(others))


cdef inline vec vexp(vec x) noexcept nogil:
    """For x <= 0. The result never reaches 0, so no class is ever ruled out."""
    cdef bint single = sizeof(real) == 4
    # Adding 1.5 · 2^(mantissa bits) and taking it away rounds to a whole number.
    cdef vec rounder = splat(12582912.0 if single else 6755399441055744.0)
    cdef vec n, series
    cdef double coefficient = 1.0 / (720 if single else 479001600)  # Taylor's series to x⁶ or x¹²
    cdef int k
    # The clamp also keeps later products clear of slow subnormal numbers.
    x = vmax(x, splat(-40 if single else -600))
    n = (x * splat(M_LOG2E) + rounder) - rounder
    x = x - n * splat(M_LN2)
    series = splat(coefficient)
    for k in range(6 if single else 12, 0, -1):
        coefficient *= k
        series = series * x + splat(coefficient)
    return series * power_of_two(n)


cdef inline vec vlog(vec x) noexcept nogil:
    """For positive x: with x = m·2ⁿ and s = (m − 1)/(m + 1), log m = 2(s + s³/3 + s⁵/5 + ...)."""
    cdef vec n = exponent(x * splat(M_SQRT2))
    cdef vec power = power_of_two(n)
    cdef vec s = (x - power) / (x + power)
    cdef vec square = s * s
    cdef vec series = splat(2.0 / 19)
    cdef int k
    for k in range(17, 0, -2):
        series = series * square + splat(2.0 / k)
    return n * splat(M_LN2) + series * s


cdef inline vec sigmoid(vec logits) noexcept nogil:
    """It never reaches 0."""
    cdef vec lesser = vexp(vmin(logits, -logits))
    return where_less(logits, splat(0), lesser, splat(1)) / (splat(1) + lesser)


cdef inline void multiply_rows(
    const real* factors, Py_ssize_t factor_stride, Py_ssize_t n_rows, Py_ssize_t count, const real* matrix,
    Py_ssize_t stride, real* out,
) noexcept nogil:
    """`multiply` for 4 rows or 1: a constant, which keeps the sums in registers."""
    cdef Py_ssize_t row, k, v, first = 0, width = 2 if n_rows == 4 else 4
    cdef const real* values
    cdef vec sums[8]
    while first < stride:
        for v in range(n_rows * width):
            sums[v] = splat(0)
        for k in range(count):
            values = matrix + k * stride + first
            for v in range(width):
                for row in range(n_rows):
                    sums[row * width + v] = multiply_add(
                        splat(factors[row * factor_stride + k]), load(values + v * LANES),
                        sums[row * width + v]
                    )
        for v in range(width):
            for row in range(n_rows):
                if first + v * LANES < stride:
                    store(out + row * stride + first + v * LANES, sums[row * width + v])
        first += width * LANES


cdef inline void multiply(
    const real* factors, Py_ssize_t factor_stride, Py_ssize_t n_rows, Py_ssize_t count, const real* matrix,
    Py_ssize_t stride, real* out,
) noexcept nogil:
    """Rows of `count` factors times a matrix. Its rows, and those of `out`, are `stride` in whole vectors.

    It reads up to SPARE_VECTORS past the matrix. Each sum has one order, so a row has the same bits alone
    and in a batch.
    """
    cdef Py_ssize_t row = 0
    while row + 4 <= n_rows:
        multiply_rows(
            factors + row * factor_stride, factor_stride, 4, count, matrix, stride, out + row * stride
        )
        row += 4
    while row < n_rows:
        multiply_rows(factors + row * factor_stride, 0, 1, count, matrix, stride, out + row * stride)
        row += 1


cdef inline real total(const real* values, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t v, last = vectors(count) - 1
    cdef vec sums = first_lanes(load(values + last * LANES), count - last * LANES, 0)
    for v in range(last):
        sums = sums + load(values + v * LANES)
    return reduce_add(sums)


cdef inline real largest(const real* values, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t v, last = vectors(count) - 1
    cdef vec best = first_lanes(load(values + last * LANES), count - last * LANES, -INFINITY)
    for v in range(last):
        best = vmax(best, load(values + v * LANES))
    return reduce_max(best)


cdef inline Py_ssize_t argmax(const real* values, Py_ssize_t count) noexcept nogil:
    """The first of the largest values."""
    cdef Py_ssize_t v, found = 0
    cdef unsigned hits
    cdef vec best
    if count == 2:
        return values[1] > values[0]
    best = splat(largest(values, count))
    # Backwards and without an early exit, because the winner's place cannot be predicted.
    for v in range(vectors(count) - 1, -1, -1):
        hits = ~less_bits(load(values + v * LANES), best)
        found += (v * LANES + lowest_bit(hits) - found) & -<Py_ssize_t>((hits & ((1 << LANES) - 1)) != 0)
    return min(found, count - 1)


cdef inline Py_ssize_t sole_argmax(const real* values, Py_ssize_t count) noexcept nogil:
    """The place of the largest value, or -1 if several share it."""
    cdef Py_ssize_t v, place_sum = 0, n_hits = 0
    cdef unsigned hits
    cdef vec best
    if count == 2:
        return <Py_ssize_t>(values[1] > values[0]) - <Py_ssize_t>(values[1] == values[0])
    best = splat(largest(values, count))
    for v in range(vectors(count)):
        hits = ~less_bits(load(values + v * LANES), best)
        hits &= (1u << min(<Py_ssize_t>LANES, count - v * LANES)) - 1
        n_hits += <Py_ssize_t>(hits != 0) + <Py_ssize_t>((hits & (hits - 1)) != 0)
        place_sum += (v * LANES + lowest_bit(hits | 1u << <int>LANES)) & -<Py_ssize_t>(hits != 0)
    return place_sum if n_hits == 1 else -1
