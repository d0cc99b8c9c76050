import hashlib
import json
import stat

import pytest

from langmem_tools import ConfigurationError, NotFoundError, StoreError
from langmem_tools.server import Tokens

TOKEN = "lmt_" + "ab" * 32
# As the first release wrote it. This must load for ever.
FORMAT_1 = {
    "format": 1,
    "name": "laptop",
    "identity": {"user_id": "ann", "team_id": "ops"},
    "writable_scopes": ["user", "team"],
    "created_at": "2025-03-14T12:00:00Z",
    "expires_at": None,
}


def file_of(folder, token):
    return folder / f"{hashlib.sha256(token.encode()).hexdigest()}.json"


def test_only_a_hash_is_stored(tmp_path):
    token = Tokens(tmp_path).create(
        user_id="ann", team_id="ops", name="laptop", writable_scopes=["team", "user"]
    )
    (path,) = tmp_path.iterdir()
    assert path == file_of(tmp_path, token)
    assert json.loads(path.read_text()) | {"created_at": FORMAT_1["created_at"]} == FORMAT_1
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert Tokens(tmp_path).find(path.stem) is None


def test_format_1_loads(tmp_path):
    file_of(tmp_path, TOKEN).write_text(json.dumps(FORMAT_1))
    grant = Tokens(tmp_path).find(TOKEN)
    assert (grant.identity.user_id, grant.identity.team_id) == ("ann", "ops")
    assert grant.writable_scopes == ("user", "team")


def test_an_expired_token_grants_nothing_but_is_listed(tmp_path):
    file_of(tmp_path, TOKEN).write_text(
        json.dumps(FORMAT_1 | {"expires_at": "2025-03-15T00:00:00Z"})
    )
    tokens = Tokens(tmp_path)
    assert tokens.find(TOKEN) is None
    assert [grant.has_expired for grant in tokens.grants()] == [True]
    assert tokens.find(tokens.create(user_id="ann", ttl=3600))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (json.dumps(FORMAT_1 | {"format": 2}), "newer"),
        (json.dumps(FORMAT_1 | {"identity": {}}), "damaged"),
        (json.dumps(FORMAT_1 | {"writable_scopes": None}), "damaged"),
        ("[]", "damaged"),
        ("", "damaged"),
    ],
)
def test_an_unreadable_token_grants_nothing_and_spoils_no_other(tmp_path, text, message):
    tokens = Tokens(tmp_path)
    file_of(tmp_path, TOKEN).write_text(text)
    with pytest.raises(StoreError, match=message):
        tokens.find(TOKEN)
    assert tokens.find(tokens.create(user_id="bob"))
    tokens.revoke(TOKEN)
    assert len(tokens.grants()) == 1


@pytest.mark.parametrize("temporary", [False, True])
def test_a_token_is_revoked_by_itself_or_its_id(tmp_path, temporary):
    tokens = Tokens(tmp_path)
    first, second, kept = (tokens.create(user_id="ann", temporary=temporary) for _ in range(3))
    assert len(list(tmp_path.iterdir())) == (0 if temporary else 3)
    tokens.revoke(first)
    tokens.revoke(tokens.find(second).id)
    for name in (first, "", "*"):
        with pytest.raises(NotFoundError):
            tokens.revoke(name)
    assert tokens.grants() == [tokens.find(kept)]


@pytest.mark.parametrize(
    "arguments",
    [{"user_id": None}, {"user_id": " "}, {"team": "ops"}, {"writable_scopes": ["all"]}],
)
def test_a_wrong_grant_makes_no_token(tmp_path, arguments):
    with pytest.raises(ConfigurationError):
        Tokens(tmp_path).create(**{"user_id": "ann", **arguments})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("grant", "is_read", "is_erased"),
    [
        ({}, False, False),
        ({"team_id": "ops", "writable_scopes": ["user", "team"]}, False, False),
        ({"team_id": "hr"}, True, False),
        ({"team_id": "hr", "writable_scopes": ["user", "team"]}, True, True),
    ],
)
def test_a_token_reaches_notes_about_its_user_only_in_its_scopes(site, grant, is_read, is_erased):
    hr, zed = site.memory("hana", team_id="hr"), site.client("zed", **grant)
    note = hr.save("Was warned twice", scope="team", subject="Zed", pinned=True).memory
    hr.update(note.id, "Is on a final warning")
    document = zed.get("/me/data").text
    assert ("final warning" in document, "warned twice" in document) == (is_read, is_read)
    assert zed.delete("/me").json() == {"erased": int(is_erased)}
    assert is_erased or len(hr.history(note.id)) == 1
    # The full reach is the operator's.
    assert (site.memory("zed").erase_user(), hr.count()) == (int(not is_erased), 0)


def test_a_token_reaches_its_users_own_words_in_a_team_that_they_have_left(site):
    id = site.memory("zed", team_id="hr").save("Review is in May", scope="team").memory.id
    site.memory("hana", team_id="hr").update(id, description="He will be dismissed")
    document = (zed := site.client("zed")).get("/me/data").text
    assert "Review is in May" in document and "dismissed" not in document
    assert zed.delete("/me").json() == {"erased": 1}
