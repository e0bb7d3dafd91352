"""Fuzzes the model file: any bytes must give a ValueError, or a scorer whose answers are sound.

    python tests/serving/fuzz_model_file.py FOLDER [libFuzzer options]

FOLDER keeps the corpus and any findings. Most mutations edit the decoded header or arrays and then repair the
sizes and checksums, which blind mutation would never get past.
"""

import copy
import io
import json
import math
import random
import sys
import warnings
import zlib
from pathlib import Path

import numpy as np
from sklearn.base import clone

import ccce
from ccce._inputs.reading import KINDS
from ccce._inputs.recognition import ModelOutput, Outputs
from ccce.serving import _file, _record

# A small file may describe a huge profile. Supplying one is the caller's cost, so those are only loaded.
MAX_SCORED_VALUES = 1 << 15
SIZES = [0, 1, 2, 3, 4, 7, 8, 9, 15, 16, 17, 31, 32, 33, 64, 65, 97, 257]
NUMBERS = [
    0,
    -0.0,
    1,
    -1,
    0.5,
    5e-324,
    1e-300,
    1e-38,
    1e-15,
    1e-7,
    1e6,
    1e15,
    -1e15,
    1e300,
    math.inf,
    math.nan,
]
INTEGERS = [*SIZES, -1, -2, 255, 256, 4096, 4097, 65_536, 2**28, 2**31 - 1, -(2**31)]
WORDS = [
    *_record.METHODS,
    *_record.SIMILARITIES,
    *_record.TIES,
    *KINDS,
    *_file.LABEL_TYPES,
    "softmax",
    "normalise",
    "sigmoid",
    "",
    "\0",
    "\ud800",
]
OPTIONAL = {name for name, field in _record.METHODS["soft"].fields.items() if field.optional} | {"axes"}
JSON_VALUES = [*NUMBERS, *INTEGERS, *WORDS, 2**64, 10**400, None, True, False, [], {}, [[]], ["a", "a"]]


def seed_files(folder):
    """Writes a file of every combiner and of every kind of output, and adds the fixed files."""
    combiners = [
        *(ccce.SoftCCCE(a, n_trees=b, random_state=0) for a, b in [(64, 64), (9, 4), (0, 2), (3, 0), (0, 0)]),
        ccce.CCCE(0.7, random_state=0),
        ccce.LogPool(),
        ccce.DempsterShafer(),
        ccce.MajorityVote(),
        ccce.MajorityVote("fit"),
        ccce.BordaCount(),
        ccce.NaiveBayes(),
        ccce.BehaviorKnowledgeSpace(),
        ccce.GreedySelection(),
        *map(ccce.FuzzyIntegral, ["sugeno", "choquet"]),
        *map(ccce.FixedRule, ["mean", "product", "min", "max", "median"]),
        *map(ccce.DecisionTemplates, _record.SIMILARITIES),
    ]
    rng, paths = np.random.default_rng(0), []
    for missing, labels in [("error", ["a", "b", "c"]), ("fallback", [-1, 1])]:
        P = rng.dirichlet(np.ones(len(labels)), (60, 3))
        X = P if missing == "error" else dict(zip("xyz", P.swapaxes(0, 1), strict=True))
        y = np.array(labels)[P[:, :2].sum(axis=1).argmax(axis=1)]
        if missing == "fallback":
            X["z"] = np.where(((y > 0) & (np.arange(60) % 4 > 0))[:, None], np.nan, X["z"])
        for combiner in combiners:
            paths.append(folder / f"seed-{len(paths)}.ccce")
            combiner.set_params(missing=missing).fit(X, y).save(paths[-1], {"threshold": 0.5})
        raw = {"net": np.log(P[:, 0]), "bureau": P[:, 1] if missing == "error" else P[:, 1, 1], "judge": y}
        for combiner in combiners[1], ccce.NaiveBayes(), ccce.FixedRule():
            paths.append(folder / f"seed-{len(paths)}.ccce")
            options = {"kind": {"net": "logit", "bureau": "score", "judge": "label"}, "pos_label": labels[0]}
            clone(combiner).set_params(missing=missing, **options).fit(raw, y).save(paths[-1])
        Y = P[:, 0] > 0.4
        for fitted in (
            ccce.DecisionPolicy(ccce.LogPool(missing=missing), costs=1 - np.eye(len(labels))).fit(X, y),
            ccce.DecisionPolicy(ccce.FixedRule(missing=missing), metric="f1_macro", max_error=0.5).fit(X, y),
            ccce.MultiLabelPool(kind=["proba", "logit", "score"], missing=missing).fit(X, Y, P[:, 0, 0]),
            ccce.DecisionPolicy(ccce.MultiLabelPool(missing=missing), costs=[[0, 1], [3, 0]]).fit(X, Y),
        ):
            paths.append(folder / f"seed-{len(paths)}.ccce")
            fitted.save(paths[-1])
    paths.append(folder / "many-labels.ccce")
    ccce.MultiLabelPool().fit(rng.random((20, 1, 70)), rng.integers(2, size=(20, 70))).save(paths[-1])
    return paths + sorted(Path(__file__).parent.glob("version_*/*"))


