import pytest

from langmem_tools import MemoryEngine

FACTS = {
    "coffee": "User likes coffee",
    "reports": "Alice reports to Bob",
    "city": "Lives in Bergen",
    "allergy": "User is allergic to walnuts",
    "postgres": "The orders service uses PostgreSQL 15",
    "limit": "The export endpoint allows 100 calls an hour",
    "dog": "Has a dog named Rex",
    "colour": "User's favourite colour is green",
    "react": "The storefront is built with React 17",
    "cpp": "Writes C++ at work",
    "ticket": "SHOP-4412: the basket empties on reload",
    "other_ticket": "SHOP-4421: coupons apply twice",
    "kim_desk": "Kim sits on the fourth floor",
    "kim_lunch": "Kim organises the Friday lunch",
    "lou_birthday": "Lou's birthday is 9 April",
    "locker_a": "Locker A holds the camping gear",
    "march_bill": "The electricity bill for March was 84 euros",
    "april_bill": "The electricity bill for April was 71 euros",
    "park": "我喜欢在周末去北京的公园跑步。",
    "cat": "我的猫叫小白，今年三岁。",
    "thai": "ฉันชอบกินข้าวผัดกุ้ง",
    "moscow": "Мой брат живёт в Москве",
}


class Stocked:
    """An engine that holds `FACTS`, answering with their names and changing nothing."""

    def __init__(self, memory):
        self.memory = memory
        saved = memory.save_many(FACTS.values())
        self.names = {result.memory.id: name for result, name in zip(saved, FACTS, strict=True)}

    def search(self, query, **options):
        return [self.names[m.memory.id] for m in self.memory.search(query, touch=False, **options)]

    def forget(self, query):
        return {self.names[m.memory.id] for m in self.memory.forget(query, dry_run=True).deleted}


@pytest.fixture(scope="session")
def stocked():
    with MemoryEngine(":memory:") as memory:
        yield Stocked(memory)


@pytest.fixture
def timed(clock):
    """An engine on the test's clock."""
    with MemoryEngine(":memory:", clock=clock) as memory:
        yield memory
