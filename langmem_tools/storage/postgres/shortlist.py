"""The database's choice of an owner's memories for ranking to order.

It takes two steps, within one snapshot:

1. Count the rows that hold each of the query's terms, since rare terms weigh more.
2. Score rows as ranking's own match does, by meaning and shared words. Fetch the best, with the
   turns around them.

Of an owner that is in the vector index, the second step scores only the rows that the indexes of
vectors and of terms put forward.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from langmem_tools.domain.filters import Filter
from langmem_tools.ranking.query import Passage, Query
from langmem_tools.ranking.search import LONG_TEXT_TERMS, period_told, rarity, share_of_words
from langmem_tools.ranking.table import NEIGHBOURS, Candidates, Floats, KnownWords, WordCounts
from langmem_tools.storage.postgres.connection import PostgresConnection, PostgresUrl, Row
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
# The newest rows get a place of their own, since recency counts too.
_LATEST = 200
# Only a passage's rarest terms are scored.
_MAX_TERMS = 24

# An indexed owner's terms are counted in a sample of this many rows.
_SAMPLE = 4_000
# A term that is in fewer rows of the sample than this is counted in the index.
_RARE = 60
# The most rows that the index of terms is asked for at once, and the most of a query's period.
_MAX_HOLDERS = 2_000
_MAX_IN_PERIOD = 5_000
# Terms that are too common to look up alone are looked up in pairs, up to this many terms.
_MAX_PAIRED_TERMS = 6

_OWN = "FROM {schema}.memories WHERE owner = %(owner)s"
# The negative of two vectors' inner product.
_DISTANCE = "OPERATOR({vector}.<#>)"
# The planner cannot see that a key belongs to one owner, and would rather read the whole table.
_BEGIN_SNAPSHOT = (
    "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;"
    "SET LOCAL enable_seqscan = off; SET LOCAL jit = off"
)


@dataclass
class PostgresShortlist:
    """One query to one owner, whose key is `owner` and which has `size` memories."""

    connection: PostgresConnection
    url: PostgresUrl
    owner: str
    size: int
    query: Query
    filter: Filter

    def __post_init__(self) -> None:
        self._parameters = SqlParameters(owner=self.owner)
        self._passes = where([self.owner], self.filter, self._parameters)
        terms = self.query.terms
        self._keys = dict(zip(terms, hashed(self.owner, "term", terms), strict=True))
        # A quarter past the size at which rows begin to enter the vector index, enough are in.
        self._is_indexed = self.size > 1.25 * self.url.indexed_owner
        # After an exact count: the `sequence` of each row that holds a term.
        self._rows_with: dict[str, list[str]] = {}

    def read(self, codec: PostgresCodec, limit: int) -> Candidates:
        query, by_sequence = self.query, {}
        self.connection.rows(_BEGIN_SNAPSHOT)
        self._counts = self._count_by_sample() if self._is_indexed else self._count_exactly()
        self._rarity = rarity(self._counts)
        for passage, direction in zip(query.passages, query.directions(self._rarity), strict=True):
            wanted = max(3 * limit, _MIN_ROWS * passage.weight) if passage.words else limit
            best = self._best(passage, direction, int(min(wanted, 2**31)))
            by_sequence.update({row[0]: row for row in best})
        self.connection.rollback()
        rows = [by_sequence[sequence] for sequence in sorted(by_sequence)]
        found = Candidates.of((codec.entry(row[2:]) for row in rows), self._counts)
        return replace(found, known_words=self._known_words(rows))

    def _known_words(self, rows: Sequence[Row]) -> KnownWords | None:
        if not self._rows_with:
            return None
        slot_of = {str(row[0]): slot for slot, row in enumerate(rows)}
        slots = {
            term: np.array(sorted(slot_of[one] for one in holders if one in slot_of), np.intp)
            for term, holders in self._rows_with.items()
        }
        return KnownWords(slots, np.array([row[1] for row in rows], np.float32))

    def _count_exactly(self) -> WordCounts:
        """From the index of terms. Looking into every row's `keys` takes much longer."""
        parameters = SqlParameters(self._parameters)
        keys = parameters.add(list(self._keys.values()), "bigint[]")
        # With OFFSET, the planner goes by the key and not through all of the owner's rows.
        with_key = "SELECT * FROM {schema}.memories WHERE keys @> ARRAY[key] OFFSET 0"
        ((size, holders),) = self.connection.rows(
            f"""
            SELECT (SELECT count(*) FROM {{schema}}.memories m WHERE {self._passes}), ARRAY(
                SELECT (
                    SELECT string_agg(sequence::text, ' ') FROM ({with_key}) m WHERE {self._passes}
                ) FROM unnest({keys}) key
            )
            """,
            parameters,
        )
        for term, rows in zip(self._keys, holders, strict=True):
            self._rows_with[term] = rows.split() if rows else []
        return WordCounts(size, {term: len(rows) for term, rows in self._rows_with.items()})

    def _count_by_sample(self) -> WordCounts:
        """Common terms are estimated from a sample, unless the filter leaves few rows."""
        # Ids are random, so the first are a fair sample.
        sample = self._count_in(f"(SELECT * {_OWN} ORDER BY id LIMIT {_SAMPLE})")
        scale = max(self.size / _SAMPLE, 1)
        if sample.size < _RARE or sample.size * scale <= self.url.large_owner:
            return self._count_in("{schema}.memories")
        estimates = {term: round(count * scale) for term, count in sample.holders.items()}
        rare = [term for term, count in sample.holders.items() if count < _RARE]
        return WordCounts(round(sample.size * scale), estimates | self._count_in_index(rare))

    def _count_in(self, rows: str) -> WordCounts:
        keys = self._parameters.add(list(self._keys.values()), "bigint[]")
        # Rows are grouped by which of the terms they hold.
        groups = self.connection.rows(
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

    def _count_in_index(self, terms: list[str]) -> dict[str, int]:
        keys = self._parameters.add([self._keys[term] for term in terms], "bigint[]")
        counts = self.connection.rows(
            f"SELECT (SELECT count(*) FROM ({_from_index_of_terms('keys @> ARRAY[key]')}) m "
            f"WHERE {self._passes}) FROM unnest({keys}) key",
            self._parameters,
        )
        return {term: count for term, (count,) in zip(terms, counts, strict=True)}

    def _best(self, passage: Passage, direction: Floats, count: int) -> list[Row]:
        """The best rows: of all, of the query's period, and of the newest.

        Each has its `sequence`, its `term_count` and then the columns of `ENTRY`.
        """
        parameters = SqlParameters(self._parameters)
        vector = parameters.add(_as_text(direction), "{vector}.halfvec")
        found = [term for term in passage.terms if self._counts.holders[term]]
        terms = sorted(found, key=self._counts.holders.__getitem__)[:_MAX_TERMS]
        in_period = "false"
        if period := period_told(self.query):
            start, end = parameters.add(period.start), parameters.add(period.end)
            in_period = f"created_at >= {start} AND created_at < {end}"

        source = "{schema}.memories"
        if self._is_indexed and self._counts.size > self.url.large_owner:
            dimension = min(len(direction), MAX_DIMENSIONS)
            if nearest := self._nearest(vector, dimension, 2 * count, parameters):
                source = self._put_forward(nearest, terms, in_period, parameters)

        # A passage without words only asks for the closest vectors.
        with_context = count if passage.words else 0
        ids = f"""
            WITH scored AS MATERIALIZED (
                SELECT id, sequence, conversation, position, {in_period} AS in_period,
                    {self._score(passage, vector, terms, parameters)} AS score
                FROM {source} m WHERE {self._passes}
            ), best AS (
                SELECT *, row_number() OVER (PARTITION BY list ORDER BY score DESC) AS place FROM (
                    (SELECT *, 1 list FROM scored ORDER BY score DESC, sequence DESC LIMIT {count})
                    UNION ALL
                    (SELECT *, 2 FROM scored WHERE in_period ORDER BY score DESC LIMIT {count})
                ) lists
            )
            SELECT id FROM best
            UNION (
                SELECT id FROM (SELECT * FROM scored ORDER BY sequence DESC LIMIT {_LATEST}) latest
                ORDER BY score DESC LIMIT {with_context // 8}
            )
            -- Ranking lifts a turn by its neighbours. The best third of the turns bring all of
            -- theirs, and the others only the turn before, which may be the question they answer.
            UNION SELECT around.id FROM best turn, LATERAL (
                SELECT id FROM {{schema}}.memories m
                WHERE {self._passes} AND m.conversation = turn.conversation
                    AND hashtext(m.conversation) = hashtext(turn.conversation)
                    AND m.position - turn.position = ANY(
                        CASE WHEN place <= {with_context // 3} THEN ARRAY{list(NEIGHBOURS)}
                        ELSE ARRAY[-1] END
                    )
                    AND m.position BETWEEN turn.position + {min(NEIGHBOURS)}
                        AND turn.position + {max(NEIGHBOURS)}
                OFFSET 0
            ) around WHERE turn.conversation IS NOT NULL AND place <= {with_context}
        """
        # With OFFSET, the planner goes by each id and not through all of the owner's rows.
        with_id = f"SELECT m.sequence, term_count, {ENTRY} FROM {ENTRIES} WHERE owner = %(owner)s"
        return self.connection.rows(
            f"SELECT m.* FROM ({ids}) chosen, LATERAL ({with_id} AND id = chosen.id OFFSET 0) m",
            parameters,
        )

    def _score(
        self, passage: Passage, vector: str, terms: list[str], parameters: SqlParameters
    ) -> str:
        """SQL that orders rows as `ranking.search.own_matches` does."""
        # Only a row with `packed_embedding` can have further windows.
        meaning = f"""-least(embedding {_DISTANCE} {vector}, CASE WHEN packed_embedding IS NOT NULL
            THEN (SELECT min(w.embedding {_DISTANCE} {vector}) FROM {{schema}}.windows w
                WHERE w.owner = m.owner AND w.id = m.id) END)"""
        if not terms:
            return meaning
        share = share_of_words(passage, self.query)
        scale = share / (1 - share) / sum(self._rarity[term] for term in passage.terms)
        words = " + ".join(
            f"({self._has_term(term, parameters)})::int * {self._rarity[term] * scale}::float8"
            for term in terms
        )
        return f"{meaning} + ({words}) / (1 + term_count / {LONG_TEXT_TERMS}::float8)"

    def _has_term(self, term: str, parameters: SqlParameters) -> str:
        if rows := self._rows_with.get(term):
            array = parameters.add("{" + ",".join(rows) + "}", "bigint[]")
            return f"sequence = ANY({array})"
        return f"{self._keys[term]} = ANY(keys)"

    def _nearest(
        self, vector: str, dimension: int, count: int, parameters: SqlParameters
    ) -> list[str]:
        """The closest ids in the vector index, or none if too few of them pass the filter."""
        self.connection.rows(
            "SET LOCAL hnsw.iterative_scan = relaxed_order;"
            f"SET LOCAL hnsw.ef_search = {min(max(count, 100), 1000)}"
        )
        # `owner || ''` keeps the planner from using the primary key in place of the vector index.
        rows = self.connection.rows(
            f"""
            SELECT m.id FROM (
                SELECT id FROM {{schema}}.windows
                WHERE owner || '' = %(owner)s AND in_graph
                    AND {{vector}}.vector_dims(embedding) = {dimension}
                ORDER BY embedding::{{vector}}.halfvec({dimension}) {_DISTANCE} {vector}
                LIMIT {20 * count}
            ) w, LATERAL (
                SELECT id FROM {{schema}}.memories m WHERE m.id = w.id AND {self._passes} OFFSET 0
            ) m LIMIT {count}
            """,
            parameters,
        )
        return [id for (id,) in rows] if len(rows) == count else []

    def _put_forward(
        self, nearest: list[str], terms: list[str], in_period: str, parameters: SqlParameters
    ) -> str:
        """SQL for the rows that are worth scoring. `terms` has the rarest first."""
        own = f"SELECT ctid {_OWN}"
        sources = [
            f"{own} AND id = ANY({parameters.add(nearest)})",
            f"{own} AND NOT in_graph",
            f"{own} ORDER BY sequence DESC LIMIT {_LATEST}",
            f"{own} AND {in_period} ORDER BY created_at DESC LIMIT {_MAX_IN_PERIOD}",
        ]
        # Terms count as rare for as long as all their rows together fit in one look-up.
        rare: list[int] = []
        common: list[int] = []
        holders = 0
        for term in terms:
            holders += self._counts.holders[term]
            (rare if holders <= _MAX_HOLDERS else common).append(self._keys[term])
        pairs = combinations(common[:_MAX_PAIRED_TERMS], 2)
        has_rare_term = f"keys && ARRAY{rare}::bigint[]"
        has_pair = " OR ".join(f"keys @> ARRAY{list(pair)}::bigint[]" for pair in pairs)
        for test in filter(None, [has_rare_term, has_pair]):
            sources.append(f"SELECT ctid FROM ({_from_index_of_terms(test)}) held")
        union = " UNION ALL ".join(f"({source})" for source in sources)
        return f"(SELECT * FROM {{schema}}.memories WHERE ctid = ANY(ARRAY({union})) OFFSET 0)"


def _from_index_of_terms(test: str) -> str:
    return f"SELECT ctid, * FROM {{schema}}.memories WHERE {test} LIMIT {_MAX_HOLDERS}"


def _as_text(vector: Floats) -> str:
    return f"[{','.join(f'{part:.5f}' for part in vector[:MAX_DIMENSIONS].tolist())}]"