def check(data):
    """Whether the bytes load. Raises if they do harm."""
    with warnings.catch_warnings(action="error"):
        try:
            record, metadata = _file.read(io.BytesIO(data))
            scorer = ccce.Scorer(record, metadata=metadata)
        except ValueError:
            return False
        if record.n_models * len(record.classes) <= MAX_SCORED_VALUES:
            check_raw_answers(scorer, record)
            check_answers(
                ccce.Scorer(record._replace(reading=record.reading._replace(arrays_are_profiles=True))),
                record,
            )
    return True


def check_probabilities(answers, record):
    assert 0 <= answers.min() <= answers.max() <= 1 + 1e-12, answers
    assert record.reading.multilabel or np.allclose(answers.sum(axis=1), 1), answers


def check_raw_answers(scorer, record):
    """On each model's own kind of output, through the batch path and the one for a single row."""
    classes, outputs = record.classes, []
    for model in record.reading.models:
        values = np.array([0, 1, 0.3, 0.3] if model.kind == "proba" else [-np.inf, 1e308, 0.3, -2])
        values = (
            values
            if model.lone
            else np.resize(values, (len(classes), 4)).T * np.resize([1, 0.5], len(classes))
        )
        outputs.append(ModelOutput(classes[[0, -1, 0, 1]] if model.kind == "label" else values))
    answers = scorer.predict_proba(Outputs(each=tuple(outputs)))
    check_probabilities(answers, record)
    if record.model_names:
        row = {name: output.values[2] for name, output in zip(record.model_names, outputs, strict=True)}
        assert np.array_equal(scorer.predict_proba_one(row), answers[2])


def check_answers(scorer, record):
    n_classes = len(record.classes)
    P = np.random.default_rng(0).dirichlet(np.ones(n_classes), (7, record.n_models))
    P[0], P[1], P[2], P[3] = 0, 1, np.eye(1, n_classes), 1 / n_classes
    if len(record.rules) > 1:
        P[4, 0] = P[5, -1] = np.nan
    if record.class_shares is not None:
        P[1, 1:] = P[2, ::2] = P[5, :2] = P[6] = np.nan
    for profiles in (P, P.astype(np.float32)):
        answers = scorer.predict_proba(profiles)
        check_probabilities(answers, record)
        assert np.array_equal(scorer.predict_proba_one(profiles[5]), answers[5])
        labels = scorer.predict(profiles)
        assert np.array_equal(scorer.predict_one(profiles[5]), labels[5])
        assert scorer.defers(profiles).shape == (7,)
        if not (record.decision or record.reading.multilabel):
            assert np.array_equal(labels, record.classes[answers.argmax(axis=1)])
        if record.summary:
            report = scorer.drift(profiles)
            assert np.isfinite(report.effects).all(), report
            assert "fused answer" in repr(report)
        assert not np.isnan(scorer.supports(profiles)).any()
    try:
        repr(scorer.explain(P))
    except TypeError as error:
        if "can be explained" not in str(error):
            raise


