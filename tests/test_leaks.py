"""Random users do random things through Python, the tools and tokens, on every kind of store.

Every text and label is a marker that is used once. The model knows only who typed each marker and
whom it was shown to, and never asks the store who should see what. `LONG_RUN=1` runs it for longer.
"""

import io
import os
import random
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass

import pytest
from starlette.testclient import TestClient

from langmem_tools import (
    InvalidInputError,
    MemoryEngine,
    NotFoundError,
    export_user,
    memory_index,
)
from langmem_tools.server import Tokens, create_app
from langmem_tools.tools import TOOL_NAMES, Toolbox
from langmem_tools.transfer import export_lines
from tests.stores import KINDS, arguments_for
from tests.support import cheap_embedder

IS_LONG = bool(os.getenv("LONG_RUN"))
# A step on a Chroma server takes several times as long as one elsewhere.
STEPS = dict.fromkeys(KINDS, 30) | {"memory": 80, "server": 10, "cloud": 10}
USERS, TEAMS = ("ann", "bob", "cat"), ("hr", "ops")
PRIVATE = ("session", "workspace", "user")
SCOPES = (*PRIVATE, "team", "team", "team", "tenant")
REFUSALS = (InvalidInputError, NotFoundError)


def markers_in(*values):
    return set(re.findall(r"mk\d+x", repr(values)))


@dataclass
class Caller:
    """One user in one team, workspace and session, with their three ways in."""

    user: str
    team: str
    writable: set
    memory: MemoryEngine
    tools: dict
    token: str

    def audience(self, scope):
        return self.user if scope in PRIVATE else self.team if scope == "team" else "everyone"

    def tool(self, name, **arguments):
        tool = self.tools[name]
        return tool.run({k: v for k, v in arguments.items() if k in tool.arguments.model_fields})


