"""Who saved, changed, ended, erased or exported which id: for `on_event`, and for the log."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from langmem_tools.domain.entry import CATALOGUE_SCOPE, Address, Entry
from langmem_tools.engine.actor import Actor
from langmem_tools.models import Action, AuditEvent
from langmem_tools.storage import Changes

logger = logging.getLogger("langmem_tools")


def actions_in(changes: Changes, read: Mapping[Address, Entry]) -> Iterator[tuple[Action, Address]]:
    """What changes do, given the entries as they were read before."""
    moved = {address.id for address in changes.erased} & {address.id for address in changes.puts}
    for address, entry in changes.puts.items():
        old = read.get(address)
        if old is None:
            yield "changed" if address.id in moved else "saved", address
        elif entry.record.valid_until and not old.record.valid_until:
            yield "ended", address
        elif (entry.record, entry.version) != (old.record, old.version):
            yield "changed", address
    yield from (("erased", address) for address in changes.erased if address.id not in moved)
    yield from (("erased", Address(old.owner, old.full_id)) for old in changes.erased_versions)


def report(actor: Actor, actions: Iterable[tuple[Action, Address]]) -> None:
    """Call this once the store has taken the changes."""
    handler = actor.services.settings.on_event
    if handler is None and not logger.isEnabledFor(logging.INFO):
        return
    done = [(action, at) for action, at in actions if at.owner.scope != CATALOGUE_SCOPE]
    for action, count in Counter(action for action, _ in done).items():
        first = next(address.id for one, address in done if one == action)
        logger.info("%s %s%s", action, first, f" and {count - 1} more" if count > 1 else "")
    if handler is None:
        return
    who = {"tenant_id": actor.identity.tenant, "user_id": actor.identity.user, "at": actor.now()}
    for action, (owner, id) in done:
        try:
            handler(
                AuditEvent.model_validate({"action": action, "id": id, "scope": owner.scope, **who})
            )
        except Exception as error:  # noqa: BLE001 - the write has happened, and must be reported so
            logger.error("on_event failed with %s for %s %s.", type(error).__name__, action, id)
