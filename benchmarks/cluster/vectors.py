"""Real vectors from what any machine has: Python's own prose, and scikit-learn's two sample pictures.

The embeddings take about ten minutes on two cores and download a model, so they are kept under build/vectors.
"""

import re
import sysconfig
from functools import cache
from pathlib import Path

import numpy as np
import scipy
import sklearn
from benchmarks.harness import Table
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.datasets import load_sample_images
from sklearn.feature_extraction.text import TfidfVectorizer

MODEL = "Xenova/all-MiniLM-L6-v2"  # the ONNX export of sentence-transformers/all-MiniLM-L6-v2
FOLDER = Path(__file__).parents[2] / "build" / "vectors"
N_EMBEDDINGS, MOST_TOKENS, BATCH = 100_000, 32, 128
PROSE = re.compile(r"[A-Za-z][A-Za-z,'()-]*(?: [A-Za-z,'()-]+){4,}")


@cache
def lines():
    """Distinct runs of five or more words in the sources of Python, NumPy, SciPy and scikit-learn."""
    folders = [
        Path(sysconfig.get_path("stdlib")),
        *(Path(each.__file__).parent for each in (np, scipy, sklearn)),
    ]
    files = [
        path
        for folder in folders
        for path in sorted(folder.rglob("*.py"))
        if "site-packages" not in path.relative_to(folder).parts
    ]
    return list(
        dict.fromkeys(line for path in files for line in PROSE.findall(path.read_text("utf-8", "ignore")))
    )


def embed(texts):
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.enable_truncation(MOST_TOKENS)
    tokenizer.enable_padding()
    session = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"))
    order, vectors = np.argsort([len(text) for text in texts]), np.empty((len(texts), 384), np.float32)
    for rows in np.array_split(order, len(texts) // BATCH):
        encoded = tokenizer.encode_batch([texts[row] for row in rows])
        ids, mask = (
            np.array([getattr(each, name) for each in encoded]) for name in ("ids", "attention_mask")
        )
        tokens = session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})[0]
        vectors[rows] = np.einsum("ntf,nt->nf", tokens, mask.astype(np.float32))
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def embeddings(n_rows):
    if not (path := FOLDER / "embeddings.npy").exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        np.save(path, embed(np.random.default_rng(0).permutation(np.array(lines(), object))[:N_EMBEDDINGS]))
    return np.load(path)[:n_rows].copy()


def patches(n_rows, height, width):
    """Patches of three colours from 0 to 1. Past the half million that there are, flipped ones follow."""
    pictures = np.stack(load_sample_images().images)
    if n_rows > 500_000:
        pictures = np.concatenate([pictures, pictures[:, ::-1], pictures[:, :, ::-1]])
    windows = sliding_window_view(pictures, (height, width), axis=(1, 2))
    places = np.random.default_rng(0).choice(np.prod(windows.shape[:3]), n_rows, replace=False)
    return windows[np.unravel_index(places, windows.shape[:3])].reshape(n_rows, -1) / np.float32(255)


def tf_idf(lines_each, dtype=np.float64):
    """Documents of so many neighbouring lines, over their words and pairs of words."""
    texts = lines()
    documents = [". ".join(texts[start : start + lines_each]) for start in range(0, len(texts), lines_each)]
    return TfidfVectorizer(min_df=3, ngram_range=(1, 2), dtype=dtype).fit_transform(documents)


def main():
    table = Table("Vectors", "Shape")
    for name, X in ("embeddings", embeddings(N_EMBEDDINGS)), ("TF-IDF", tf_idf(5)):
        table.row(name, X.shape)


if __name__ == "__main__":
    main()
