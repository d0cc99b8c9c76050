"""PostgreSQL at scale, on a server that this starts. Run it on an otherwise idle machine.

python -m benchmarks.postgres large path/to/locomo10.json
python -m benchmarks.postgres many path/to/locomo10.json --cheap
python -m benchmarks.postgres many path/to/locomo10.json --size 100000
python -m benchmarks.postgres import path/to/locomo10.json
"""

import argparse
import json
import os
import random
import signal
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cached_property
from itertools import islice, product
from pathlib import Path
from statistics import mean, median
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.speed import Other, compare_in_steps, milliseconds, report
from corpus.data import read_locomo
from langmem_tools import MemoryEngine, MemoryRecord, Weights, import_memories
from langmem_tools.domain.entry import Embedding, Entry, Owner, Turn
from langmem_tools.domain.filters import Filter
from langmem_tools.embedding import resolve_embedder, unit
from langmem_tools.engine import caller_of, search
from langmem_tools.progress import progress
from langmem_tools.ranking.query import parse_query
from langmem_tools.ranking.search import rank
from langmem_tools.ranking.table import Candidates
from langmem_tools.storage import Changes, Expected
from langmem_tools.storage.postgres.rows import PostgresCodec, hashed
from langmem_tools.storage.postgres.shortlist import PostgresShortlist
from langmem_tools.storage.postgres.store import PostgresStore
from tests.servers import Postgres
from tests.support import cheap_embedder

NOW = datetime(2025, 1, 1, tzinfo=UTC)
SPAN = timedelta(days=730)
TURNS_IN_A_CONVERSATION = 40

SEARCH_STEPS = {
    "reading and embedding the query": (search, "parse_query"),
    "checking revisions": (PostgresStore, "_states"),
    "counting the query's words": (PostgresShortlist, "_count_exactly"),
    "scoring and fetching rows": (PostgresShortlist, "_best"),
    "decoding them": (PostgresShortlist, "read"),
    "ranking": (search.Search, "rank"),
    "fetching links": (PostgresStore, "lookup"),
}

NEW_PROCESS = """
import json, re, sys, time
start = time.perf_counter()
from langmem_tools import MemoryEngine
memory = MemoryEngine(sys.argv[1], user_id="u0")
opened = time.perf_counter()
memory.search(sys.argv[2])
done = time.perf_counter()
for number, question in enumerate(sys.argv[3:]):
    memory.context(question)
    memory.delete(memory.save(f"Note {number}: {question}").memory.id)
peak = re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
print(json.dumps([(done - start) * 1000, (done - opened) * 1000, int(peak) / 1024]))
"""


class Corpus:
    """Distinct memories without end: each is two of LoCoMo's sentences, with their mean vector."""

    def __init__(self, path: Path, embedder: object, keep: Path | None = None) -> None:
        """`keep` is a folder in which the built-in model's vectors are kept for the next run."""
        conversations = read_locomo(path)
        self.embedder, self._keep = embedder, None if embedder else keep
        self.texts = [item.text[:120] for one in conversations for item in one.turns + one.facts]
        self.questions = [question.text for one in conversations for question in one.questions]
        random.Random(0).shuffle(self.questions)

    def entries(self, size: int) -> Iterator[Entry]:
        """The first user's. Facts and conversations alternate, over two years."""
        dice = random.Random(0)
        for number in range(size):
            one, other = dice.sample(range(len(self.texts)), 2)
            stretch, position = divmod(number, TURNS_IN_A_CONVERSATION)
            turn = Turn(str(stretch), position) if stretch % 2 else None
            time = NOW - SPAN * (1 - number / size)
            record = MemoryRecord(
                id=f"{dice.getrandbits(64):016x}",
                content=f"{self.texts[one]} {self.texts[other]}",
                type="message" if turn else "fact",
                created_by="u0",
                created_at=time,
                updated_at=time,
            )
            vector = unit(self._vectors[one] + self._vectors[other]).astype(np.float16)
            yield Entry(owner_of("u0"), record, Embedding(vector[None]), turn)

    @cached_property
    def _vectors(self) -> np.ndarray:
        file = self._keep and self._keep / "vectors.npy"
        if file and file.exists():
            return np.load(file)
        embeddings = resolve_embedder(self.embedder).embed_memories(self.texts)
        vectors = np.array([embedding.vectors[0] for embedding in embeddings], np.float32)
        if file:
            file.parent.mkdir(parents=True, exist_ok=True)
            np.save(file, vectors)
        return vectors

    def fill(self, engine: MemoryEngine, size: int) -> None:
        """Write the first user's memories straight to the store."""
        entries, store = self.entries(size), caller_of(engine).store
        with progress("Loading", size, "memories") as advance:
            while puts := {entry.address: entry for entry in islice(entries, 2_000)}:
                store.apply(Changes(puts=puts), Expected())
                advance(len(puts))


