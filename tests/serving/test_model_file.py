"""Model files open whole, or not at all."""

import hashlib
import json
import os
import struct
import tracemalloc
import zlib
from pathlib import Path

import numpy as np
import pytest
from combine.examples import make, profiles
from numpy.testing import assert_allclose

import ccce
from ccce.serving import _file

P, Y = profiles()
VERSION_1, VERSION_2 = (
    sorted(Path(__file__).with_name(folder).iterdir(), key=lambda path: path.name)
    for folder in ("version_1", "version_2")
)


@pytest.mark.parametrize(
    ("files", "digest"), [(VERSION_1, "67c0bc6aad29381e"), (VERSION_2, "8e90d144d4c71914")]
)
def test_the_fixed_files_are_as_they_were_saved(files, digest):
    """They stand for what users have, and hold their own answers. For a new version, add a folder."""
    assert hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()[:16] == digest


@pytest.mark.parametrize("saved", VERSION_2, ids=lambda path: path.stem)
def test_version_2_files_open_in_every_release(variant, saved):
    scorer = ccce.load(saved)
    stored, outputs = scorer.metadata, scorer.metadata["outputs"]
    assert_allclose(scorer.predict_proba(outputs), stored["probabilities"], atol=1e-5)
    assert scorer.defers(outputs).tolist() == stored["defers"]
    report = scorer.drift({name: rows * 40 for name, rows in outputs.items()})
    assert_allclose(report.effects[:-1], stored["effects"][:-1], atol=1e-4)
    if np.diff(np.sort(stored["probabilities"])[:, -2:]).min() > 1e-4:  # rounding may break a tie either way
        assert scorer.predict(outputs).tolist() == stored["labels"]
        assert report.effects[-1] == pytest.approx(stored["effects"][-1], abs=1e-4)


@pytest.mark.parametrize("saved", VERSION_1, ids=lambda path: path.stem)
@pytest.mark.parametrize("saved_again", [False, True])
def test_version_1_files_open_in_every_release(variant, saved, saved_again, tmp_path):
    if saved_again:
        ccce.load(saved).save(saved := tmp_path / "model")
    scorer = ccce.load(saved)
    stored = scorer.metadata
    X = np.array(stored["profiles"], float)
    assert scorer.model_names_ == ("net", "boost", "vendor")
    assert scorer.classes_.tolist() == ["cat", "dog", "émeu"]
    assert np.isnan(X).any()
    assert_allclose(scorer.predict_proba(X), stored["probabilities"], atol=1e-5)
    assert_allclose(scorer.supports(X), stored["supports"], atol=1e-5)
    with pytest.raises(ValueError, match="only one absent model: fit it again"):
        scorer.predict_proba_one({"net": [0.2, 0.3, 0.5]})


@pytest.fixture
def path(tmp_path):
    make("soft-ccce").fit(P, Y).save(tmp_path / "model.ccce", {"threshold": np.float32(0.5), "note": "é<b>"})
    return tmp_path / "model.ccce"


def rewrite(path, change, version=_file.VERSION):
    """Edits a file as its documentation describes it, with valid checksums."""
    data = path.read_bytes()
    magic, _, header_bytes = struct.unpack_from("<8sII", data)
    header, body = json.loads(data[32 : 32 + header_bytes]), bytearray(data[32 + header_bytes :])
    arrays, offset = {}, 0
    for spec in header["rules"][0]["arrays"]:
        arrays[spec["name"]] = np.frombuffer(body, spec["type"], int(np.prod(spec["shape"])), offset)
        offset += arrays[spec["name"]].nbytes
    change(header, arrays)
    text = json.dumps(header).encode()
    sizes = len(text), len(body), zlib.crc32(text), zlib.crc32(body)
    path.write_bytes(struct.pack("<8sIIQII", magic, version, *sizes) + text + body)


def test_metadata_survives_a_second_save(path):
    ccce.load(path).save(path)
    rewrite(path, lambda *_: None)
    assert ccce.load(path).metadata == {"threshold": 0.5, "note": "é<b>"}


@pytest.mark.parametrize("metadata", [{1: "key"}, {"a": object()}, {"a": float("nan")}, ["list"]])
def test_metadata_that_would_change_is_refused(path, metadata):
    before = path.read_bytes()
    with pytest.raises((TypeError, ValueError), match="metadata"):
        ccce.load(path).save(path, metadata)
    assert path.read_bytes() == before


def test_every_truncation_and_flipped_bit_is_caught(path):
    ccce.LogPool().fit(P, Y).save(path)
    data = path.read_bytes()
    for index in range(len(data)):
        for damaged in data[:index], data[:index] + bytes([data[index] ^ 1 << index % 8]) + data[index + 1 :]:
            path.write_bytes(damaged)
            with pytest.raises(ValueError, match=r"truncated|damaged|not a ccce|version|limit"):
                ccce.load(path)


def test_a_newer_version(path):
    rewrite(path, lambda *_: None, version=_file.VERSION + 1)
    with pytest.raises(ValueError, match=rf"version is {_file.VERSION + 1}.*newer"):
        ccce.load(path)


