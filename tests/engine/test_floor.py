"""What a message plainly asks for is shown, whatever else is stored."""

import random
from dataclasses import replace

import pytest

from langmem_tools import MemoryEngine
from langmem_tools.engine import caller_of, touch
from langmem_tools.engine.transaction import transact
from tests.support import cheap_embedder, contents

SHAPES = [
    "Parcel AX{0:04} waits at depot {1}",
    "Parcel AX{0:04} has now moved to depot {1}",
    "Room {0} is no longer booked for team {1}",
    "What is coming up for crew {0} next week?",
    "What did desk {0} say yesterday?",
    "The flag is -{2} on host {0}",
    "包裹{0}在{1}号仓库",
]


def link_at_random(engine, rng):
    """Links as a judge at its worst would make them."""
    caller = caller_of(engine)
    ids = [record.id for record in engine.list_memories(limit=None)]

    def decide(transaction):
        for entry in caller.find_all(ids, transaction.now):
            others = tuple(id for id in rng.sample(ids, 6) if id != entry.record.id)
            transaction.put(replace(entry, links=entry.links._replace(may_outdate=others)))

    transact(caller, decide)


@pytest.mark.parametrize(("seed", "embedder"), [(1, None), (2, None), (3, cheap_embedder)])
def test_a_live_memory_is_first_for_its_own_text(seed, embedder, clock):
    rng = random.Random(seed)
    with MemoryEngine(":memory:", embedder=embedder, clock=clock) as memory:
        for _ in range(4):
            values = (
                (rng.randrange(30), rng.randrange(380, 385), rng.choice("vV")) for _ in range(30)
            )
            memory.save_many(rng.choice(SHAPES).format(*some) for some in values)
            clock.advance(days=rng.randrange(1, 200))
        link_at_random(memory, rng)
        records = memory.list_memories(limit=None)
        touch(caller_of(memory), records[:40] * 50)
        for record in rng.sample([one for one in records if not one.valid_until], 30):
            limit = rng.choice([1, 2, 5])
            assert contents(memory.search(record.content, limit=limit))[0] == record.content
            assert memory.context(record.content, limit=limit).memories[0].content == record.content


def test_an_identifier_brings_its_memory(memory):
    memory.save_many([f"Ticket SHOP-{number} is about the basket" for number in range(4400, 4420)])
    memory.save("LED-418: lock the accounts in id order")
    message = "Write a cheerful release note for the newsletter, and do mention LED-418 in passing"
    assert "lock the accounts" in memory.context(message).text