def pack(header, arrays):
    """A file with true sizes and checksums around any header and array bytes. A header shows its version."""
    version = 2 if b'"reading"' in header else 1
    sizes, checksums = (len(header), len(arrays)), (zlib.crc32(header), zlib.crc32(arrays))
    return _file.PREAMBLE.pack(_file.MAGIC, version, *sizes, *checksums) + header + arrays


def unpack(data):
    end = _file.PREAMBLE.size + _file.PREAMBLE.unpack_from(data)[2]
    return data[_file.PREAMBLE.size : end], data[end:]


def decode(data):
    """The header, with each array's values under the key "values" of its entry."""
    record, header = _file.read(io.BytesIO(data))[0], json.loads(unpack(data)[0])
    for arrays, entry in zip(_file._arrays_by_holder(record), holders_of(header), strict=False):
        for spec in entry["arrays"]:
            spec["values"] = arrays[spec["name"]].copy()
    return header


def encode(header):
    chunks = []
    for spec in specs_of(header):
        values = spec.pop("values")
        spec["shape"] = list(values.shape)
        chunks.append(values.astype(_file.ARRAY_TYPES[spec["type"]]).tobytes())
    return pack(json.dumps(header).encode(), b"".join(chunks))


def holders_of(header):
    others = [header[key] for key in ("decision", "summary") if key in header]
    return header["rules"] + others + header.get("reading", {}).get("models", [])


def specs_of(header):
    return [spec for holder in holders_of(header) for spec in holder["arrays"]]


def change_values(header, rng):
    values = rng.choice(specs_of(header))["values"].reshape(-1)
    start = rng.randrange(len(values))
    where = rng.choice([start, start, slice(start, start + rng.choice(SIZES)), slice(None)])
    if values.dtype.kind == "i":
        values[where] = rng.choice([*INTEGERS, values[start] + 1, values[start] - 1, values.max() + 1])
    else:
        values[where] = rng.choice([*NUMBERS, -values[start], rng.random(), 10 ** rng.uniform(-45, 16)])


def resize_axis(header, rng):
    """Gives one named axis another length in every array that has it."""
    fields = _record.METHODS[header["rules"][0]["method"]].fields
    axis = rng.choice(["models", "classes", *(axis for field in fields.values() for axis in field.axes)])
    size = rng.choice(SIZES if rng.random() < 0.99 else [_record.MAX_MODELS, _record.MAX_CLASSES])
    if axis == "classes":
        header.update(classes=list(range(size)), label_type="int64")
    if axis == "models":
        n_rules = 1 if fields or size > _record.MAX_MODELS else rng.choice([1, 1 + size])
        header.update(n_models=size, model_names=None, rules=header["rules"][:1] * n_rules)
        if "reading" in header:
            header["reading"]["models"] = header["reading"]["models"][:1] * size
    sizes = {axis: size, "features": header["n_models"] * len(header["classes"])}
    if axis == "models":
        sizes["sources"] = size + 3 + any(spec["name"] == "confusions" for spec in specs_of(header))
    sizes |= {"terms": header["n_models"] + 1, "bins": _record.count_bins(len(header["classes"]))}
    fields = fields | _record._DECISION | _record._MULTILABEL_DECISION | _record._SUMMARY
    for spec in specs_of(header):
        field = fields.get(spec["name"], _record.Field(("classes",) if spec["name"] == "bias" else ()))
        for index, name in enumerate(field.axes):
            if name in sizes and spec["values"].size * size < 1 << 20:
                repeated = np.arange(sizes[name]) % max(1, spec["values"].shape[index])
                spec["values"] = spec["values"].take(repeated, axis=index)
        if field.high in sizes:  # indices into the axis
            spec["values"] = np.minimum(spec["values"], sizes[field.high] - 1)
        if spec["name"] == "template_classes":
            spec["values"].sort()