def copy_first_user(server: Postgres, schema: str, codec: PostgresCodec, users: int) -> None:
    """Give the others the same memories, interleaved in tens as if all had written at once."""
    names = [f"u{number}" for number in range(users)]
    keys = [codec.owner_key(owner_of(name)) for name in names]
    masks = [hashed(key, "", [""])[0] ^ hashed(keys[0], "", [""])[0] for key in keys]
    authors = [codec.author_key("default", name) for name in names]
    own = {
        "owner": "u.owner",
        "author": "u.author",
        "created_by": "u.name",
        "owner_ids": "ARRAY[u.name]",
        "payload": """replace(payload, '"u0"', '"' || u.name || '"')""",
        "keys": "ARRAY(SELECT key # u.mask FROM unnest(keys) key)",
    }
    others = (
        "unnest(%s::text[], %s::text[], %s::bigint[], %s::text[]) u (name, owner, mask, author)"
    )
    columns = [column[1:] for column in (names, keys, masks, authors)]
    ((size,),) = server.sql(f"SELECT size FROM {schema}.owners")
    with progress("Copying", size, "memories") as advance:
        for start in range(0, size, 10):
            server.sql(
                f"INSERT INTO {schema}.memories ({', '.join(codec.columns)}) "
                f"SELECT {', '.join(own.get(name, name) for name in codec.columns)} "
                f"FROM (SELECT * FROM {schema}.memories WHERE owner = '{keys[0]}' "
                f"ORDER BY sequence OFFSET {start} LIMIT 10) m, {others} ORDER BY u.name, sequence",
                columns,
            )
            advance(10)
    server.sql(
        f"""INSERT INTO {schema}.owners SELECT u.owner, replace(o.name, 'u0', u.name), size
        FROM {schema}.owners o, {others}""",
        columns,
    )


def owner_of(user: str) -> Owner:
    return Owner("default", "user", (user,))


def filled(server: Postgres, corpus: Corpus, name: str, users: int, each: int) -> str:
    """The location of a store with that many memories. Its slow indexes are built last."""
    schema = f"{name}_{users}_{each}"
    url = f"{server.url}?schema={schema}"
    if server.sql("SELECT 1 FROM pg_tables WHERE schemaname = %s AND tablename = 'done'", [schema]):
        return url
    server.sql(f"DROP SCHEMA IF EXISTS {schema} CASCADE")
    with MemoryEngine(url, embedder=corpus.embedder) as engine:
        slow = server.sql(
            "SELECT indexname, indexdef FROM pg_indexes "
            "WHERE schemaname = %s AND indexdef ~ 'USING (gin|hnsw)'",
            [schema],
        )
        for index, _ in slow:
            server.sql(f"DROP INDEX {schema}.{index}")
        corpus.fill(engine, each)
        store = caller_of(engine).store
    if users > 1:
        copy_first_user(server, schema, PostgresCodec(store.manifest, store.cipher), users)
    for _, definition in slow:
        server.sql(f"SET maintenance_work_mem = '1GB'; {definition}")
    server.sql(f"VACUUM ANALYZE {schema}.memories, {schema}.windows, {schema}.owners")
    server.sql(f"CREATE TABLE {schema}.done ()")
    return url


