"""Offers dense rows to the few centres around their own, with those centres in lanes.

Rows and centres are taken relative to the row's own centre, so float32 serves whatever the data's offset.
"""

from libc.math cimport INFINITY
from libc.stdint cimport int32_t
from libc.string cimport memcpy

from ccce._kernels.cluster.packed_centres cimport STEP_CENTRES, PackedCentres, pack_centres
from ccce._kernels.cluster.packing cimport Scaling, fit_scaling, lay_out_scaling, pack_lanes, pack_row
from ccce._kernels.cluster.rows cimport Rows, copy_scaled, open_rows, weight_of
from ccce._kernels.cluster.tile_search cimport (
    STEP_SCORES, TILE_ROWS, TILE_VECTORS, TileSearch, open_tiles, pack_tile, tile_scores,
)
from ccce._kernels.cluster.transfers cimport Transfer, choose_cluster
from ccce._kernels.common.arena cimport CACHE_LINE, allocate
from ccce._kernels.common.lanes cimport FLANES, fload, fmin, fsplat, fstore, fsum, fvec, fwhere_less
from ccce._kernels.common.simd cimport prefetch, real
from ccce._kernels.common.sizes cimport all_below, ceil_div, check_shapes, round_up

import numpy as np


cdef enum:
    PANEL_VECTORS = 2
    PANEL_LANES = PANEL_VECTORS * FLANES
    STEP_ROWS = 6  # 6 × 2 accumulators and their operands fit in 16 registers


# One cluster's neighbours, and room for a step of its rows.
cdef struct Neighbourhood:
    Scaling scaling  # its origin is the cluster's centre
    Py_ssize_t n_lanes, stride
    int32_t label
    const int32_t* members
    float* panels  # [panel, feature, PANEL_LANES]
    float* norms  # [lane]
    float* masses  # [lane]
    float* offsets  # [row of the step, stride]
    float* distances  # [row of the step, lane]
    float* costs  # [lane]
    real* scaled  # one row


cdef size_t lay_out(Neighbourhood* near, size_t arena, Py_ssize_t count, Py_ssize_t d) noexcept nogil:
    near.n_lanes, near.stride = round_up(count, PANEL_LANES), round_up(d, FLANES) | FLANES
    cdef size_t line = near.n_lanes * sizeof(float)
    lay_out_scaling(&near.scaling, &arena, d)
    near.panels = <float*>allocate(&arena, d * line)
    near.norms, near.masses = <float*>allocate(&arena, line), <float*>allocate(&arena, line)
    near.offsets = <float*>allocate(&arena, STEP_ROWS * near.stride * sizeof(float))
    near.distances, near.costs = <float*>allocate(&arena, STEP_ROWS * line), <float*>allocate(&arena, line)
    near.scaled = <real*>allocate(&arena, d * sizeof(real))
    return arena