def change_rule(header, rng):
    rule = rng.choice(header["rules"])
    settings = {"link": ["softmax", "normalise"], "similarity": _record.SIMILARITIES, "ties": _record.TIES}
    key, choices = rng.choice(list(settings.items()))
    rule[key] = rng.choice(choices)
    names = {spec["name"] for spec in rule["arrays"]}
    alike = [
        key for key, method in _record.METHODS.items() if method.fields.keys() - OPTIONAL == names - OPTIONAL
    ]
    rule["method"] = rng.choice(alike)


def drop_array(header, rng):
    specs = rng.choice(header["rules"])["arrays"]
    dropped = rng.choice(sorted(OPTIONAL))
    specs[:] = [spec for spec in specs if spec["name"] != dropped]


def change_model(header, rng):
    settings = {
        "kind": KINDS,
        "lone": [False, True],
        "lone_class": [0, 1],
        "classes": [None, [0], [0, 1], [1, 2]],
    }
    key, choices = rng.choice(list(settings.items()))
    rng.choice(header["reading"]["models"])[key] = rng.choice(choices)


def change_json(node, rng):
    """Replaces, removes or repeats one item somewhere in the tree."""
    key = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
    if isinstance(node[key], dict | list) and node[key] and rng.random() < 0.8:
        change_json(node[key], rng)
    elif rng.random() < 0.8:
        node[key] = copy.deepcopy(rng.choice(JSON_VALUES))
    elif isinstance(node, list) and rng.random() < 0.5:
        node.insert(key, node[key])
    else:
        del node[key]


def mutate(data, rng, mutate_bytes):
    kind = rng.random()
    try:
        text, arrays = unpack(data)
        if kind < 0.05:
            return mutate_bytes(data)
        if kind < 0.1:
            return pack(mutate_bytes(text), arrays)
        if kind < 0.15:
            return pack(text, mutate_bytes(arrays)[: len(arrays)].ljust(len(arrays), b"\0"))
        if kind < 0.35:
            change_json(header := json.loads(text), rng)
            return pack(json.dumps(header).encode(), arrays)
        header = decode(data)
        with np.errstate(all="ignore"):
            for _ in range(rng.randint(1, 3)):
                rng.choice(
                    [change_values, change_values, change_values, resize_axis, change_rule, drop_array]
                    + [change_model] * ("reading" in header)
                )(header, rng)
        return encode(header)
    except Exception:  # the input is too broken to edit; `check` judges the reader, not this
        return mutate_bytes(data)


def main():
    import atheris

    folder = Path(sys.argv[1])
    (corpus := folder / "corpus").mkdir(parents=True, exist_ok=True)
    seeds = [path.read_bytes() for path in seed_files(corpus)]
    for name, module in list(sys.modules.items()):
        if name.startswith(("ccce.serving.", "ccce._inputs.reading")):
            for value in vars(module).values():
                if getattr(value, "__module__", None) == name and hasattr(value, "__code__"):
                    atheris.instrument_func(value)

    def mutator(data, max_size, seed):
        rng = random.Random(seed)
        # Kernels report no coverage, so the corpus drifts towards refused files. Return to valid ones.
        data = rng.choice(seeds) if rng.random() < 0.5 else data
        return mutate(data, rng, lambda part: atheris.Mutate(part, len(part) + 64))[:max_size]

    def run(data):
        check(data)

    options = ["-rss_limit_mb=2048", "-max_len=1000000", "-timeout=120", f"-artifact_prefix={folder}/"]
    atheris.Setup([sys.argv[0], str(corpus), *options, *sys.argv[2:]], run, custom_mutator=mutator)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
