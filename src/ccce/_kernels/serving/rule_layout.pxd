# Fills a `Rule` from its layout, and checks the size of each array that its routine reads.
from libc.stdint cimport int32_t

from ccce._kernels.common.hashing cimport EMPTY_SLOT, count_slots, find_slot
from ccce._kernels.common.simd cimport LANES
from ccce._kernels.common.sizes cimport all_below, check_shapes, round_up
from ccce._kernels.common.vector_math cimport SPARE_VECTORS
from ccce._kernels.serving.dispatch cimport ScoreGroup, score_product
from ccce._kernels.serving.layout_arrays cimport address
from ccce._kernels.serving.pool_rules cimport SAFE_FACTORS
from ccce._kernels.serving.rule cimport ABSOLUTE, EUCLIDEAN, SQUARED, SYMMETRIC_DIFFERENCE, Rule
from ccce._kernels.serving.soft_rule cimport N_POOLED, soft_rows
from ccce._kernels.serving.voter cimport VoteHandle


cdef inline int read_rule(dict layout, dict routines, Rule* rule) except -1:
    function, for_supports, rule.supports, rule.gaps, arrays = routines[layout["routine"]]
    rule.score, rule.score_for_supports = <ScoreGroup><size_t>function, <ScoreGroup><size_t>for_supports
    rule.similarity = {"euclidean": EUCLIDEAN, "N": SQUARED, "S2": ABSOLUTE, "S3": SYMMETRIC_DIFFERENCE}[
        layout["similarity"]
    ]
    rule.n_models, rule.n_classes = layout["n_models"], layout["n_classes"]
    check_shapes(min(rule.n_models, rule.n_classes) > 0, "models and classes")
    rule.stride = round_up(rule.n_classes, LANES)
    # The softmax of summed logs is a normalised product, where that cannot underflow.
    skips_logs = rule.score == score_product and rule.n_models <= SAFE_FACTORS
    rule.softmax = layout["link"] == "softmax" and not skips_logs
    rule.multilabel, rule.logit_floor = layout["link"] == "sigmoid", layout["logit_floor"]
    rule.n_context = layout["n_context"]
    rule.log_floor, rule.sharpness = layout["log_floor"], layout["sharpness"]
    rule.interaction, rule.splits_ties = layout["interaction"], layout["ties"] == "split"
    rule.n_templates = layout["n_templates"] if "templates" in arrays else 0
    rule.template_stride = round_up(rule.n_templates, 2 * LANES)
    rule.n_without = len(layout["without"])
    rule.without = <int32_t*>address(layout, "without", "int32", rule.n_without)
    for name in arrays:
        if not name.endswith("?") or layout[name.removesuffix("?")] is not None:
            read_array(layout, name.removesuffix("?"), rule)
    return 0


cdef inline int read_array(dict layout, str name, Rule* rule) except -1:
    """Arrays that are read by whole vectors need one to spare at their end."""
    cdef Py_ssize_t n_classes = rule.n_classes, width = rule.n_models * n_classes
    cdef Py_ssize_t spare = SPARE_VECTORS * LANES
    cdef Py_ssize_t n_sources = rule.n_models + (N_POOLED + 1 if rule.score == soft_rows else 0)
    if name == "weights":
        rule.weights = <double*>address(layout, name, "float64", n_sources)
    elif name == "linear_weights":
        rule.linear_weights = <double*>address(layout, name, "float64", n_sources)
    elif name == "floors":
        rule.floors = <double*>address(layout, name, "float64", n_sources)
    elif name == "floor_scales":
        rule.floor_scales = <double*>address(layout, name, "float64", n_classes + LANES)
    elif name == "trust":
        rule.trust = <double*>address(layout, name, "float64", n_classes + LANES)
    elif name == "absence":
        rule.absence = <double*>address(layout, name, "float64", width + n_classes + LANES)
    elif name == "value_weights":
        rule.value_weights = <double*>address(layout, name, "float64", width + LANES)
    elif name == "bias":
        rule.bias = <double*>address(layout, name, "float64", n_classes + LANES)
    elif name == "prior":
        rule.prior = <double*>address(layout, name, "float64", n_classes + LANES)
        rule.has_untrained = not layout[name][:n_classes].all()
    elif name == "vote_logs":
        rule.vote_logs = <double*>address(layout, name, "float64", width * n_classes)
    elif name == "counts":
        n_rows = max(rule.n_templates, len(layout.get("cells", ())))
        rule.counts = <double*>address(layout, name, "float64", n_rows * n_classes + LANES)
    elif name == "templates":
        rule.templates = <double*>address(layout, name, "float64", rule.template_stride * width)
    elif name == "flat_templates":
        width = round_up(width, LANES)
        rule.flat_templates = <double*>address(layout, name, "float64", rule.n_templates * width)
    elif name == "template_classes":
        rule.template_classes = <int32_t*>address(layout, name, "int32", rule.n_templates)
        check_shapes(all_below(rule.template_classes, rule.n_templates, n_classes), "templates and classes")
    elif name in ("model_network", "class_network"):
        rule.n_comparators = len(layout[name])
        rule.n_sorted = rule.n_models if name == "model_network" else n_classes
        rule.comparators = <int32_t*>address(layout, name, "int32", 2 * rule.n_comparators)
        check_shapes(
            all_below(rule.comparators, 2 * rule.n_comparators, rule.n_sorted), "network and profile"
        )
    elif name == "logit_weights":
        rule.logit_weights = <double*>address(layout, name, "float64", (rule.n_models + 1) * rule.stride)
    elif name == "support_weights":
        rule.support_weights = <double*>address(layout, name, "float64", rule.n_models * rule.stride)
    elif name == "context_weights":
        check_shapes(0 <= rule.n_context <= n_classes, "context and labels")
        rule.context_weights = <double*>address(layout, name, "float64", rule.n_context * rule.stride + spare)
    elif name == "axes":
        width = round_up(rule.n_context, LANES)
        rule.axes = <double*>address(layout, name, "float64", n_classes * width + spare)
    elif name == "cells":
        index_cells(layout, rule)
    elif name == "voter":
        rule.voter = <VoteHandle*><size_t>layout[name].handle
    else:
        raise ValueError(f"No rule has an array {name!r}.")
    return 0


cdef inline int index_cells(dict layout, Rule* rule) except -1:
    import numpy as np
    cdef Py_ssize_t cell, n_cells = len(layout["cells"]), width = rule.n_models
    rule.cells = <int32_t*>address(layout, "cells", "int32", n_cells * width)
    rule.n_slots = count_slots(n_cells)
    layout["slots"] = np.full(rule.n_slots, <int>EMPTY_SLOT, np.intp)
    rule.slots = <Py_ssize_t*>address(layout, "slots", "intp", rule.n_slots)
    for cell in range(n_cells):
        find_slot(rule.cells + cell * width, width, rule.cells, rule.slots, rule.n_slots)[0] = cell
    return 0
