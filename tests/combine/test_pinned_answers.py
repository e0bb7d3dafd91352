"""Each combiner's answers on one small set, so that no change alters a fit unnoticed.

After a change that is meant to, write them again, from the folder `tests`: python -m
combine.test_pinned_answers
"""

import json
from pathlib import Path

from combine.examples import ALL, every_combiner, make, profiles
from numpy.testing import assert_allclose

import ccce

PINNED = Path(__file__).with_name("pinned_answers.json")
# Greedy seeding breaks near ties differently on each CPU variant, so these fits do without its choices.
SETTINGS = {
    "ccce": {"seeder": ccce.Maximin()},
    "ccce-auto": {"seeder": ccce.Maximin()},
    "soft-ccce": {"n_templates": 3},
}


def answers(name):
    return make(name, **SETTINGS.get(name, {})).fit(*profiles()).predict_proba(profiles(3, seed=1)[0])


@every_combiner
def test_answers_are_the_pinned_ones(variant, name):
    # SoftCCCE's optimiser works in float32, and stops a little differently on each CPU.
    assert_allclose(
        answers(name), json.loads(PINNED.read_text())[name], atol=1e-3 if "soft" in name else 1e-5
    )


if __name__ == "__main__":
    lines = [f' "{name}": {answers(name).round(7).tolist()}' for name in ALL]
    PINNED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
