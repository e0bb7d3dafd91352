"""Log loss and gradient of a softmax regression, with rows in lanes.

A class's logit is its terms times weights that all classes share, plus its own row of a
matrix times the row's features. Arrays come in tiles whose last axis holds one vector of rows.
"""

from ccce._kernels.common.simd cimport LANES, load, real, reduce_add, splat, vec, vmax, where_less
from ccce._kernels.common.sizes cimport check_shapes
from ccce._kernels.common.vector_math cimport vexp, vlog

cdef enum:
    # Tiles that go through each step together: enough independent sums to hide FMA latency.
    GROUP = 4


def tile_rows(const real[::1] example):
    """The rows in a tile, at the precision of `example`."""
    return GROUP * LANES


cdef inline void add_products(
    const real* factors, const vec* values, Py_ssize_t count, vec* sums
) noexcept nogil:
    cdef vec local[GROUP]
    cdef Py_ssize_t k, g
    for g in range(GROUP):
        local[g] = sums[g]
    for k in range(count):
        for g in range(GROUP):
            local[g] = local[g] + splat(factors[k]) * values[k * GROUP + g]
    for g in range(GROUP):
        sums[g] = local[g]


cdef inline void add_slopes(
    const vec* errors, const vec* values, Py_ssize_t count, vec* slopes
) noexcept nogil:
    cdef vec local[GROUP]
    cdef vec slope
    cdef Py_ssize_t k, g
    for g in range(GROUP):
        local[g] = errors[g]
    for k in range(count):
        slope = slopes[k]
        for g in range(GROUP):
            slope = slope + local[g] * values[k * GROUP + g]
        slopes[k] = slope


cdef inline double logits_to_errors(
    vec* logits, Py_ssize_t n_classes, vec labels, vec weights
) noexcept nogil:
    """Replaces one vector of rows' logits by weight · (probability − truth), and returns their loss."""
    cdef vec shift = logits[0], total = splat(0), own = splat(0), miss, scale
    cdef Py_ssize_t j
    for j in range(1, n_classes):
        shift = vmax(shift, logits[j * GROUP])
    for j in range(n_classes):
        miss = labels - splat(j)
        own = where_less(miss * miss, splat(0.5), logits[j * GROUP], own)
        logits[j * GROUP] = vexp(logits[j * GROUP] - shift)
        total = total + logits[j * GROUP]
    scale = weights / total
    for j in range(n_classes):
        miss = labels - splat(j)
        logits[j * GROUP] = logits[j * GROUP] * scale - where_less(miss * miss, splat(0.5), weights, splat(0))
    return reduce_add(weights * (vlog(total) + (shift - own)))


def loss_and_gradient(
    const real[:, :, :, ::1] terms,
    const real[:, :, ::1] features,
    const real[:, ::1] labels,
    const real[:, ::1] weights,
    const real[::1] parameters,
    real[::1] work,
    double[::1] gradient,
):
    """The weighted sum of log losses; `gradient` receives its slope in each parameter.

    Parameters
    ----------
    terms : (n_tiles, n_classes, n_terms, tile_rows)
    features : (n_tiles, n_features, tile_rows)
        The matrix's inputs. A row of ones among them makes a bias.
    labels, weights : (n_tiles, tile_rows)
    parameters : (n_terms + n_classes · n_features,)
    work : ((n_parameters + n_classes) · tile_rows,)
    """
    cdef Py_ssize_t tile, j, g, n_classes = terms.shape[1], n_terms = terms.shape[2]
    cdef Py_ssize_t n_features = features.shape[1]
    check_shapes(
        min(n_classes, n_terms) > 0
        and terms.shape[0] == features.shape[0] == labels.shape[0] == weights.shape[0]
        and terms.shape[3] == features.shape[2] == labels.shape[1] == weights.shape[1] == GROUP * LANES
        and parameters.shape[0] == gradient.shape[0] == n_terms + n_classes * n_features
        and work.shape[0] >= (parameters.shape[0] + n_classes) * GROUP * LANES,
        "tiles, parameters and work",
    )
    cdef vec* logits = <vec*>&work[0]
    cdef vec* slopes = logits + n_classes * GROUP
    cdef const vec* inputs
    cdef const real* matrix = &parameters[0] + n_terms
    cdef double loss = 0
    with nogil:
        for j in range(parameters.shape[0]):
            slopes[j] = splat(0)
        for tile in range(terms.shape[0]):
            inputs = <const vec*>&features[tile, 0, 0] if n_features else NULL
            for j in range(n_classes):
                for g in range(GROUP):
                    logits[j * GROUP + g] = splat(0)
                add_products(&parameters[0], <const vec*>&terms[tile, j, 0, 0], n_terms, logits + j * GROUP)
                add_products(matrix + j * n_features, inputs, n_features, logits + j * GROUP)
            for g in range(GROUP):
                loss += logits_to_errors(
                    logits + g, n_classes, load(&labels[tile, g * LANES]), load(&weights[tile, g * LANES])
                )
            for j in range(n_classes):
                add_slopes(logits + j * GROUP, <const vec*>&terms[tile, j, 0, 0], n_terms, slopes)
                add_slopes(logits + j * GROUP, inputs, n_features, slopes + n_terms + j * n_features)
        for j in range(parameters.shape[0]):
            gradient[j] = reduce_add(slopes[j])
    return loss
