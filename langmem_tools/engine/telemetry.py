"""A span, a duration and a log line for each verb. All are off until the host turns them on."""

import functools
import logging
import os
import time
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from opentelemetry import metrics, trace

from langmem_tools.models import ContextBlock, Forgotten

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


def observed(operation: str) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Report each call of a verb as one of the GenAI conventions' operations on memory."""

    def decorate(verb: Callable[P, R]) -> Callable[P, R]:
        labels = {"gen_ai.operation.name": operation, "langmem_tools.verb": verb.__name__}
        takes_query = verb.__code__.co_varnames[1:2] == ("query",)

        @functools.wraps(verb)
        def call(*args: P.args, **kwargs: P.kwargs) -> R:
            started, outcome = time.perf_counter(), labels
            # An exception's chain can quote a memory, so only its type is recorded.
            with _tracer.start_as_current_span(
                operation, attributes=labels, record_exception=False, set_status_on_exception=False
            ) as span:
                if takes_query and span.is_recording():
                    _capture(span, args[1] if len(args) > 1 else kwargs.get("query"))
                try:
                    result = verb(*args, **kwargs)
                except BaseException as error:
                    outcome = labels | {"error.type": type(error).__name__}
                    span.set_attributes(outcome)
                    span.set_status(trace.StatusCode.ERROR)
                    logger.debug("%s failed with %s", verb.__name__, type(error).__name__)
                    raise
                finally:
                    _duration.record(seconds := time.perf_counter() - started, outcome)
                span.set_attribute("gen_ai.memory.record.count", count := _count(result))
                _records.add(count, labels)
            logger.debug("%s: %d memories in %.1f ms", verb.__name__, count, seconds * 1e3)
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
    if isinstance(result, Forgotten):
        return len(result.deleted)
    if isinstance(result, list):
        return len(result)
    return result if isinstance(result, int) else int(result is not None)
