import logging

import pytest

from langmem_tools import ConfigurationError, InvalidInputError, MemoryEngine, Weights

LOOP = {}
LOOP["self"] = LOOP
BOMB = [0]
for _ in range(6):
    BOMB = [BOMB] * 100

# Put together here, so that no scanner takes this file for a leak.
RANDOM = "aB3dE5fG7hJ9kL1mN2pQ4rS6tU8vW0xYz1Ab"
SECRETS = [
    f"sk-proj-{RANDOM}",
    f"sk-ant-api03-{RANDOM}",
    f"sk-{'a' * 40}",
    f"ghp_{RANDOM}",
    f"lmt_{'0f' * 32}",
    f"xoxb-1234567890-{RANDOM}",
    f"AIza{RANDOM}",
    f"sk_live_{RANDOM}",
    "AKIA" + "Q7W2E9R4T1Y6U3I8",
    f"eyJ{RANDOM}.eyJ{RANDOM}.{RANDOM}",
    f"-----BEGIN RSA PRIVATE KEY-----\n{RANDOM}\n-----END RSA PRIVATE KEY-----",
    "postgres://app:hunter@db.example.com/shop",
    "postgres://postgres:postgres@db.shop.internal/app",
    "postgres://postgres:Tr0ub4dor@localhost/app",
    "redis://:p@ss@cache.example.com",
    f"Authorization: Bearer {RANDOM}",
    f"AWS_SECRET_ACCESS_KEY={RANDOM}",
    f"the API key is {RANDOM}",
    "password: Tr0ub4dor&3",
]
HARMLESS = [
    "Use postgresql://postgres:postgres@localhost/app and amqp://guest:guest@localhost.",
    "Use mysql://root:example@db:3306/x, mongodb://shop:shop@127.0.0.1 or redis://:dev@[::1]",
    "Use mysql://user:pass@host:port/db, amqp://me:your-password@mq or redis://:secret@cache",
    "Fixed in commit 3f786850e387550fdab836ed7e6dc881de23001b",
    "The request id is 123e4567-e89b-12d3-a456-426614174000",
    "Passwords must be rotated every 90 days, and the password is stored in the vault",
    "The password is argon2id-hashed; the minimum password is 12-characters",
    "The admin password is 1Password's to keep",
    "The API key is OPENAI_API_KEY_PROD_2024 in the environment",
    "Connect to postgres://app:${DB_PASSWORD}@db.example.com or ssh://git@example.com:22/x",
    "See https://example.com:8443/users/@ann and https://example.com:8443?to=ann@example.com",
    "Uses sk-learn-compatible-estimators-everywhere and task-management-system-v2",
    "The secret is prod/payments/stripe-key-v2 in Vault",
]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"content": " \n"}, "empty"),
        ({"content": None}, "missing"),
        ({"content": 5}, "string"),
        ({"content": "x" * 16_001}, "16,000"),
        ({"content": "\ud800"}, "Unicode"),
        ({"topic": "x" * 61}, "60"),
        ({"type": ""}, "label"),
        ({"scope": "galaxy"}, "session, workspace"),
        ({"tags": [1]}, "strings"),
        ({"tags": [str(n) for n in range(33)]}, "32"),
        ({"metadata": [1]}, "dict"),
        ({"metadata": {"x": float("nan")}}, "finite"),
        ({"metadata": {1: 2}}, "string keys"),
        ({"metadata": {"x": "é" * 9000}}, "16,384"),
        ({"metadata": {"x": BOMB}}, "16,384"),
        ({"metadata": LOOP}, "deep"),
        ({"ttl": 0}, "positive"),
        ({"ttl": float("inf")}, "ttl"),
        ({"pinned": "no"}, "True or False"),
        ({"created_at": "last week"}, "ISO"),
    ],
)
def test_a_bad_save_names_the_cause_and_writes_nothing(memory, arguments, message):
    with pytest.raises(InvalidInputError, match=message):
        memory.save(**{"content": "Likes tea"} | arguments)
    assert memory.count() == 0


def test_bad_reading_arguments_are_refused(memory):
    for arguments in [
        {"limit": 0},
        {"limit": "3"},
        {"min_similarity": 2},
        {"min_confidence": float("nan")},
    ]:
        with pytest.raises(InvalidInputError, match=next(iter(arguments))):
            memory.search("tea", **arguments)
    for verb in (memory.search, memory.context, memory.forget):
        with pytest.raises(InvalidInputError, match="empty"):
            verb(" ")
    for weights in [(0, 0, 0), (-1, 1, 1), (1, 1, 1, 0)]:
        with pytest.raises(InvalidInputError):
            Weights(*weights)


@pytest.mark.parametrize(
    "settings",
    [
        {"secrets": "hide"},
        {"weights": (1, 0, 0)},
        {"writable_scopes": ["mine"]},
        {"encryption_key": ""},
        {"encryption_key": b"short"},
        {"timeout": -1},
        {"location": "ftp://example.com"},
        {"location": ""},
    ],
)
def test_a_bad_setting_is_refused_before_a_store_is_made(folder, settings):
    with pytest.raises(ConfigurationError, match=next(iter(settings))):
        MemoryEngine(**{"location": folder} | settings)
    assert not folder.exists()


def test_secrets_are_refused_without_being_repeated(memory, caplog):
    caplog.set_level(logging.DEBUG)
    for secret in SECRETS:
        with pytest.raises(InvalidInputError, match="secrets are not stored") as error:
            memory.save(f"For deploys, use {secret} from now on")
        assert secret not in str(error.value) + caplog.text
    assert memory.count() == 0


def test_secrets_are_refused_in_every_field(memory):
    key = f"ghp_{RANDOM}"
    id = memory.save("Likes tea").memory.id
    cases = [{name: key} for name in ("type", "topic", "description", "subject", "source", "tags")]
    cases += [{"metadata": m} for m in ({key: 1}, {"a": [{"b": key}]}, {"password": "hunter22"})]
    for fields in cases:
        with pytest.raises(InvalidInputError, match="secrets"):
            memory.save("Has a dog", **fields)
        with pytest.raises(InvalidInputError, match="secrets"):
            memory.update(id, **fields)


@pytest.mark.parametrize("text", HARMLESS)
def test_what_only_resembles_a_secret_is_kept(memory, text):
    assert memory.save(text).memory.content == text


def test_secrets_can_be_redacted_or_allowed():
    text = f"Use ghp_{RANDOM} with postgres://app:hunter@db/shop"
    with MemoryEngine(":memory:", secrets="redact") as memory:
        record = memory.save(text, metadata={"password": "hunter22"}).memory
        assert record.content == "Use [REDACTED] with postgres://app:[REDACTED]@db/shop"
        assert record.metadata == {"password": "[REDACTED]"}
    with MemoryEngine(":memory:", secrets="allow") as memory:
        assert memory.save(text).memory.content == text
