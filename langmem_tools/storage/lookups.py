"""The keys under which a store finds entries without a scan."""

import json
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from langmem_tools.domain.entry import CATALOGUE_SCOPE, Entry, Owner, topic_key
from langmem_tools.language.spelling import restatement_key

By = Literal["id", "topic", "wording", "link", "author", "prefix"]


class Lookup(NamedTuple):
    owner: Owner
    by: By
    key: str


def keys_of(entry: Entry, by: By) -> Sequence[str]:
    return _KEYS[by](entry)


def prefix_key(prefix: Sequence[str]) -> str:
    return json.dumps(list(prefix))


def _links(entry: Entry) -> list[str]:
    ids = (*entry.links.may_outdate, entry.links.restates, entry.record.superseded_by)
    return [id for id in dict.fromkeys(ids) if id]


def _prefixes(entry: Entry) -> list[str]:
    if entry.owner.scope != CATALOGUE_SCOPE:
        return []
    namespace = entry.record.metadata["namespace"]
    return [prefix_key(namespace[:length]) for length in range(len(namespace) + 1)]


_KEYS: dict[By, Callable[[Entry], Sequence[str]]] = {
    "id": lambda entry: [entry.record.id],
    "topic": lambda entry: [key] if (key := topic_key(entry.record)) else [],
    "wording": lambda entry: [restatement_key(entry.record.content)],
    # The ids of the memories that this one points to.
    "link": _links,
    "author": lambda entry: list({entry.record.created_by, *entry.record.labelled_by.values()}),
    # The beginnings of the namespace that an entry of the catalogue lists.
    "prefix": _prefixes,
}
