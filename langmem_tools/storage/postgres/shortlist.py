"""The database's choice of an owner's memories for ranking to order.

It scores rows as ranking's own match does, by meaning and shared words. Of a large owner it
scores only those that the vector index and the index of terms put forward.
"""

from itertools import combinations

from langmem_tools.domain.filters import Filter
from langmem_tools.ranking.query import Passage, Query
from langmem_tools.ranking.search import LONG_TEXT_TERMS, period_told, rarity, share_of_words
from langmem_tools.ranking.table import NEIGHBOURS, Candidates, Floats, WordCounts
from langmem_tools.storage.postgres.connection import PostgresConnection
from langmem_tools.storage.postgres.rows import (
    ENTRIES,
    ENTRY,
    PostgresCodec,
    SqlParameters,
    hashed,
    where,
)
from langmem_tools.storage.postgres.schema import MAX_DIMENSIONS

# The fewest rows that a search hands to ranking. Context can lift one from far down.
_MIN_ROWS = 100
_SAMPLE = 4_000
# A term with fewer holders in the sample is counted in the index, up to `_MAX_HOLDERS`.
_RARE = 60
_MAX_HOLDERS = 2_000
_MAX_TERMS = 24
_MAX_PAIRED_TERMS = 6
_MAX_TIMELY = 5_000
_LATEST = 200
_OWN = "FROM {schema}.memories WHERE owner = %(owner)s"
_PRODUCT = "OPERATOR({vector}.<#>)"
# The planner cannot see that a key belongs to one owner, and would rather read the whole table.
_SNAPSHOT = (
    "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;"
    "SET LOCAL enable_seqscan = off; SET LOCAL jit = off"
)


def read_shortlist(
    connection: PostgresConnection,
    codec: PostgresCodec,
    owner: str,
    size: int,
    query: Query,
    filter: Filter,
    limit: int,
    large: int,
) -> Candidates:
    connection.rows(_SNAPSHOT)
    candidates = _Shortlist(connection, owner, size, query, filter, large).candidates(codec, limit)
    connection.rollback()
    return candidates


