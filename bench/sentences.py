"""Embed real sentences for the benchmark of search, once, and keep them under build/.

The text is from Debian's package descriptions, by Debian's maintainers and the packages' authors.
The model is all-MiniLM-L6-v2 by Sentence Transformers (Apache 2.0), in Xenova's ONNX export.
Neither is distributed with shardrun.
"""

import argparse
import itertools
import re
import subprocess
import time
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from harness import Array, execute

CACHE = Path(__file__).resolve().parent.parent / "build" / "sentences"
EMBEDDINGS = CACHE / "embeddings.npy"
MODEL = "Xenova/all-MiniLM-L6-v2"
DIMS = 384
DEFAULT_COUNT = 61_000
BATCH_TOKENS = 1024


def descriptions() -> str:
    """APT's English descriptions, fetched apart from the system's own lists."""
    with TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        apt = ["apt-get", "-o", f"Dir::State::Lists={folder}", "-o", f"Dir::Cache={folder}"]
        apt += ["-o", "Acquire::Languages=en"]
        subprocess.run([*apt, "-qq", "update"], check=True)
        paths = execute([*apt, "indextargets", "--format=$(FILENAME)", "Identifier: Translations"])
        return execute(["/usr/lib/apt/apt-helper", "cat-file", *paths.decode().split()]).decode()


def choose(text: str, count: int) -> list[str]:
    """Distinct texts in a random order: the summaries, and sentences to make up `count`."""
    entries = re.findall(r"^Description-en: (.+)\n((?: .*\n)*)", text, re.MULTILINE)
    summaries = {summary for summary, _ in entries}
    sentences = {
        sentence
        for _, body in entries
        for paragraph in body.split("\n .\n")
        for sentence in re.split(r"(?<=[.!?]) ", " ".join(paragraph.split()))
        if 20 <= len(sentence) <= 300
    }
    random = np.random.default_rng(0)
    texts: list[str] = []
    for pool in (sorted(summaries), sorted(sentences - summaries)):
        texts += [pool[i] for i in random.permutation(len(pool))[: count - len(texts)]]
    if len(texts) < count:
        raise SystemExit(f"the descriptions hold only {len(texts):,} sentences, not {count:,}")
    return [texts[i] for i in random.permutation(count)]


def embed(texts: list[str]) -> Array:
    """The mean of each text's token vectors, at unit length."""
    onnxruntime = import_module("onnxruntime")
    download = import_module("huggingface_hub").hf_hub_download
    tokenizer = import_module("tokenizers").Tokenizer.from_file(download(MODEL, "tokenizer.json"))
    tokenizer.padding = None
    compiled = tokenizer.compile()
    tokens = [np.array(compiled.encode(text).ids, np.int64) for text in texts]
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    model = onnxruntime.InferenceSession(download(MODEL, "onnx/model.onnx"), options)

    def length(row: int) -> int:
        return len(tokens[row])

    vectors = np.empty((len(texts), DIMS), np.float32)
    # A batch holds texts of one length, so nothing is padded.
    for size, group in itertools.groupby(sorted(range(len(texts)), key=length), length):
        rows = list(group)
        for batch in np.array_split(rows, -(-len(rows) * size // BATCH_TOKENS)):
            ids = np.stack([tokens[row] for row in batch])
            inputs = {"attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
            vectors[batch] = model.run(None, {"input_ids": ids, **inputs})[0].mean(1)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors


def kept() -> int:
    return len(np.load(EMBEDDINGS, mmap_mode="r")) if EMBEDDINGS.exists() else 0


def load(count: int = DEFAULT_COUNT) -> Array:
    """At least `count` embeddings: all that are kept, or new ones if those are too few."""
    if kept() < count:
        print(f"Embedding {count:,} sentences, once. This takes minutes.", flush=True)
        CACHE.mkdir(parents=True, exist_ok=True)
        np.save(CACHE / "partial.npy", embed(choose(descriptions(), count)))
        (CACHE / "partial.npy").replace(EMBEDDINGS)
    return np.asarray(np.load(EMBEDDINGS))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "count", type=int, nargs="?", default=DEFAULT_COUNT, help="how many (default: %(default)s)"
    )
    count = parser.parse_args().count
    if count < 1:
        parser.error("the count must be at least 1")
    start = time.perf_counter()
    print(f"{len(load(count)):,} embeddings in {CACHE}, after {time.perf_counter() - start:.0f} s")


if __name__ == "__main__":
    main()
