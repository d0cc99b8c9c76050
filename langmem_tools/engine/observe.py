"""What a host can see of the engine's work: spans, metrics, log lines and audit events.

All are off until the host turns them on, and none holds a memory's text.
"""

import functools
import logging
import os
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, ParamSpec, TypeVar

from opentelemetry import metrics, trace

from langmem_tools.domain.block import Block
from langmem_tools.domain.entry import CATALOGUE_SCOPE, Address, Entry
from langmem_tools.engine.caller import Caller
from langmem_tools.models import Action, AuditEvent, ContextBlock, Forgotten
from langmem_tools.storage import Changes

P = ParamSpec("P")
R = TypeVar("R")

logger = logging.getLogger("langmem_tools")

_CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"

_tracer = trace.get_tracer("langmem_tools")
_meter = metrics.get_meter("langmem_tools")
_duration = _meter.create_histogram(
    "gen_ai.client.operation.duration",
    unit="s",
    explicit_bucket_boundaries_advisory=[0.00125 * 2**step for step in range(17)],
)
_records = _meter.create_counter("langmem_tools.records", unit="{record}")


# Spans and metrics


def observed(operation: str, verb: str | None = None) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Report each call of a verb as one of the GenAI conventions' operations on memory.

    `verb` is the name to report, if it is not the function's own.
    """

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        name = verb or function.__name__
        labels = {"gen_ai.operation.name": operation, "langmem_tools.verb": name}
        takes_query = function.__code__.co_varnames[1:2] == ("query",)

        @functools.wraps(function)
        def call(*args: P.args, **kwargs: P.kwargs) -> R:
            started, outcome = time.perf_counter(), labels
            # An exception's chain can quote a memory, so only its type is recorded.
            with _tracer.start_as_current_span(
                operation, attributes=labels, record_exception=False, set_status_on_exception=False
            ) as span:
                if takes_query and span.is_recording():
                    _capture(span, args[1] if len(args) > 1 else kwargs.get("query"))
                try:
                    result = function(*args, **kwargs)
                except BaseException as error:
                    outcome = labels | {"error.type": type(error).__name__}
                    span.set_attributes(outcome)
                    span.set_status(trace.StatusCode.ERROR)
                    logger.debug("%s failed with %s", name, type(error).__name__)
                    raise
                finally:
                    seconds = time.perf_counter() - started
                    _duration.record(seconds, outcome)
                count = _count(result)
                span.set_attribute("gen_ai.memory.record.count", count)
                _records.add(count, labels)
            logger.debug("%s: %d memories in %.1f ms", name, count, seconds * 1e3)
            return result

        return call

    return decorate


def _capture(span: trace.Span, query: object) -> None:
    is_wanted = os.getenv(_CAPTURE, "").lower() in ("true", "span_only", "span_and_event")
    if is_wanted and isinstance(query, str):
        span.set_attribute("gen_ai.memory.query.text", query)


def _count(result: Any) -> int:
    if isinstance(result, ContextBlock):
        return result.count
    if isinstance(result, Block):
        return len(result.lines)
    if isinstance(result, Forgotten):
        return len(result.deleted)
    if isinstance(result, list):
        return len(result)
    return result if isinstance(result, int) else int(result is not None)


# The audit trail: who saved, changed, ended, erased or exported which id


def actions_in(changes: Changes, read: Mapping[Address, Entry]) -> Iterator[tuple[Action, Address]]:
    """What a write does to each memory, given the entries as they were `read` before it."""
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


def report(caller: Caller, actions: Iterable[tuple[Action, Address]]) -> None:
    """Call this once the store has taken the changes."""
    handler = caller.resources.settings.on_event
    if handler is None and not logger.isEnabledFor(logging.INFO):
        return
    done = [(action, at) for action, at in actions if at.owner.scope != CATALOGUE_SCOPE]
    for action, count in Counter(action for action, _ in done).items():
        first = next(address.id for one, address in done if one == action)
        logger.info("%s %s%s", action, first, f" and {count - 1} more" if count > 1 else "")
    if handler is None:
        return
    who = {"tenant_id": caller.identity.tenant, "user_id": caller.identity.user, "at": caller.now()}
    for action, (owner, id) in done:
        try:
            handler(
                AuditEvent.model_validate({"action": action, "id": id, "scope": owner.scope, **who})
            )
        except Exception as error:  # noqa: BLE001 - the write has happened, and must be reported so
            logger.error("on_event failed with %s for %s %s.", type(error).__name__, action, id)
