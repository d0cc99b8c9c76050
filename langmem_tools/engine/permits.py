"""Keeps a write that was planned before an erasure from bringing the erased back.

Work that will write later, such as background learning, first takes its user's permit, a random
token in the store. Every erasure removes that token, for all processes at once.
"""

import secrets

from langmem_tools.engine.actor import Actor
from langmem_tools.engine.transaction import Transaction, transact
from langmem_tools.errors import InvalidInputError


class RevokedError(InvalidInputError):
    """A permit no longer holds."""


def issue(actor: Actor) -> str:
    def decide(transaction: Transaction) -> str:
        key = _key(actor)
        if not transaction.ledger(key):
            transaction.append(key, [secrets.token_hex(8)])
        return str(transaction.ledger(key)[0])

    return actor.permit or transact(actor, decide)


def is_revoked(actor: Actor, transaction: Transaction) -> bool:
    return actor.permit is not None and actor.permit not in transaction.ledger(_key(actor))


def check(actor: Actor, transaction: Transaction) -> None:
    if is_revoked(actor, transaction):
        raise RevokedError("The user has erased memories since this save was planned.")


def revoke(actor: Actor, transaction: Transaction) -> None:
    transaction.changes.erased_ledgers.append(_key(actor))


def _key(actor: Actor) -> str:
    return f"permit-{actor.store.digest('permit', actor.identity.tenant, actor.identity.user)}"