cdef void gather(
    Neighbourhood* near, const real* centres, const float* masses, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t v, i, f, lane, d = near.scaling.n_features
    cdef const real* points[FLANES]
    cdef float* values
    cdef fvec even, odd
    cdef int32_t member
    memcpy(near.scaling.origin, centres + near.label * d, d * sizeof(real))
    for v in range(near.n_lanes // FLANES):
        for i in range(FLANES):
            lane = v * FLANES + i
            member = near.members[lane] if lane < count else near.label
            points[i], near.masses[lane] = centres + member * d, masses[member] * (member != near.label)
        values = near.panels + v // PANEL_VECTORS * d * PANEL_LANES + v % PANEL_VECTORS * FLANES
        pack_lanes(&near.scaling, points, NULL, values, PANEL_LANES)
        even, odd = fsplat(0), fsplat(0)
        for f in range(d):
            even, odd = odd, even + fload(values + f * PANEL_LANES) * fload(values + f * PANEL_LANES)
        fstore(near.norms + v * FLANES, even + odd)


cdef void measure_step(const Neighbourhood* near, const float* own, const real** ahead) noexcept nogil:
    """The distances of a step's rows, whose squared lengths are `own`. It prefetches the rows `ahead`."""
    cdef Py_ssize_t panel, f, u, v, lane, d = near.scaling.n_features, stride = near.stride
    cdef const float* values = near.panels
    cdef const float* offsets = near.offsets
    cdef fvec dots[STEP_ROWS * PANEL_VECTORS]
    for panel in range(near.n_lanes // PANEL_LANES):
        for u in range(STEP_ROWS * PANEL_VECTORS):
            dots[u] = fsplat(0)
        for f in range(d):
            if panel == 0 and f * sizeof(real) % CACHE_LINE == 0:
                for u in range(STEP_ROWS):
                    prefetch(ahead[u] + f)
            for u in range(STEP_ROWS):
                for v in range(PANEL_VECTORS):
                    dots[u * PANEL_VECTORS + v] += (
                        fsplat(offsets[u * stride + f]) * fload(values + v * FLANES)
                    )
            values += PANEL_LANES
        for u in range(STEP_ROWS):
            for v in range(PANEL_VECTORS):
                lane = panel * PANEL_LANES + v * FLANES
                fstore(
                    near.distances + u * near.n_lanes + lane,
                    fsplat(own[u]) + fload(near.norms + lane) - fsplat(2) * dots[u * PANEL_VECTORS + v],
                )


def search(
    const real[:, ::1] centres, X, const double[::1] scales, const double[::1] weights,
    const Py_ssize_t[::1] order, const int32_t[::1] labels, const float[::1] masses,
    const int32_t[:, ::1] neighbours, double unit, Transfer[::1] found,
):
    """Fills `found` for the rows in `order`, which are sorted by label. Lengths are times `unit`."""
    cdef Py_ssize_t u, row, size, start = 0, k = centres.shape[0], d = centres.shape[1]
    cdef Py_ssize_t n = order.shape[0], count = neighbours.shape[1]
    cdef Rows rows
    open_rows(&rows, X, scales, weights)
    check_shapes(
        rows.columns == NULL
        and min(n, k, count) > 0
        and rows.n_features == d
        and labels.shape[0] == found.shape[0] == rows.count
        and masses.shape[0] == neighbours.shape[0] == k
        and all_below(&order[0], n, rows.count),
        "rows, labels, centres and neighbours",
    )
    cdef Neighbourhood near
    cdef unsigned char[::1] buffer = np.zeros(lay_out(&near, 0, count, d) + CACHE_LINE, np.uint8)
    lay_out(&near, <size_t>&buffer[0], count, d)
    near.scaling.scale, near.label = <real>unit, -1
    cdef float own[STEP_ROWS]
    cdef const real* ahead[STEP_ROWS]
    cdef const real* point
    with nogil:
        while start < n:
            if start == 0 or labels[order[start]] != near.label:
                near.label = labels[order[start]]
                if not (0 <= near.label < k and all_below(&neighbours[near.label, 0], count, k)):
                    break
                near.members = &neighbours[near.label, 0]
                gather(&near, &centres[0, 0], &masses[0], count)
            size = 1
            while size < STEP_ROWS and start + size < n and labels[order[start + size]] == near.label:
                size += 1
            for u in range(STEP_ROWS):
                own[u], ahead[u] = 0, rows.values + order[min(start + size + u, n - 1)] * d
            for u in range(size):
                point = rows.values + order[start + u] * d
                if rows.scales != NULL:
                    copy_scaled(near.scaled, &rows, order[start + u])
                    point = near.scaled
                own[u] = fsum(pack_row(&near.scaling, point, near.offsets + u * near.stride))
            measure_step(&near, own, ahead)
            for u in range(size):
                row = order[start + u]
                found[row] = choose_cluster(
                    near.label, own[u], masses[near.label], <float>weight_of(&rows, row), near.members,
                    near.distances + u * near.n_lanes, near.masses, near.n_lanes, near.costs,
                )
            start += size
    check_shapes(start == n, "labels, neighbours and centres")


def nearest_in_runs(const real[:, ::1] X, const real[:, ::1] centres, Py_ssize_t run):
    """For each run of so many centres and each row: roughly the least |c|² / 2 - x·c, and that centre."""
    cdef Py_ssize_t i, u, v, step, centre, place, start = 0
    cdef Py_ssize_t n = X.shape[0], d = X.shape[1], k = centres.shape[0]
    check_shapes(min(n, d, k, run) > 0 and centres.shape[1] == d, "rows and centres")
    cdef Py_ssize_t width = round_up(n, TILE_ROWS)
    results = np.empty((2, ceil_div(k, run), width), np.float32)
    cdef float[:, :, ::1] out = results
    cdef PackedCentres packed
    cdef TileSearch tiles
    cdef fvec scores[STEP_SCORES]
    cdef fvec best[TILE_VECTORS]
    cdef fvec nearest[TILE_VECTORS]
    cdef Py_ssize_t run_end
    _buffer = open_tiles(&packed, &tiles, k, d)
    with nogil:
        fit_scaling(&packed.scaling, &centres[0, 0], k)
        pack_centres(&packed, &centres[0, 0])
        while start < n:
            for i in range(TILE_ROWS):
                tiles.rows[i] = &X[min(start + i, n - 1), 0]
            pack_tile(&packed, &tiles, TILE_ROWS, tiles.tile, 0)
            place, run_end = 0, min(run, k)
            for v in range(TILE_VECTORS):
                best[v], nearest[v] = fsplat(INFINITY), fsplat(0)
            for step in range(ceil_div(k, STEP_CENTRES)):
                tile_scores(&packed, tiles.tile, step * STEP_CENTRES, scores)
                for u in range(STEP_CENTRES):
                    centre = step * STEP_CENTRES + u
                    for v in range(TILE_VECTORS):
                        nearest[v] = fwhere_less(
                            scores[u * TILE_VECTORS + v], best[v], fsplat(centre), nearest[v]
                        )
                        best[v] = fmin(scores[u * TILE_VECTORS + v], best[v])
                    if centre + 1 == run_end:
                        for v in range(TILE_VECTORS):
                            fstore(&out[0, place, start + v * FLANES], best[v])
                            fstore(&out[1, place, start + v * FLANES], nearest[v])
                            best[v] = fsplat(INFINITY)
                        place, run_end = place + 1, min(run_end + run, k)
            start += TILE_ROWS
    return results[0, :, :n], results[1, :, :n].astype(np.int32)