def test_a_later_release_reads_this_ones_files(path, monkeypatch):
    expected = ccce.load(path).predict_proba(P)
    monkeypatch.setattr(_file, "VERSION", _file.VERSION + 1)
    assert (ccce.load(path).predict_proba(P) == expected).all()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda header, _: header.update(n_models=5), "shape"),
        (lambda header, _: header.update(n_models=10**12), "limit"),
        (lambda header, _: header.update(classes=[2, 1, 0]), "sorted"),
        (lambda header, _: header.update(model_names=["a"] * 4), "distinct"),
        (lambda header, _: header.update(class_shares=[0.5, 0.5]), "share for each class"),
        (lambda header, _: header.update(class_shares=[0.5, 0.5, "0"]), "class shares"),
        (lambda header, _: header["rules"][0].update(without=[0]), "all models"),
        (lambda header, _: header.pop("classes"), "'classes'"),
        (lambda header, _: header["rules"][0].update(method="exec"), "method"),
        (lambda header, _: header["rules"][0]["arrays"][0].update(shape=[10**8, 10**8]), "declare"),
        (lambda header, _: header["rules"][0]["arrays"][0].update(type="object"), "type"),
        (lambda _, arrays: arrays["weights"].fill(np.nan), "'weights'"),
        (lambda _, arrays: arrays["features"].fill(12), "'features'"),
        (lambda _, arrays: arrays["roots"].fill(10**6), "'roots'"),
        (lambda _, arrays: arrays["jumps"].fill(1), "'jumps'"),
        (lambda _, arrays: arrays["jumps"].fill(0), "each leaf"),
        (lambda _, arrays: arrays["template_classes"].fill(3), "'template_classes'"),
    ],
)
def test_inconsistent_files_are_refused_before_memory_is_taken(path, change, cause):
    rewrite(path, change)
    tracemalloc.start()
    with pytest.raises(ValueError, match=cause):
        ccce.load(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1 << 21


@pytest.mark.parametrize("fault", [OSError("No space left on device"), KeyboardInterrupt()])
def test_a_failed_save_leaves_the_old_file(path, monkeypatch, fault):
    def fail(_):
        raise fault

    before = path.read_bytes()
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(fault)):
        ccce.FixedRule().fit(P, Y).save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions and links")
def test_saving_keeps_permissions_and_links(path):
    path.chmod(0o600)
    link = path.with_name("current")
    link.symlink_to(path)
    ccce.FixedRule().fit(P, Y).save(link, {"new": True})
    assert ccce.load(path).metadata == {"new": True}
    assert path.stat().st_mode & 0o777 == 0o600


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX groups")
def test_saving_keeps_the_group(path):
    groups = {4321} if os.geteuid() == 0 else set(os.getgroups()) - {path.stat().st_gid}
    if not groups:
        pytest.skip("needs a second group")
    os.chown(path, -1, group := groups.pop())
    path.chmod(0o640)
    ccce.FixedRule().fit(P, Y).save(path)
    assert (path.stat().st_gid, path.stat().st_mode & 0o777) == (group, 0o640)


@pytest.mark.skipif(os.name != "posix", reason="needs a FIFO, and a folder that can be synced")
def test_only_a_regular_file_is_replaced_and_its_folder_is_synced(tmp_path, monkeypatch):
    combiner, synced = ccce.FixedRule().fit(P, Y), []
    os.mkfifo(tmp_path / "pipe")
    for target in tmp_path / "pipe", tmp_path:
        with pytest.raises(OSError, match="not a regular file"):
            combiner.save(target)
    assert (tmp_path / "pipe").is_fifo()
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor).st_ino))
    combiner.save(tmp_path / "model")
    assert synced == [(tmp_path / "model").stat().st_ino, tmp_path.stat().st_ino]


def test_a_missing_folder_is_reported_by_the_users_path(tmp_path):
    with pytest.raises(FileNotFoundError) as caught:
        ccce.FixedRule().fit(P, Y).save(tmp_path / "nowhere" / "model.ccce")
    assert caught.value.filename == str(tmp_path / "nowhere" / "model.ccce")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda reading: reading["models"].pop(), "needs 4 models"),
        (lambda reading: reading.update(pos_label=2), "pos_label"),
        (lambda reading: reading.update(version=3), "version"),
        (lambda reading: reading["models"][0].update(kind="exec"), "unknown kind"),
        (lambda reading: reading["models"][0].update(kind="score"), "need a map"),
        (lambda reading: reading["models"][0].update(lone=True), "two classes"),
        (lambda reading: reading["models"][0].update(lone_class=2), "no class"),
        (lambda reading: reading["models"][0].update(classes=[0, 3]), "increasing places"),
    ],
)
def test_an_inconsistent_reading_is_refused(path, change, cause):
    rewrite(path, lambda header, _: change(header["reading"]))
    with pytest.raises(ValueError, match=cause):
        ccce.load(path)
