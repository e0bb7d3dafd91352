"""The thread team, through a kernel that is compiled for the purpose.

`make races` runs it under a sanitizer.
"""

import runpy
import threading
from functools import partial
from pathlib import Path

import pytest

from ccce._utils.threads import Workers


@pytest.fixture(scope="module")
def new_probe(tmp_path_factory):
    build = runpy.run_path(Path(__file__).parents[2] / "examples" / "build_downstream.py")["build_and_import"]
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("LD_PRELOAD", raising=False)  # a sanitizer's runtime is not for the compiler
        return build(tmp_path_factory.mktemp("probe"), Path(__file__).with_name("team_probe")).Probe


@pytest.mark.parametrize("n_threads", [1, 2, 5])
@pytest.mark.parametrize("n_blocks", [1, 2, 7, 64])
def test_every_round_runs_every_block_once(new_probe, n_blocks, n_threads):
    probe = new_probe(n_blocks)
    with Workers(n_threads) as workers:
        for _ in range(20):  # assistants come and go, and some wake only after their dismissal
            assert workers.lead(probe, partial(probe.run, 100)) == 0
    assert list(probe.totals) == [2000 * 2001 // 2] * n_blocks


def test_blocks_run_at_once_each_thread_in_its_own_scratch(new_probe):
    probe = new_probe(3)
    probe.meeting_size = 3
    give_up = threading.Timer(30, probe.dismiss)
    give_up.start()
    with Workers(3) as workers:
        assert workers.lead(probe, partial(probe.run, 1)) == 0
    give_up.cancel()
    assert len(set(probe.scratches)) == 3


def test_the_leaders_error_stops_the_blocks_that_still_run(new_probe):
    probe = new_probe(2)
    probe.meeting_size, probe.leader_fails = 2, True
    with pytest.raises(KeyboardInterrupt), Workers(2) as workers:
        workers.lead(probe, partial(probe.run, 1))
    assert sorted(probe.totals) == [0, 1]


def test_an_assistant_that_comes_after_its_dismissal_takes_nothing(new_probe):
    probe = new_probe(2)
    generation = probe.generation
    probe.dismiss()
    late = threading.Thread(target=probe.assist, args=(generation, 1), daemon=True)
    late.start()
    late.join(30)
    assert not late.is_alive()