def agreement(url: str, questions: list[str]) -> float:
    """The share of the exact top 10, from ranking every memory, that the database's top 10 has."""
    owner, embedder, shares = owner_of("u0"), resolve_embedder(None), []
    options = {"weights": Weights(), "now": NOW, "min_similarity": 0, "min_confidence": 0}
    with MemoryEngine(url) as engine:
        store = caller_of(engine).store
        everything = [Candidates.of(store.select([owner], Filter())[::-1])]
        for question in questions:
            query = parse_query(question, embedder, NOW)
            exact, found = (
                {one.entry.record.id for one in rank(query, candidates, limit=10, **options)}
                for candidates in (everything, store.candidates([owner], query, Filter(), 10))
            )
            shares.append(len(exact & found) / len(exact) if exact else not found)
    return mean(shares)


def new_process(url: str, questions: Iterable[str]) -> list[float]:
    command = [sys.executable, "-c", NEW_PROCESS, url, *questions]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def one_large_owner(server: Postgres, arguments: argparse.Namespace) -> None:
    corpus, size = Corpus(arguments.locomo, None, arguments.keep), arguments.size or 100_000
    small, large = (filled(server, corpus, "large", 1, each) for each in (1_000, size))
    questions = corpus.questions[: arguments.samples]
    runs = [[new_process(url, [text]) for url in (large, small)] for text in questions[:7]]
    for at, measure in enumerate(["Start to first answer", "First search of an open engine"]):
        ours, base = (median(run[side][at] for run in runs) for side in (0, 1))
        report(f"{measure}, at {size:,}", ours, "at 1,000", base)
    peak, base = (new_process(url, questions[:30])[2] for url in (large, small))
    report("Peak memory, with 30 recalls, saves and erases", peak, "at 1,000", base, "MB")
    with MemoryEngine(large, user_id="u0") as memory:
        time_taken = median(milliseconds(memory.search, text) for text in questions[:100])
    print(f"| Median search | {time_taken:.1f} ms | | |")
    print(f"| Top 10 shared with the exact ranking | {agreement(large, questions):.1%} | | |")


def langchain_search(server: Postgres, url: str, embedder: object) -> Callable[[str, str], object]:
    """langchain-postgres on the same rows and at its best: with the user in an indexed column."""
    from langchain_core.embeddings import Embeddings
    from langchain_postgres import PGEngine, PGVectorStore

    model = resolve_embedder(embedder)

    class SameModel(Embeddings):
        def embed_documents(self, texts: list[str]) -> list[list[float]]:
            return [encoded.vector.tolist() for encoded in model.encode(texts)]

        def embed_query(self, text: str) -> list[float]:
            return self.embed_documents([text])[0]

    schema = url.rpartition("=")[2]
    if not server.sql(f"SELECT to_regclass('{schema}.peer')")[0][0]:
        server.sql(
            f"SET ROLE app; CREATE TABLE {schema}.peer AS SELECT gen_random_uuid() langchain_id, "
            f"content, embedding::vector({len(model.signature().probe)}), created_by, "
            f"'{{}}'::json langchain_metadata FROM {schema}.memories;"
            f"CREATE INDEX ON {schema}.peer (created_by)"
        )
    server.sql(f"VACUUM ANALYZE {schema}.peer")
    engine = PGEngine.from_connection_string(server.url.replace("://", "+asyncpg://"))
    peer = PGVectorStore.create_sync(
        engine, SameModel(), "peer", schema_name=schema, metadata_columns=["created_by"]
    )
    return lambda user, text: peer.similarity_search(text, k=5, filter={"created_by": user})


