"""A program written against a release keeps working: names may be added, never taken or changed."""

import json
from pathlib import Path

import pytest

from langmem_tools.domain.identity import ID_NAMES
from tests.compatibility.surface import broken, describe, parameters

RELEASES = sorted(Path(__file__).parent.glob("release-*"))

# Broken on purpose. Each has its upgrade step in CHANGELOG.md.
CHANGED = {
    *(f"langmem_tools.MemoryEngine.bind: lost {name} = None" for name in ID_NAMES),
    "langmem_tools.MemoryEngine: lost pii = 'allow'",
    "langmem_tools.MemoryEngine: lost secrets = 'reject'",
}


@pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)
def test_every_released_name_and_signature_stands(release):
    assert set(broken(json.loads((release / "surface.json").read_bytes()), describe())) <= CHANGED


@pytest.mark.parametrize(
    ("changed", "breaks"),
    [
        (lambda query, scope=None, *, limit=5, extra=None: None, False),
        (lambda query="", scope=None, limit=5: None, False),
        (lambda query, scope=None: None, True),
        (lambda query, scope=None, *, limit=6: None, True),
        (lambda query, *, scope=None, limit=5: None, True),
        (lambda query, extra=None, scope=None, *, limit=5: None, True),
        (lambda query, scope=None, *, limit=5, extra: None, True),
        (lambda text, scope=None, *, limit=5: None, True),
    ],
)
def test_additions_pass_and_changes_fail(changed, breaks):
    released = {"search": parameters(lambda query, scope=None, *, limit=5: None)}
    assert bool(broken(released, {"search": parameters(changed)})) == breaks
    assert broken(released, {}) == ["search is gone"]
