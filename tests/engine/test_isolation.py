"""Random callers with awkward ids, checked against a plain model of who sees what."""

import itertools
from dataclasses import dataclass

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from langmem_tools import ConfigurationError, MemoryEngine, NotFoundError
from tests.support import cheap_embedder

# Pairs that would collide if ids were joined, trimmed, folded or normalised.
NAMES = ["a", "A", "a ", "a.b", "a:b", "a/b", 'a","b', "a\0", "b", "é", "e\u0301", "*", "default"]
SHARED_BY = {
    "session": ("user_id", "session_id"),
    "workspace": ("user_id", "workspace_id"),
    "user": ("user_id",),
    "team": ("team_id",),
    "tenant": (),
}
KINDS = ("tenant_id", "user_id", "session_id", "workspace_id", "team_id")

scopes = st.sampled_from(list(SHARED_BY))
texts = st.sampled_from(["likes tea", "likes coffee", "has a dog"])
filters = st.sampled_from(
    [{}, {"scopes": list(SHARED_BY)}, {"where": {"user_id": {"$ne": "x"}}}, {"since": "2000-01-01"}]
)


@dataclass
class Known:
    owner: tuple
    content: str
    author: tuple


def owner_of(ids, scope):
    return (ids["tenant_id"], scope, *(ids[name] for name in SHARED_BY[scope]))


def author_of(ids):
    return (ids["tenant_id"], ids["user_id"])


class Callers(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.root = MemoryEngine(":memory:", embedder=cheap_embedder)
        self.callers = [dict.fromkeys(KINDS, "a"), dict.fromkeys(KINDS, "a") | {"user_id": "b"}]
        self.model = {}
        self.serial = itertools.count()

    def teardown(self):
        self.root.close()

    def pick(self, data):
        ids = data.draw(st.sampled_from(self.callers))
        return ids, self.root.bind(**ids)

    def visible(self, ids):
        owners = {owner_of(ids, scope) for scope in SHARED_BY}
        return {id: known.content for id, known in self.model.items() if known.owner in owners}

    def drop(self, goes):
        gone = [id for id, known in self.model.items() if goes(known)]
        for id in gone:
            del self.model[id]
        return len(gone)

    @rule(data=st.data(), kind=st.sampled_from(KINDS), name=st.sampled_from(NAMES))
    def add_a_caller_who_differs_in_one_id(self, data, kind, name):
        self.callers.append(self.pick(data)[0] | {kind: name})

    @rule(data=st.data(), kind=st.sampled_from(KINDS))
    def an_empty_id_is_nobody(self, data, kind):
        with pytest.raises(ConfigurationError):
            self.pick(data)[1].bind(**{kind: ""})

    @rule(data=st.data(), scope=scopes, text=texts, in_a_slot=st.booleans())
    def save(self, data, scope, text, in_a_slot):
        ids, engine = self.pick(data)
        # Slots stay private, so that each memory has one author for erase_user to go by.
        topic = "slot" if in_a_slot and "user_id" in SHARED_BY[scope] else None
        saved = engine.save(text, scope=scope, topic=topic, metadata={"user_id": "a"})
        if saved.status == "created":
            assert saved.memory.id not in self.model
            self.model[saved.memory.id] = Known(owner_of(ids, scope), text, author_of(ids))
        assert self.model[saved.memory.id].owner == owner_of(ids, scope)
        self.model[saved.memory.id].content = text
        assert {record.id for record in saved.related} <= self.visible(ids).keys()

    @rule(data=st.data(), scope=scopes)
    def record_a_turn(self, data, scope):
        ids, engine = self.pick(data)
        turn = {"role": "user", "content": "hello", "id": next(self.serial)}
        (record,) = engine.save_conversation([turn], conversation_id="c", scope=scope)
        self.model[record.id] = Known(owner_of(ids, scope), "hello", author_of(ids))

    @precondition(lambda self: self.model)
    @rule(data=st.data())
    def reach_for_an_id(self, data):
        ids, engine = self.pick(data)
        id = list(self.model)[data.draw(st.integers(0, len(self.model) - 1))]
        if id in self.visible(ids):
            assert engine.delete(id).content == self.model.pop(id).content
            return
        verbs = [engine.get, engine.history, engine.delete, lambda id: engine.update(id, "mine")]
        for verb in [*verbs, lambda id: engine.save("mine", replaces=id)]:
            with pytest.raises(NotFoundError):
                verb(id)

    @rule(data=st.data(), text=texts, filters=filters)
    def search(self, data, text, filters):
        ids, engine = self.pick(data)
        options = {"limit": 100, "min_similarity": 0, **filters}
        assert {m.memory.id for m in engine.search(text, **options)} == self.visible(ids).keys()
        assert {r.id for r in engine.context(text, **options).memories} <= self.visible(ids).keys()

    @rule(data=st.data(), text=texts, filters=filters)
    def forget(self, data, text, filters):
        ids, engine = self.pick(data)
        result = engine.forget(text, **filters)
        # An earlier version has its memory's id before a dot, and goes without that memory.
        named = {m.memory.id.partition(".")[0] for m in result.deleted + result.near_misses}
        assert named <= self.visible(ids).keys()
        for match in result.deleted:
            if "." not in match.memory.id:
                del self.model[match.memory.id]

    @rule(data=st.data(), scope=scopes)
    def clear(self, data, scope):
        ids, engine = self.pick(data)
        assert engine.clear(scope) == self.drop(lambda known: known.owner == owner_of(ids, scope))

    @rule(data=st.data())
    def erase_user(self, data):
        ids, engine = self.pick(data)
        assert engine.erase_user() == self.drop(lambda known: known.author == author_of(ids))

    @invariant()
    def everyone_sees_exactly_their_own(self):
        for ids in self.callers:
            records = self.root.bind(**ids).list_memories(limit=None)
            assert {record.id: record.content for record in records} == self.visible(ids)


def test_no_caller_reads_or_changes_anothers_memory():
    run_state_machine_as_test(
        Callers,
        settings=settings(
            max_examples=25,
            stateful_step_count=50,
            derandomize=True,
            deadline=None,
            suppress_health_check=list(HealthCheck),
        ),
    )
