import io
import logging
import re
from types import SimpleNamespace

import pytest

from langmem_tools import ConfigurationError, InvalidInputError, MemoryEngine, RedactingFilter
from langmem_tools.domain.screening import find_pii, redact
from tests.support import cheap_embedder, files_holding

PERSONAL = [
    *("ann.o'neil+x@mail.example.co.uk", "jörg@bücher.example"),
    *("+44 7700 900123", "+49 30 901820", "(415) 555-0132", "555-123-4567", "4155550132"),
    *("020 7946 0958", "07700900123", "06 12 34 56 78"),
    *("4111 1111 1111 1111", "4111-1111-1111-1111", "378282246310005"),
    *("GB82 WEST 1234 5698 7654 32", "DE89370400440532013000"),
    *("536-90-4399", "390.533.447-05", "12345678Z", "AB 12 34 56 C", "RCCMNL83S18D969H"),
]
HARMLESS = [
    *("2026-08-12", "2026-08-12 12:00:00", "12/08/2026", "1723456789", "1723456789012"),
    *("v1.2.3", "192.168.100.200", "SHOP-4412", "1,250,000", "3.14159265358979", "09:30-10:45"),
    *("4111 1111 1111 1112", "git@example.org:shop/api.git", "react@18.2.0", "@ann"),
    "550e8400-e29b-41d4-a716-446655440000",
]


@pytest.mark.parametrize("value", PERSONAL)
def test_personal_data_is_found_whole(value):
    text = f"Use {value}, please."
    assert redact(text, find_pii(text)) == "Use [REDACTED], please."


@pytest.mark.parametrize("value", HARMLESS)
def test_other_numbers_and_names_pass(value):
    assert list(find_pii(f"Use {value}, please.")) == []


def test_the_policy_holds_for_every_field(folder):
    text, labels = "Mail ann@example.com", {"metadata": {"to": ["(415) 555-0132"]}}
    with MemoryEngine(folder, embedder=cheap_embedder, pii="reject") as memory:
        with pytest.raises(InvalidInputError, match="an email address") as refusal:
            memory.save(text)
        assert "ann@" not in str(refusal.value) and memory.count() == 0
    with MemoryEngine(folder, embedder=cheap_embedder, pii="redact") as memory:
        record = memory.save(text, **labels).memory
        assert (record.content, record.metadata) == ("Mail [REDACTED]", {"to": ["[REDACTED]"]})
        memory.save_conversation([("user", text)])
        assert files_holding(folder, "ann@") == []
    with MemoryEngine(folder, embedder=cheap_embedder) as memory:
        assert memory.save(text).memory.content == text


def names(text):
    return [match.span() for match in re.finditer("Kim", text)]


class Analyzer:
    def analyze(self, text, language):
        return [SimpleNamespace(start=start, end=end) for start, end in names(text)]


@pytest.mark.parametrize("detector", [names, Analyzer()])
def test_a_detector_of_your_own(detector):
    with MemoryEngine(":memory:", pii="redact", pii_detector=detector) as memory:
        assert memory.save("Met Kim").memory.content == "Met [REDACTED]"
    with pytest.raises(ConfigurationError, match="pii_detector"):
        MemoryEngine(":memory:", pii_detector=3)


def test_the_filter_redacts_messages_extras_and_tracebacks():
    handler, logger = logging.StreamHandler(stream := io.StringIO()), logging.Logger("agent")
    handler.setFormatter(logging.Formatter("%(message)s %(card)s", defaults={"card": "-"}))
    handler.addFilter(RedactingFilter())
    logger.addHandler(handler)
    logger.info("Call %s at 100%%", "+44 7700 900123", extra={"card": "4111 1111 1111 1111"})
    logger.info("Two %s %s", "ann@example.com")
    logger.error("Failed", exc_info=ValueError("no ann@example.com"))
    assert stream.getvalue().splitlines() == [
        "Call [REDACTED] at 100% [REDACTED]",
        "Two %s %s ('[REDACTED]',) -",
        "Failed -",
        "ValueError: no [REDACTED]",
    ]
