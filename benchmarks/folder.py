"""What a folder store adds to a start, a save and a search. Run it on an otherwise idle machine.

python -m benchmarks.folder path/to/locomo10.json
"""

import argparse
from datetime import timedelta
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.peers import LangChainChroma
from benchmarks.postgres import NOW, Corpus
from benchmarks.speed import EMBEDDING, Other, compare_in_steps, first_result, milliseconds, report
from langmem_tools import MemoryEngine
from langmem_tools.embedding.onnx import BUILT_IN, ENGLISH, from_hub
from langmem_tools.engine import endings
from langmem_tools.storage.chroma.client import ChromaClient
from langmem_tools.storage.chroma.store import ChromaStore

USER = "u0"
QUESTION = "What does Caroline paint?"

FIRST_CONTEXT = f"""
import sys
from langmem_tools import MemoryEngine
assert MemoryEngine(sys.argv[1], user_id={USER!r}).context({QUESTION!r}).memories
"""
OUR_EMBEDDER = f"""
from langmem_tools.embedding import resolve_embedder
resolve_embedder(None).encode([{QUESTION!r}])
"""
BARE_MODEL = """
import numpy as np, onnxruntime, tokenizers
ids = np.array([tokenizers.Tokenizer.from_file({tokenizer!r}).encode({question!r}).ids])
feed = dict(input_ids=ids, attention_mask=np.ones_like(ids), token_type_ids=np.zeros_like(ids))
onnxruntime.InferenceSession({weights!r}).run(None, feed)
"""


def new_process(corpus: Corpus, work: Path) -> None:
    with MemoryEngine(work / "small") as memory:
        corpus.fill(memory, 1_000)
    weights, tokenizer = map(str, from_hub(BUILT_IN, [ENGLISH.weights]))
    bare_model = BARE_MODEL.format(weights=weights, tokenizer=tokenizer, question=QUESTION)
    programs = (FIRST_CONTEXT, OUR_EMBEDDER, bare_model)
    runs = [[first_result(program, work / "small") for program in programs] for _ in range(15)]
    ours, embedder, bare = map(median, zip(*runs, strict=True))
    measure = "A new process to its first `context`, 1,000"
    report(measure, ours, "our embedder alone", embedder)
    report(measure, ours, "onnxruntime alone", bare)


def one_save(corpus: Corpus, work: Path) -> None:
    """Both stores start with the same texts and vectors."""
    peer, entries = LangChainChroma(work / "peer"), list(corpus.entries(10_400))
    stored, new = entries[:10_000], [entry.record.content for entry in entries[10_000:]]
    for batch in (stored[:5_000], stored[5_000:]):
        peer._store._collection.add(
            ids=[entry.record.id for entry in batch],
            embeddings=[entry.embedding.vectors[0].astype("float32") for entry in batch],
            documents=[entry.record.content for entry in batch],
            metadatas=[{"user": USER}] * len(batch),
        )
    with MemoryEngine(work / "medium", user_id=USER) as memory:
        corpus.fill(memory, 10_000)
        steps = {
            "embedding": EMBEDDING,
            "judging what it changes": (endings, "relate"),
            "Chroma's write": (ChromaClient, "on_rows"),
            "the rest of the store": (ChromaStore, "apply"),
        }
        other = Other("langchain-chroma", lambda text: peer.save(USER, text))
        # Our save is called twice for each input, and a second telling would be a duplicate.
        unsaved = iter(new)
        compare_in_steps(
            "One save into 10,000", lambda _: memory.save(next(unsaved)), other, new[:200], steps
        )


def search_that_finds_something_expired(corpus: Corpus, work: Path) -> None:
    now, starting, plain = [NOW], [], []
    with MemoryEngine(work / "medium", user_id=USER, clock=lambda: now[0]) as memory:
        for question in corpus.questions[:5]:
            memory.bind(user_id="other").save(question, ttl=1)
            memory.search(question)
            plain.append(milliseconds(memory.search, question))
            now[0] += timedelta(minutes=2)
            starting.append(milliseconds(memory.search, question))
            memory.scrub()
    measure = "A search that finds another user's memory expired, 10,000"
    report(measure, median(starting), "any other search", median(plain))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("locomo", type=Path)
    parser.add_argument("--keep", type=Path, help="a folder, to embed the texts only once")
    arguments = parser.parse_args()
    corpus = Corpus(arguments.locomo, None, arguments.keep)
    print("| Measure | Ours | Beside | Ratio |\n|---|---|---|---|")
    with TemporaryDirectory() as work:
        for measure in (new_process, one_save, search_that_finds_something_expired):
            measure(corpus, Path(work))


if __name__ == "__main__":
    main()