class World:
    def __init__(self, engine, clock, tenant, dice):
        self.dice, self.clock, self.start = dice, clock, clock.now
        tokens = Tokens()
        self.client = TestClient(create_app(engine, tokens), base_url="http://localhost")
        self.callers = []
        for user in (*USERS, *dice.sample(USERS, 2)):
            ids = {"tenant_id": tenant, "user_id": user, "team_id": dice.choice(TEAMS)}
            ids |= {"workspace_id": dice.choice("vw"), "session_id": dice.choice("st")}
            writable = set(dice.choice([PRIVATE, SCOPES, SCOPES]))
            memory = engine.bind(**ids)
            tools = Toolbox(memory, tools=TOOL_NAMES, writable_scopes=writable).tools
            token = tokens.create(**ids, writable_scopes=writable)
            by_name = {tool.name: tool for tool in tools}
            self.callers.append(Caller(user, ids["team_id"], writable, memory, by_name, token))
        # By marker: the users who typed it and are not erased, and all who were ever shown it.
        self.authors, self.audiences = {}, defaultdict(set)
        # What a caller has erased, and holds the only copy of.
        self.undo = []

    def step(self):
        verbs = [self.save] * 5 + [self.edit] * 5 + [self.move] * 4 + [self.restate] * 4
        verbs += [self.pin, self.forget] * 2 + [self.end, self.delete, self.restore]
        verb = self.dice.choice([*verbs, self.dice.choice([self.erase_user] * 3 + [self.clear])])
        caller, way = self.dice.choice(self.callers), self.dice.choice(["python", "tool", "http"])
        seen = caller.memory.list_memories(limit=None)
        # Most can go wrong with what is shared and, in a tool's hands, with what is pinned.
        odds = [1 + 2 * (r.scope not in PRIVATE) + 9 * (r.pinned and way == "tool") for r in seen]
        (record,) = self.dice.choices(seen, odds) if seen else [None]
        verb = verb if record else self.save
        pinned = self.pinned(caller)
        self.clock.advance(seconds=2)
        with suppress(*REFUSALS):
            self.check(caller, verb(caller, way, record))
        if way == "tool" and verb in (self.save, self.edit, self.restate, self.end, self.forget):
            assert self.pinned(caller) == pinned
        self.check_exports()
        if IS_LONG or self.dice.random() < 0.25:
            self.check(reader := self.dice.choice(self.callers), self.read_every_way(reader))

    def check(self, caller, shown):
        for marker in markers_in(shown):
            assert self.authors[marker], f"{marker} outlived its author's erasure"
            assert self.audiences[marker] & {caller.user, caller.team, "everyone"}, marker

    def check_exports(self):
        exports = [list(export_lines(one.memory, everywhere=True)) for one in self.callers]
        for caller, lines in zip(self.callers, exports, strict=True):
            self.check(caller, lines)
        return exports

    def pinned(self, caller):
        # A pointer to a successor goes when that is erased.
        passing = {"access_count", "last_accessed_at", "superseded_by"}
        records = caller.memory.list_memories(limit=None)
        return {r.id: r.model_dump(exclude=passing) for r in records if r.pinned}

    def read_every_way(self, caller):
        memory, words = caller.memory, f"note {self.dice.choice(list(self.authors) or ['none'])}"
        then = self.start + (self.clock.now - self.start) * self.dice.random()
        records = memory.list_memories(limit=None)
        some = self.dice.sample(records, min(len(records), 2))
        return [
            records,
            [(memory.history(one.id), memory.timeline(one.id)) for one in some],
            memory.list_memories(limit=None, as_of=then),
            memory.search(words, min_similarity=0, limit=50, as_of=then),
            memory.context(words),
            memory.profile(),
            memory.forget(words, scopes=set(SCOPES), dry_run=True),
            memory_index(memory),
            caller.tool("search_memory", query=words).text,
            self.http(caller, "GET", "/me/data"),
            [self.http(caller, "GET", f"/memory/{one.id}/history") for one in some],
        ]

    def http(self, caller, method, path, body=None):
        headers = {"Authorization": f"Bearer {caller.token}"}
        response = self.client.request(method, path, json=body, headers=headers)
        assert response.status_code < 500, response.text
        if response.is_client_error:
            self.check(caller, response.text)
            raise InvalidInputError(response.text)
        return response.text

    def marker(self):
        self.authors[marker := f"mk{len(self.authors)}x"] = set()
        return marker

    def typed(self, caller, scope, *words):
        for marker in markers_in(words):
            self.authors[marker].add(caller.user)
            self.audiences[marker] |= {caller.user, caller.audience(scope)}

    def labels(self, record=None):
        makers = dict.fromkeys(["description", "source", "topic", "type"], self.marker)
        makers["subject"] = lambda: self.dice.choice([*USERS, self.marker()])
        makers["tags"] = lambda: [*(record.tags if record else []), self.marker()]
        makers["metadata"] = lambda: (
            {self.marker(): self.marker()} | (record.metadata if record else {})
        )
        names = self.dice.sample(list(makers), self.dice.randrange(4))
        return {name: makers[name]() for name in names}

    def send_save(self, caller, way, fields):
        if way == "tool":
            return caller.tool("save_memory", **fields | {"type": "fact"}).text
        if way == "http":
            return self.http(caller, "POST", "/memory", fields)
        return caller.memory.save(**fields)

    def send_update(self, caller, way, record, fields):
        if way == "http":
            return self.http(caller, "PUT", f"/memory/{record.id}", fields)
        return caller.memory.update(record.id, **fields)

    def save(self, caller, way, record):
        fields = {"content": f"note {self.marker()}", "scope": self.dice.choice(SCOPES)}
        fields |= self.labels() | {"pinned": self.dice.random() < 0.3}
        if record and self.dice.random() < 0.4:
            by_topic = {"topic": record.topic, "subject": record.subject}
            fields |= {"scope": record.scope} | (
                by_topic if record.topic else {"replaces": record.id}
            )
            if self.dice.random() < 0.2:
                fields["valid_from"] = "2020-01-01T00:00:00Z"
        self.typed(caller, fields["scope"], fields)
        return self.send_save(caller, way, fields)

    def restate(self, caller, way, record):
        fields = {"content": record.content, "scope": record.scope, "subject": record.subject}
        fields |= {"description": self.marker(), "tags": [self.marker()], "due_at": "2031-01-01"}
        fields |= self.dice.choice(
            [{"replaces": record.id}, {"topic": record.topic or self.marker()}]
        )
        self.typed(caller, record.scope, fields)
        return self.send_save(caller, way, fields)

    def edit(self, caller, way, record):
        fields = self.labels(record)
        if self.dice.random() < 0.6:
            fields["content"] = f"note {self.marker()}"
        # A form sends back the tags that it was given, and they stay their author's.
        self.typed(caller, record.scope, markers_in(fields) - markers_in(record))
        if way == "tool":
            return caller.tool("update_memory", id=record.id, **fields | {"type": "fact"}).text
        return self.send_update(caller, way, record, fields)

    def move(self, caller, way, record):
        fields = {"scope": self.dice.choice(SCOPES)}
        if self.dice.random() < 0.5:
            fields["content"] = f"note {self.marker()}"
        self.typed(caller, fields["scope"], fields)
        history = caller.memory.history(record.id)
        reply = self.send_update(caller, way, record, fields)
        # The new audience gets the memory as it now stands. Its mover keeps what they could read.
        for marker in markers_in(record.model_dump(exclude=fields.keys())):
            self.audiences[marker].add(caller.audience(fields["scope"]))
        for marker in markers_in(record, history):
            self.audiences[marker].add(caller.user)
        return reply

    def pin(self, caller, way, record):
        return self.send_update(caller, way, record, {"pinned": self.dice.random() < 0.8})

    def end(self, caller, way, record):
        if way == "tool":
            status = "current" if record.valid_until else "ended"
            return caller.tool("update_memory", id=record.id, status=status).text
        until = None if record.valid_until else self.clock.now.isoformat()
        return self.send_update(caller, way, record, {"valid_until": until})

    def forget(self, caller, way, record):
        query = self.dice.choice([record, *caller.memory.history(record.id) * 3]).content
        if way == "tool":
            deletes = self.dice.random() < 0.5
            name = "delete_memory" if deletes else "forget_memory"
            return caller.tool(name, id=record.id, query=query).text
        if way == "http":
            return self.http(caller, "POST", "/forget", {"query": query, "scopes": [record.scope]})
        erased = caller.memory.forget(query, scopes=[record.scope])
        self.undo.append((caller, [match.memory for match in erased.deleted]))
        if self.dice.random() < 0.5:
            self.restore(caller, self.dice.choice(["python", "http"]), record)
        return erased

    def delete(self, caller, way, record):
        if way == "http":
            return self.http(caller, "DELETE", f"/memory/{record.id}")
        self.undo.append((caller, [erased := caller.memory.delete(record.id)]))
        return erased

    def restore(self, _, way, record):
        if not self.undo:
            return
        holder, erased = self.undo.pop()
        if way == "python":
            self.check(holder, holder.memory.restore(erased))
            return
        # A token cannot prove who wrote them, so its user becomes their author.
        for one in erased:
            self.typed(holder, "user", one)
        body = {"memories": [one.model_dump(mode="json") for one in erased]}
        self.check(holder, self.http(holder, "POST", "/restore", body))

    def clear(self, caller, way, record):
        return caller.memory.clear(record.scope)

    def erase_user(self, caller, way, record):
        user = caller.user
        before = [(one, one.memory.list_memories(limit=None)) for one in self.callers]
        readable = [line for one in self.callers for line in export_lines(one.memory)]
        if way == "python":
            export_user(caller.memory, document := io.StringIO())
            exported = markers_in(document.getvalue())
            caller.memory.erase_user()
        else:
            self.check(caller, exported := markers_in(self.http(caller, "GET", "/me/data")))
            self.http(caller, "DELETE", "/me")
        for line in readable:
            assert {mark for mark in markers_in(line) if self.authors[mark] == {user}} <= exported
        for authors in self.authors.values():
            authors.discard(user)
        # A copy that a caller holds is out of any erasure's reach.
        self.undo.clear()
        for one, records in before:
            left = {kept.content for kept in one.memory.list_memories(limit=None)}
            for old in records:
                is_own_scope = one.audience(old.scope) == caller.audience(old.scope)
                reaches = way == "python" or (is_own_scope and old.scope in caller.writable)
                is_about = old.subject == user and old.scope not in PRIVATE and reaches
                is_theirs = user in (old.created_by, one.audience(old.scope))
                assert old.content in left or is_theirs or is_about


@pytest.mark.parametrize("seed", range(4 if IS_LONG else 1))
@pytest.mark.parametrize("kind", KINDS)
def test_nobody_reads_what_was_never_theirs_and_an_erasure_is_whole(
    kind, seed, request, clock, tenant
):
    arguments = arguments_for(kind, request)
    # The Chroma server's one store is shared with other tests, and so is its embedder.
    embedder = None if kind in ("server", "cloud") else cheap_embedder
    with MemoryEngine(**arguments, embedder=embedder, clock=clock) as engine:
        world = World(engine, clock, tenant, random.Random(f"{kind} {seed}"))
        for _ in range(STEPS[kind] * (5 if IS_LONG else 1)):
            world.step()
        assert markers_in(world.check_exports())
        for caller in world.callers[: len(USERS)]:
            world.erase_user(caller, world.dice.choice(["python", "http"]), None)
            world.check_exports()
        assert [caller.memory.count() for caller in world.callers] == [0] * len(world.callers)
