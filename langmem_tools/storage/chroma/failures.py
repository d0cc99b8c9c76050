"""What Chroma raises, as errors that say what to do."""

import itertools
import random
import time
from collections.abc import Callable
from typing import TypeVar

import httpx
from chromadb.errors import ChromaError

from langmem_tools.errors import LangmemToolsError, StoreError
from langmem_tools.storage.manifest import DAMAGED_ADVICE

T = TypeVar("T")

_REPEAT = "A write may or may not have arrived; it is safe to repeat the call."
_CREDENTIALS = "Pass a chromadb client that has the right credentials as the location."
_UNAVAILABLE = f"It, or a proxy before it, is not available. Check that it is running. {_REPEAT}"
_ADVICE = {
    401: _CREDENTIALS,
    403: _CREDENTIALS,
    404: "Check the URL, and that the tenant and the database which it names exist.",
    413: "The request is too large. Let the server, and any proxy before it, take 40 MB.",
    429: "It is limiting requests. Send fewer at once, or raise its limit.",
    **dict.fromkeys((502, 503, 504), _UNAVAILABLE),
}
# Answers that may pass by themselves. Every request is safe to send twice.
_PASSING = (429, 502, 503, 504)
_RETRIES = 4
_FIRST_PAUSE = 0.2


class BusyError(StoreError):
    """Someone else has held the lock for too long."""


class NoAnswerError(StoreError):
    """A request timed out, and may yet be carried out."""


def call(request: Callable[[], T], timeout: float) -> T:
    """Make a call to Chroma. While a server is overloaded, try again within `timeout`."""
    deadline, attempts = time.monotonic() + timeout, itertools.count()
    while True:
        try:
            return request()
        except LangmemToolsError:
            raise
        except Exception as error:  # noqa: BLE001 - Chroma's HTTP client raises bare Exceptions
            attempt, (status, asked) = next(attempts), _answer(error)
            pause = max(asked, _FIRST_PAUSE * 2**attempt * random.uniform(0.5, 1))
            if status not in _PASSING or attempt == _RETRIES or time.monotonic() + pause > deadline:
                raise _explained(error, status) from None
        time.sleep(pause)


def _answer(error: Exception) -> tuple[int | None, int]:
    """The HTTP status behind an error, and the seconds that the server asks us to wait."""
    if isinstance(cause := error.__context__, httpx.HTTPStatusError):
        wait = cause.response.headers.get("Retry-After", "")
        return cause.response.status_code, int(wait) if wait.isdecimal() else 0
    return error.code() if isinstance(error, ChromaError) else None, 0


def _explained(error: Exception, status: int | None) -> StoreError:
    if isinstance(error, httpx.TimeoutException):
        return NoAnswerError(
            f"The Chroma server did not answer in time. Check it, or raise `timeout`. {_REPEAT}"
        )
    if isinstance(error, httpx.TransportError):
        message = f"The Chroma server cannot be reached ({error}). Check that it runs. {_REPEAT}"
    elif status in _ADVICE:
        message = f"The Chroma server answered {status}. {_ADVICE[status]}"
    elif isinstance(error, ChromaError) and "does not exist" in str(error):
        message = f"{error}. {_ADVICE[404]}"
    elif "malformed" in str(error) or "not a database" in str(error):
        message = f"The store's database is damaged. {DAMAGED_ADVICE}"
    elif isinstance(error, ChromaError | OSError):
        message = f"The store failed: {error}"
    else:
        # Any other message might quote the row.
        cause = status or type(error).__name__
        message = f"The store failed with {cause}. Check that its location is Chroma's."
    return StoreError(message)
