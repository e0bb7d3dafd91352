# From a row's probabilities to its label, and to whether a person should look at it.
from libc.stdint cimport int32_t, uint8_t

from ccce._kernels.common.simd cimport LANES, load, store
from ccce._kernels.common.vector_math cimport argmax, multiply, vectors


# At most one array is set. Without any, the most probable class wins.
cdef struct Decision:
    Py_ssize_t n_classes
    const double* gains  # [true class, predicted class], padded to whole vectors: minus the costs
    const double* scales  # [class]: a factor on its probability
    const double* thresholds  # [label], where a row may have several
    double least_confidence  # a row is deferred if its label has a lower probability


cdef inline void decide(
    const Decision* decision, const double* probabilities, Py_ssize_t row, int32_t* labels, uint8_t* defers,
    double* work,
) noexcept nogil:
    """Writes that row of `labels` and `defers`, unless NULL. `work` holds the classes in whole vectors."""
    cdef Py_ssize_t j, n_classes = decision.n_classes
    cdef const double* merits = probabilities
    if decision.thresholds != NULL:
        for j in range(n_classes if labels != NULL else 0):
            labels[row * n_classes + j] = probabilities[j] > decision.thresholds[j]
        if defers != NULL:
            defers[row] = False
        return
    if decision.gains != NULL:
        multiply(probabilities, 0, 1, n_classes, decision.gains, vectors(n_classes) * LANES, work)
        merits = work
    elif decision.scales != NULL:
        for j in range(vectors(n_classes)):
            store(work + j * LANES, load(probabilities + j * LANES) * load(decision.scales + j * LANES))
        merits = work
    j = argmax(merits, n_classes)
    if labels != NULL:
        labels[row] = <int32_t>j
    if defers != NULL:
        defers[row] = probabilities[j] < decision.least_confidence
