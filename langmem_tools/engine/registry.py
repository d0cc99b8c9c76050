"""Small JSON values that an adapter keeps in the store, where every instance finds them."""

from typing import Any

from langmem_tools.engine.actor import Actor
from langmem_tools.engine.transaction import transact


class Registry:
    """Values belong to no tenant. They are sealed if the store is, and their keys are not."""

    def __init__(self, actor: Actor, name: str) -> None:
        self._actor, self._prefix = actor, f"{name}-"

    def get(self, key: str) -> Any:
        return next(reversed(self._actor.store.ledger(self._prefix + key)), None)

    def keys(self) -> list[str]:
        keys = self._actor.store.ledger_keys(self._prefix)
        return [key.removeprefix(self._prefix) for key in keys]

    def put(self, key: str, value: object) -> None:
        transact(self._actor, lambda writing: writing.append(self._prefix + key, [value]))

    def delete(self, key: str) -> None:
        key = self._prefix + key
        transact(self._actor, lambda writing: writing.changes.erased_ledgers.append(key))
