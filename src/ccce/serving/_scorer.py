"""The object that answers, for estimators, loaded files and the Cython API alike."""

from __future__ import annotations

import json
import os
from typing import TYPE_CHECKING, Any

import numpy as np

from ccce._inputs.placement import in_fitted_order
from ccce._inputs.profiles import read_for_scoring
from ccce._inputs.recognition import recognise_row
from ccce._inputs.row_samples import Rows, spread_rows, with_known_rows
from ccce._inputs.values import check_values, to_probabilities
from ccce._utils.buffers import for_kernels
from ccce._utils.chunks import is_dask
from ccce._utils.threads import Workers, check_n_jobs, row_blocks
from ccce.serving import _file, _summary
from ccce.serving._drift import FUSED, DriftReport
from ccce.serving._explanation import Explanation, explain
from ccce.serving._layout import build_engine, row_cost
from ccce.serving._record import Record, check_record

if TYPE_CHECKING:
    from numpy.typing import NDArray

# About half a millisecond of work, in the units of `row_cost`.
BLOCK_COST = 1 << 21
ANSWER_TYPES: dict[str, Any] = {"labels": np.int32, "defers": np.bool_}


class Scorer:
    """A fitted combiner, ready to serve. It is immutable, and threads may share it.

    Get one from ``combiner.scorer()`` or :func:`ccce.load`. It takes every form of input that combiners
    take. A row's answer has the same bits alone, in any batch and at any thread count.

    Attributes
    ----------
    classes_, model_names_, n_models_, metadata
        They are read-only, and described below.

    Examples
    --------
    >>> import ccce
    >>> outputs = {"net": [0.9, 0.8, 0.3, 0.1], "boost": [0.6, 0.4, 0.7, 0.2]}
    >>> y = ["spam", "spam", "ham", "ham"]
    >>> scorer = ccce.FixedRule().fit(outputs, y).scorer()
    >>> scorer.predict_proba_one({"net": 0.9, "boost": 0.6}), scorer.predict_one({"net": 0.9, "boost": 0.6})
    (array([0.25, 0.75]), 'spam')
    """

    __slots__ = (
        "_arrays",
        "_block_rows",
        "_decide_one",
        "_engine",
        "_metadata",
        "_n_jobs",
        "_record",
        "_score_one",
    )

    def __init__(self, record: Record, *, metadata: dict[str, Any] | None = None, n_jobs: int | None = None):
        check_n_jobs(n_jobs)
        check_record(record)
        for array in (record.classes, *(array for arrays in record.arrays for array in arrays.values())):
            array.flags.writeable = False
        engine = build_engine(record)
        self._score_one = engine.score_one
        self._decide_one = engine.decide_one
        self._engine = engine
        self._record = record
        self._arrays = record.reading.arrays
        self._metadata = _file.metadata_to_json(metadata or {})
        self._n_jobs = n_jobs or 1
        self._block_rows = max(16, BLOCK_COST // row_cost(record))

    def __setattr__(self, name: str, value: Any) -> None:
        if hasattr(self, name):  # borrowed Cython handles rely on this
            raise AttributeError("A Scorer is immutable.")
        object.__setattr__(self, name, value)

    def __delattr__(self, name: str) -> None:
        raise AttributeError("A Scorer is immutable.")

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (self._record, self.metadata, self._n_jobs)

    def __repr__(self) -> str:
        record = self._record
        return f"<Scorer {record.rules[0].method!r}: {record.n_models} models, {len(record.classes)} classes>"

    @property
    def classes_(self) -> NDArray:
        """The class labels, in the order of the answer's columns."""
        return self._record.classes.view()

    @property
    def model_names_(self) -> tuple[str, ...] | None:
        """The models' names in profile order, or None if they had none."""
        return self._record.model_names

    @property
    def n_models_(self) -> int:
        """The number of models in a profile."""
        return self._record.n_models

    @property
    def metadata(self) -> dict[str, Any]:
        """A copy of the metadata that the model was saved with."""
        return json.loads(self._metadata)

    def predict_proba_one(self, profile: Any) -> NDArray[np.float64]:
        """Class probabilities of shape (n_classes,) for one profile.

        Parameters
        ----------
        profile : array of shape (n_models, n_classes), or mapping from model name to its row
            Each model's output is of the kind that it was fitted with: a value for each class, one value
            where there are two classes, or a label. None is an absent model.
        """
        answer = self._score_one(profile)
        if answer is None:
            record = self._record
            batch = recognise_row(profile, record.model_names, record.n_models, len(record.classes))
            if batch.whole is None and not any(batch.each):
                in_fitted_order(batch, record.model_names)  # an unknown name is still an error
                nothing = np.full((1, record.n_models, len(record.classes)), np.nan)
                return self._answer_profiles(nothing, False, "probabilities", 1)[0]
            answer = self.predict_proba(batch)[0]
        return answer

    def predict_proba(self, X: Any, out: NDArray | None = None) -> NDArray:
        """Class probabilities of shape (n_rows, n_classes), in float64 whatever the input's type.

        Parameters
        ----------
        X : profiles
        out : C-contiguous float32 or float64 array of shape (n_rows, n_classes), optional
            Receives the answer and is returned. After an error its contents are unspecified.
        """
        return self._answer(X, "probabilities", self._n_jobs, out)

    def predict(self, X: Any) -> NDArray:
        """Each row's label, or with several labels a 0/1 matrix.

        It is the one that a :class:`DecisionPolicy` chooses, or else the most probable. The first class wins
        a tie. A row that is deferred still gets its label.
        """
        return self._answer(X, "labels", self._n_jobs)

    def predict_one(self, profile: Any) -> Any:
        """What `predict` gives for one profile, which may have any form that `predict_proba_one` takes."""
        label = self._decide_one(profile)
        if label is None:
            (code,) = self._decide(self.predict_proba_one(profile)[None])
            label = code if self._record.reading.multilabel else self._record.classes.item(code)
        return label

    def defers(self, X: Any) -> NDArray[np.bool_]:
        """True for each row that a person should look at. It is all False unless a policy has `max_error`."""
        return self._answer(X, "defers", self._n_jobs)

    def drift(self, X: Any) -> DriftReport:
        """How far a batch of outputs has moved from those of the fit. It needs no labels.

        Parameters
        ----------
        X : profiles
            Any models may be absent. Past 4,096 rows, or fewer if they are very wide, an even sample is used.

        Returns
        -------
        :class:`~ccce.serving.DriftReport`
            It has an effect size and a p-value for each model and for the fused answer, and names the models
            that have `drifted`.
        """
        record = self._record
        if not record.summary:
            raise ValueError(
                "This model has no summary of its training outputs to measure drift against: ccce 0.1 saved "
                "it, or it was fitted with cv='skip'. You must refit it on held-out outputs."
            )
        profiles, usual, old = self._sample(X)[0], record.summary["usual"], record.summary["counts"]
        if not len(profiles):
            raise ValueError("X has no rows, so it cannot show drift.")
        by_model, scorable = _summary.count_models(record, usual, profiles), profiles
        if record.class_shares is None and (by_model[:, 0].any() or record.reading.multilabel):
            scorable = profiles[~np.isnan(profiles.sum(axis=(1, 2)))]
        answers = self._answer_profiles(scorable, False, "probabilities", self._n_jobs)
        new = np.concatenate([by_model, _summary.count_answers(self._engine.decider, usual, answers)])
        tests = _summary.compare_counts(old, new)
        return DriftReport((*record.described_models, FUSED), len(profiles), tests, (old[0], new))

    def supports(self, X: Any) -> NDArray:
        """The combiner's raw class supports μ, of shape (n_rows, n_classes)."""
        return self._answer(X, "supports", self._n_jobs)

    def explain(self, X: Any, *, n_templates: int = 3) -> Explanation:
        """Why each row got its answer: the nearest templates, and log-odds contributions where they exist."""
        values, raw = self._read(X)
        profiles = to_probabilities(self._record.reading, None, values) if raw else np.asarray(values)
        answer = self._answer_profiles(profiles, False, "probabilities", self._n_jobs)
        return explain(self._record, self._engine, profiles, answer, n_templates)

    def save(self, path: str | os.PathLike[str], metadata: dict[str, Any] | None = None) -> None:
        """Write the model file atomically, with `metadata` (JSON values) or else the scorer's own."""
        _file.write(path, self._record, self.metadata if metadata is None else metadata)

    @property
    def _multilabel(self) -> bool:
        return self._record.reading.multilabel

    def _decide(self, probabilities: NDArray) -> NDArray:
        return self._engine.decider.decide(for_kernels(probabilities, np.float64))[0]

    def _summarised(self, profiles: NDArray, weights: NDArray | None) -> Scorer:
        """A scorer like this one, with a summary of those training rows. It shares the kernels' layout."""
        answers = self._answer_profiles(profiles, False, "probabilities", 1)
        summary = _summary.summarise(self._record, self._engine.decider, profiles, answers, weights)
        twin, record = object.__new__(Scorer), self._record._replace(summary=summary)
        for name in self.__slots__:
            setattr(twin, name, record if name == "_record" else getattr(self, name))
        return twin

    def _sample(self, X: Any) -> tuple[NDArray, Rows, int]:
        """As many rows as a summary has, as unchecked probabilities; their places; and X's number of rows."""
        (values, raw), record = self._read(X), self._record
        values = with_known_rows(values)
        rows = spread_rows(len(values), _summary.summary_rows(record.n_models, len(record.classes)))
        sample = for_kernels(values[rows])
        return to_probabilities(record.reading, None, sample) if raw else sample, rows, len(values)

    def _read(self, X: Any) -> tuple[NDArray, bool]:
        """The profiles, and whether they are raw."""
        record = self._record
        if (
            type(X) is np.ndarray
            and X.shape[1:] == (record.n_models, len(record.classes))
            and X.dtype.kind == "f"
            and self._arrays != "nothing"
        ):
            return X, self._arrays == "raw"
        return read_for_scoring(X, record.model_names, record.classes, record.reading)

    def _answer(self, X: Any, output: str, n_jobs: int | None, out: NDArray | None = None) -> NDArray:
        profiles, raw = self._read(X)
        if is_dask(profiles):
            return self._answer_lazily(profiles, raw, output, out)
        return self._answer_profiles(profiles, raw, output, n_jobs, out)

    def _answer_profiles(
        self,
        profiles: NDArray,
        raw: bool,
        output: str,
        n_jobs: int | None,
        out: NDArray | None = None,
        first_row: int = 0,
    ) -> NDArray:
        classes = self._record.classes
        shape = (len(profiles), len(classes))
        if out is None:
            out = np.empty(shape[: self._answer_axes(output)], ANSWER_TYPES.get(output, np.float64))
        else:
            _check_out(out, shape, profiles)
        if shape[0] <= self._block_rows:
            self._score_block(profiles, raw, output, out, first_row)
        else:
            with Workers(n_jobs) as workers:
                workers.map(
                    lambda rows: self._score_block(
                        profiles[rows], raw, output, out[rows], first_row + rows.start
                    ),
                    row_blocks(shape[0], self._block_rows),
                )
        return classes.take(out) if output == "labels" and out.ndim == 1 else out

    def _answer_axes(self, output: str) -> int:
        return 1 if output == "defers" or (output == "labels" and not self._record.reading.multilabel) else 2

    def _score_block(self, profiles: NDArray, raw: bool, output: str, out: NDArray, first_row: int) -> None:
        profiles, record = for_kernels(profiles), self._record
        failed = self._engine.score(profiles, raw, output, out)
        if failed >= 0:
            profiles = to_probabilities(record.reading, None, profiles) if raw else profiles
            check_values(profiles[failed:], record.model_names, record.absent_allowed, first_row + failed)
            raise RuntimeError("X changed while it was being scored.")

    def _answer_lazily(self, profiles: Any, raw: bool, output: str, out: NDArray | None) -> Any:
        from dask import delayed

        if out is not None:
            raise ValueError("out cannot be used with a Dask array, whose answer is lazy.")
        meta = self._answer_profiles(np.empty((0, *profiles.shape[1:])), False, output, 1)
        return profiles.map_blocks(
            Scorer._answer_chunk,
            delayed(self, name=f"ccce-scorer-{os.urandom(16).hex()}"),  # one copy for each worker
            raw,
            output,
            drop_axis=(1, 2) if meta.ndim == 1 else 1,
            dtype=meta.dtype,
            meta=meta,
        )

    @staticmethod
    def _answer_chunk(
        profiles: NDArray, scorer: Scorer, raw: bool, output: str, block_info: Any = None
    ) -> NDArray:
        start = block_info[0]["array-location"][0][0]  # NaN after a chunk of unknown size
        return scorer._answer_profiles(
            profiles, raw, output, 1, first_row=0 if np.isnan(start) else int(start)
        )


def _rebuild(record: Record, metadata: dict[str, Any], n_jobs: int) -> Scorer:
    return Scorer(record, metadata=metadata, n_jobs=n_jobs)


def _check_out(out: NDArray, shape: tuple[int, int], profiles: NDArray) -> None:
    if not (isinstance(out, np.ndarray) and out.shape == shape and out.dtype in (np.float64, np.float32)):
        raise ValueError(f"out must be a float32 or float64 array of shape {shape}.")
    if not out.flags.carray:
        raise ValueError("out must be writable, aligned and C-contiguous.")
    if isinstance(profiles, np.ndarray) and np.may_share_memory(out, profiles):
        raise ValueError("out must not overlap X.")


def load(path: str | os.PathLike[str], *, n_jobs: int | None = None) -> Scorer:
    """Open a model file. It holds no code, and is checked in full before any kernel sees it.

    Parameters
    ----------
    path : path-like
    n_jobs : int, optional
        Threads for large batches, -1 for all cores. By default, only the calling thread.

    Returns
    -------
    :class:`Scorer`

    Raises
    ------
    ValueError
        If the file is damaged, inconsistent, past a limit, or from a newer version of the format.

    Examples
    --------
    >>> import ccce
    >>> outputs = {"net": [0.9, 0.8, 0.3, 0.1], "boost": [0.6, 0.4, 0.7, 0.2]}
    >>> y = ["spam", "spam", "ham", "ham"]
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     ccce.LogPool().fit(outputs, y).save(f"{folder}/fusion.ccce")
    ...     scorer = ccce.load(f"{folder}/fusion.ccce")
    >>> scorer.model_names_
    ('net', 'boost')
    """
    check_n_jobs(n_jobs)
    with open(os.fspath(path), "rb") as file:
        try:
            record, metadata = _file.read(file)
            return Scorer(record, metadata=metadata, n_jobs=n_jobs)
        except ValueError as error:
            raise ValueError(f"Cannot load {os.fspath(path)!r}. {error}") from None