def many_users(server: Postgres, arguments: argparse.Namespace) -> None:
    corpus = Corpus(arguments.locomo, arguments.embedder, arguments.keep)
    users, dice = (arguments.size or 10**6) // 1_000, random.Random(0)
    url = filled(server, corpus, "many" if corpus.embedder else "model", users, 1_000)
    peer = langchain_search(server, url, corpus.embedder)
    questions = corpus.questions[: arguments.samples]

    def searches(engine: MemoryEngine, active: int, label: str) -> None:
        def anyone() -> str:
            return f"u{dice.randrange(active)}"

        compare_in_steps(
            f"Search at {users * 1_000:,}, by any of {active:,} users{label}",
            lambda text: engine.bind(user_id=anyone()).search(text),
            Other("langchain-postgres", lambda text: peer(anyone(), text)),
            questions,
            SEARCH_STEPS,
        )

    def writes(engine: MemoryEngine) -> None:
        saves, erasures = [], []
        for text in questions[:50]:
            memory, saved = engine.bind(user_id=f"u{dice.randrange(users)}"), []
            saves.append(milliseconds(lambda m=memory, t=text, to=saved: to.append(m.save(t))))
            erasures.append(milliseconds(memory.delete, saved[0].memory.id))
        print(f"| Save, by any user | {median(saves):.1f} ms | | |")
        print(f"| Erase, by any user | {median(erasures):.1f} ms | | |")

    with MemoryEngine(url, embedder=corpus.embedder) as engine:
        searches(engine, users, ", in a new process")
        writes(engine)
        # As many as a process can hold, each after enough searches to be loaded.
        held = min(users, 100)
        for user, text in product(range(held), corpus.questions[-5:]):
            engine.bind(user_id=f"u{user}").search(text)
        searches(engine, held, " who have searched before")


def cpu_seconds(server: Postgres) -> float:
    """The processor time of the server with all its processes, living or ended."""
    pid = server.process.pid
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    ticks = 0
    for one in (pid, *children):
        with suppress(FileNotFoundError):
            fields = Path(f"/proc/{one}/stat").read_text().rpartition(")")[2].split()
            ticks += sum(map(int, fields[11:15]))
    return ticks / os.sysconf("SC_CLK_TCK")


def import_cpu(server: Postgres, corpus: Corpus, size: int) -> float:
    """The server's milliseconds for importing a file into a new store."""
    url, records = server.new_store(), (entry.record for entry in corpus.entries(size))
    with (
        TemporaryDirectory() as folder,
        MemoryEngine(url, user_id="u0", embedder=corpus.embedder) as memory,
    ):
        file = Path(folder, "notes.jsonl")
        file.write_text("".join(json.dumps({"content": one.content}) + "\n" for one in records))
        before = cpu_seconds(server)
        import_memories(memory, file)
        spent = cpu_seconds(server) - before
    server.sql(f"DROP SCHEMA {url.rpartition('=')[2]} CASCADE")
    return spent * 1000


def importing(server: Postgres, arguments: argparse.Namespace) -> None:
    corpus, size = (
        Corpus(arguments.locomo, arguments.embedder, arguments.keep),
        arguments.size or 10_000,
    )
    small = mean(import_cpu(server, corpus, 1_000) for _ in range(3))
    large = import_cpu(server, corpus, size)
    report(f"The server's CPU for an import of {size:,}", large, "of 1,000", small)


SHAPES = {"large": one_large_owner, "many": many_users, "import": importing}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("locomo", type=Path)
    parser.add_argument("--size", type=int, help="by default 100,000, a million and 10,000")
    parser.add_argument(
        "--cheap",
        dest="embedder",
        action="store_const",
        const=cheap_embedder,
        help="hashed words of 32 dimensions in place of the built-in model; not for `large`",
    )
    parser.add_argument("--samples", type=int, default=300)
    parser.add_argument("--keep", type=Path, help="a folder, to load the data only once")
    arguments = parser.parse_args()
    with Postgres(arguments.keep, shared_buffers="1GB", max_wal_size="4GB", jit="off") as server:
        server.stop_signal = signal.SIGINT
        print("| Measure | Ours | Beside | Ratio |\n|---|---|---|---|")
        SHAPES[arguments.shape](server, arguments)


if __name__ == "__main__":
    main()
