"""A short, seeded run of the fuzzer's mutations, and the faults that hostile files have shown."""

import json
import random

import pytest
from serving import fuzz_model_file as fuzz

import ccce


@pytest.fixture(scope="module")
def seeds(tmp_path_factory):
    return [path.read_bytes() for path in fuzz.seed_files(tmp_path_factory.mktemp("seeds"))]


def test_mutated_files_are_refused_or_safe(seeds, variant):
    assert all(map(fuzz.check, seeds))
    rng = random.Random(0)

    def flip_a_bit(data):
        place = rng.randrange(len(data) or 1)
        return (
            data[:place]
            + bytes(byte ^ 1 << rng.randrange(8) for byte in data[place : place + 1])
            + data[place + 1 :]
        )

    loaded = [fuzz.check(fuzz.mutate(seed, rng, flip_a_bit)) for seed in seeds * 10]
    assert 0.2 < sum(loaded) / len(loaded) < 0.8, "the mutations must reach both the checks and the kernels"


def test_a_small_file_cannot_take_gigabytes_through_its_fallbacks(tmp_path):
    header = {
        "classes": list(range(65_536)),
        "label_type": "int64",
        "n_models": 4096,
        "model_names": None,
        "metadata": {},
        "rules": [{"method": "min", "link": "normalise", "similarity": "euclidean", "arrays": []}] * 4097,
    }
    (tmp_path / "model.ccce").write_bytes(fuzz.pack(json.dumps(header).encode(), b""))
    with pytest.raises(ValueError, match="4,096 fallbacks; the limit is 256"):
        ccce.load(tmp_path / "model.ccce")
