"""The log loss of a bag of models with each candidate added, with rows in lanes."""

from ccce._kernels.common.simd cimport LANES, load, reduce_add, splat, vec, vmax
from ccce._kernels.common.sizes cimport check_shapes
from ccce._kernels.common.vector_math cimport vlog

cdef enum:
    RUN = 8  # vectors of rows whose probabilities share one log where their weights are equal


def tile_rows(example):
    return RUN * LANES


def log_losses(
    const double[:, :, :, ::1] outputs, const double[:, :, ::1] bag, const double[:, ::1] weights,
    double floor, double[::1] losses,
):
    """Each model's weighted sum of −log max(own / total, floor), over the sums of its outputs and the bag's.

    Parameters
    ----------
    outputs : (n_models, n_tiles, 2, tile_rows)
        A model's support for the true class, and its total support, which is positive.
    bag : (n_tiles, 2, tile_rows)
    weights : (n_tiles, tile_rows), or (n_tiles, 0) for weights of 1
    """
    cdef Py_ssize_t model, tile, v
    cdef bint weighted = weights.shape[1] > 0
    cdef vec sums, own, total, owns, totals
    check_shapes(
        outputs.shape[0] == losses.shape[0]
        and outputs.shape[1] == bag.shape[0] == weights.shape[0]
        and outputs.shape[2] == bag.shape[1] == 2
        and outputs.shape[3] == bag.shape[2] == RUN * LANES
        and weights.shape[1] in (0, RUN * LANES),
        "outputs, bag, weights and losses",
    )
    with nogil:
        for model in range(outputs.shape[0]):
            sums = splat(0)
            for tile in range(outputs.shape[1]):
                owns = totals = splat(1)
                for v in range(RUN):
                    total = load(&outputs[model, tile, 1, v * LANES]) + load(&bag[tile, 1, v * LANES])
                    own = load(&outputs[model, tile, 0, v * LANES]) + load(&bag[tile, 0, v * LANES])
                    own = vmax(own, total * splat(floor))
                    if weighted:
                        sums = sums + load(&weights[tile, v * LANES]) * vlog(own / total)
                    owns = owns * own
                    totals = totals * total
                if not weighted:
                    sums = sums + vlog(owns / totals)
            losses[model] = -reduce_add(sums)