class _Shortlist:
    """One owner's, within one snapshot of the database."""

    def __init__(
        self,
        connection: PostgresConnection,
        owner: str,
        size: int,
        query: Query,
        filter: Filter,
        large: int,
    ) -> None:
        self._large = large
        self._connection, self._owner, self._query = connection, owner, query
        self._parameters = SqlParameters(owner=owner)
        self._passes = where([owner], filter, self._parameters)
        self._keys = dict(zip(query.terms, hashed(owner, "term", query.terms), strict=True))
        self._counts = self._count(size)
        self._rarity = rarity(self._counts)

    def candidates(self, codec: PostgresCodec, limit: int) -> Candidates:
        query, ids = self._query, set()
        for passage, direction in zip(query.passages, query.directions(self._rarity), strict=True):
            wanted = max(3 * limit, _MIN_ROWS * passage.weight) if passage.words else limit
            ids.update(self._best(passage, direction, int(min(wanted, 2**31))))
        rows = self._connection.rows(
            f"SELECT {ENTRY} FROM {ENTRIES} WHERE owner = %s AND id = ANY(%s) ORDER BY m.sequence",
            [self._owner, list(ids)],
        )
        return Candidates.of(map(codec.entry, rows), self._counts)

    def _count(self, size: int) -> WordCounts:
        """Exact, but for the common terms of a large owner, which are counted in a sample."""
        if size > self._large:
            # Ids are random, so the first are a fair sample.
            sample = f"(SELECT * {_OWN} ORDER BY id LIMIT {_SAMPLE})"
            found, scale = self._count_in(sample), max(size / _SAMPLE, 1)
            if found.size >= _RARE and found.size * scale > self._large:
                holders = {term: round(count * scale) for term, count in found.holders.items()}
                rare = [term for term, count in found.holders.items() if count < _RARE]
                return WordCounts(round(found.size * scale), holders | self._count_indexed(rare))
        return self._count_in("{schema}.memories")

    def _count_in(self, rows: str) -> WordCounts:
        keys = self._parameters.add(list(self._keys.values()), "bigint[]")
        groups = self._connection.rows(
            f"SELECT CASE WHEN keys && {keys} THEN ARRAY(SELECT key FROM unnest(keys) key "
            f"WHERE key = ANY({keys})) END, count(*) FROM {rows} m WHERE {self._passes} GROUP BY 1",
            self._parameters,
        )
        counts = dict.fromkeys(self._keys.values(), 0)
        for held, count in groups:
            for key in held or ():
                counts[key] += count
        holders = {term: counts[key] for term, key in self._keys.items()}
        return WordCounts(sum(count for _, count in groups), holders)

    def _count_indexed(self, terms: list[str]) -> dict[str, int]:
        keys = self._parameters.add([self._keys[term] for term in terms], "bigint[]")
        counts = self._connection.rows(
            f"SELECT (SELECT count(*) FROM ({self._holding('keys @> ARRAY[key]')}) m "
            f"WHERE {self._passes}) FROM unnest({keys}) key",
            self._parameters,
        )
        return {term: count for term, (count,) in zip(terms, counts, strict=True)}

    def _best(self, passage: Passage, direction: Floats, count: int) -> list[str]:
        """The ids of the best rows, those of the query's period, and the turns around them."""
        parameters, period = SqlParameters(self._parameters), period_told(self._query)
        vector = parameters.add(_literal(direction), "{vector}.halfvec")
        held = [term for term in passage.terms if self._counts.holders[term]]
        terms = sorted(held, key=self._counts.holders.__getitem__)[:_MAX_TERMS]
        within = "false"
        if period:
            start, end = parameters.add(period.start), parameters.add(period.end)
            within = f"created_at >= {start} AND created_at < {end}"
        source = "{schema}.memories"
        if self._counts.size > self._large:
            size = min(len(direction), MAX_DIMENSIONS)
            if nearest := self._nearest(vector, size, 2 * count, parameters):
                source = self._put_forward(nearest, terms, within, parameters)
        context = count if passage.words else 0
        rows = self._connection.rows(
            f"""
            WITH scored AS MATERIALIZED (
                SELECT id, sequence, conversation, position, {within} AS within,
                    {self._score(passage, vector, terms)} AS score
                FROM {source} m WHERE {self._passes}
            ), best AS (
                SELECT *, row_number() OVER (PARTITION BY list ORDER BY score DESC) AS place FROM (
                    (SELECT *, 1 list FROM scored ORDER BY score DESC, sequence DESC LIMIT {count})
                    UNION ALL
                    (SELECT *, 2 FROM scored WHERE within ORDER BY score DESC LIMIT {count})
                ) lists
            )
            SELECT id FROM best
            UNION (
                SELECT id FROM (SELECT * FROM scored ORDER BY sequence DESC LIMIT {_LATEST}) latest
                ORDER BY score DESC LIMIT {context // 8}
            )
            -- The very best can lift the turns around them. The turn before can lift any.
            UNION SELECT around.id FROM best turn, LATERAL (
                SELECT id FROM {{schema}}.memories m
                WHERE {self._passes} AND m.conversation = turn.conversation
                    AND hashtext(m.conversation) = hashtext(turn.conversation)
                    AND m.position - turn.position = ANY(
                        CASE WHEN place <= {context // 3} THEN ARRAY{list(NEIGHBOURS)}
                        ELSE ARRAY[-1] END
                    )
                    AND m.position BETWEEN turn.position + {min(NEIGHBOURS)}
                        AND turn.position + {max(NEIGHBOURS)}
                OFFSET 0
            ) around WHERE turn.conversation IS NOT NULL AND place <= {context}
            """,
            parameters,
        )
        return [id for (id,) in rows]

    def _score(self, passage: Passage, vector: str, terms: list[str]) -> str:
        meaning = f"""-least(embedding {_PRODUCT} {vector}, CASE WHEN packed_embedding IS NOT NULL
            THEN (SELECT min(w.embedding {_PRODUCT} {vector}) FROM {{schema}}.windows w
                WHERE w.owner = m.owner AND w.id = m.id) END)"""
        if not terms:
            return meaning
        share = share_of_words(passage, self._query)
        scale = share / (1 - share) / sum(self._rarity[term] for term in passage.terms)
        words = " + ".join(
            f"({self._keys[term]} = ANY(keys))::int * {self._rarity[term] * scale}::float8"
            for term in terms
        )
        return f"{meaning} + ({words}) / (1 + term_count / {LONG_TEXT_TERMS}::float8)"

    def _nearest(self, vector: str, size: int, count: int, parameters: SqlParameters) -> list[str]:
        """The closest ids in the graph, or none if it cannot find enough that pass the filter."""
        self._connection.rows(
            "SET LOCAL hnsw.iterative_scan = relaxed_order;"
            f"SET LOCAL hnsw.ef_search = {min(max(count, 100), 1000)}"
        )
        rows = self._connection.rows(
            f"""
            SELECT m.id FROM (
                SELECT id FROM {{schema}}.windows
                WHERE owner || '' = %(owner)s AND in_graph
                    AND {{vector}}.vector_dims(embedding) = {size}
                ORDER BY embedding::{{vector}}.halfvec({size}) {_PRODUCT} {vector}
                LIMIT {20 * count}
            ) w, LATERAL (
                SELECT id FROM {{schema}}.memories m WHERE m.id = w.id AND {self._passes} OFFSET 0
            ) m LIMIT {count}
            """,
            parameters,
        )
        return [id for (id,) in rows] if len(rows) == count else []

    def _put_forward(
        self, nearest: list[str], terms: list[str], within: str, parameters: SqlParameters
    ) -> str:
        """The rows that are near, outside the graph, recent, timely, or hold telling terms."""
        own = f"SELECT ctid {_OWN}"
        sources = [
            f"{own} AND id = ANY({parameters.add(nearest)})",
            f"{own} AND NOT in_graph",
            f"{own} ORDER BY sequence DESC LIMIT {_LATEST}",
            f"{own} AND {within} ORDER BY created_at DESC LIMIT {_MAX_TIMELY}",
        ]
        room, common = _MAX_HOLDERS, []
        for term in terms:
            if (room := room - self._counts.holders[term]) < 0:
                common.append(self._keys[term])
        rare = [self._keys[term] for term in terms[: len(terms) - len(common)]]
        pairs = [
            f"keys @> ARRAY{list(p)}::bigint[]" for p in combinations(common[:_MAX_PAIRED_TERMS], 2)
        ]
        tests = [f"keys && ARRAY{rare}::bigint[]", " OR ".join(pairs)]
        sources += [f"SELECT ctid FROM ({self._holding(test)}) held" for test in tests if test]
        union = " UNION ALL ".join(f"({source})" for source in sources)
        return f"(SELECT * FROM {{schema}}.memories WHERE ctid = ANY(ARRAY({union})) OFFSET 0)"

    @staticmethod
    def _holding(test: str) -> str:
        return f"SELECT ctid, * FROM {{schema}}.memories WHERE {test} LIMIT {_MAX_HOLDERS}"


def _literal(vector: Floats) -> str:
    return f"[{','.join(f'{part:.5f}' for part in vector[:MAX_DIMENSIONS].tolist())}]"
