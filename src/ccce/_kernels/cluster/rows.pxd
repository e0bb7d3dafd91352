# Rows that are dense or in CSR form, each times a factor of its own. Only adding and measuring them differ.
#
# Indices are clamped where they are read, so a matrix that is wrong cannot lead outside its arrays.
from libc.stdint cimport int32_t, int64_t

from ccce._kernels.cluster.distances cimport add_row, prefetch_row
from ccce._kernels.common.simd cimport real
from ccce._kernels.common.sizes cimport ceil_div, check_shapes


cdef enum:
    SCATTERED = 8  # addresses that fit in registers


cdef struct Rows:
    Py_ssize_t count, n_features, n_values
    const real* values
    const void* columns  # NULL for dense rows
    const void* starts
    bint wide  # indices have 64 bits
    const double* scales  # NULL for ones
    const double* weights  # NULL for ones


cdef inline const void* first_index(const unsigned char[::1] indices) noexcept:
    return &indices[0]


cdef inline int open_rows(Rows* rows, X, const double[::1] scales, const double[::1] weights) except -1:
    """X is a C-contiguous array or a CSR matrix. The caller keeps all three alive."""
    cdef const real[:, ::1] dense
    cdef const real[::1] stored
    rows.count, rows.n_features = X.shape[0], X.shape[1]
    check_shapes(
        min(rows.count, rows.n_features) > 0
        and (scales is None or scales.shape[0] == rows.count)
        and (weights is None or weights.shape[0] == rows.count),
        "rows, scales and weights",
    )
    rows.scales = &scales[0] if scales is not None else NULL
    rows.weights = &weights[0] if weights is not None else NULL
    rows.columns, rows.starts, rows.wide, rows.n_values = NULL, NULL, False, 0
    if not hasattr(X, "indptr"):
        dense = X
        rows.values = &dense[0, 0]
        return 0
    stored = X.data
    rows.n_values, rows.wide = stored.shape[0], X.indices.itemsize == 8
    rows.values = &stored[0] if rows.n_values else NULL
    check_shapes(
        X.indices.shape == (rows.n_values,)
        and X.indptr.shape == (rows.count + 1,)
        and X.indices.dtype == X.indptr.dtype == ("int64" if rows.wide else "int32"),
        "values and indices of the sparse matrix",
    )
    rows.starts = first_index(X.indptr.view("uint8"))
    rows.columns = first_index(X.indices.view("uint8")) if rows.n_values else rows.starts
    return 0


cdef inline size_t index_at(const Rows* rows, const void* indices, Py_ssize_t place) noexcept nogil:
    return <size_t>((<const int64_t*>indices)[place] if rows.wide else (<const int32_t*>indices)[place])


cdef inline Py_ssize_t start_of(const Rows* rows, Py_ssize_t row) noexcept nogil:
    return min(index_at(rows, rows.starts, row), <size_t>rows.n_values)


cdef inline Py_ssize_t column_at(const Rows* rows, Py_ssize_t place) noexcept nogil:
    return min(index_at(rows, rows.columns, place), <size_t>rows.n_features - 1)


cdef inline double scale_of(const Rows* rows, Py_ssize_t row) noexcept nogil:
    return rows.scales[row] if rows.scales != NULL else 1


cdef inline double weight_of(const Rows* rows, Py_ssize_t row) noexcept nogil:
    return rows.weights[row] if rows.weights != NULL else 1


cdef inline void fetch_row(const Rows* rows, Py_ssize_t row) noexcept nogil:
    cdef Py_ssize_t start, count, index_bytes = 8 if rows.wide else 4
    if rows.columns == NULL:
        prefetch_row(rows.values + row * rows.n_features, rows.n_features)
        return
    start = start_of(rows, row)
    count = start_of(rows, row + 1) - start
    if count > 0:
        prefetch_row(rows.values + start, count)
        count = ceil_div(count * index_bytes, sizeof(real))
        prefetch_row(<const real*>(<const char*>rows.columns + start * index_bytes), count)


cdef inline void add_scaled(double* total, const Rows* rows, Py_ssize_t row, double weight) noexcept nogil:
    """`total` is padded to whole vectors."""
    cdef Py_ssize_t place
    cdef double factor = weight * scale_of(rows, row)
    if rows.columns == NULL:
        add_row(total, rows.values + row * rows.n_features, factor, rows.n_features)
        return
    cdef Rows local = rows[0]  # the compiler cannot tell that the stores leave it alone
    cdef Py_ssize_t u, start = start_of(rows, row), stop = start_of(rows, row + 1)
    cdef double* targets[SCATTERED]
    # A CPU may hold loads back until the addresses of earlier stores are known, so several are found at once.
    while start + SCATTERED <= stop:
        for u in range(SCATTERED):
            targets[u] = total + column_at(&local, start + u)
        for u in range(SCATTERED):
            targets[u][0] += factor * local.values[start + u]
        start += SCATTERED
    for place in range(start, stop):
        total[column_at(&local, place)] += factor * local.values[place]


cdef inline void copy_scaled(real* out, const Rows* rows, Py_ssize_t row) noexcept nogil:
    """Of a dense row."""
    cdef Py_ssize_t f, d = rows.n_features
    cdef const real* values = rows.values + row * d
    cdef double scale = scale_of(rows, row)
    for f in range(d):
        out[f] = <real>(values[f] * scale)
