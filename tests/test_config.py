import traceback
from dataclasses import fields
from datetime import timedelta
from functools import partial
from inspect import signature

import pytest
import yaml
from pydantic import ValidationError

from langmem_tools import ConfigurationError, InvalidInputError, MemoryEngine, Weights, admin
from langmem_tools.agent.options import AgentOptions, _keywords_of
from langmem_tools.config import Settings
from langmem_tools.langchain import MemoryMiddleware, MemoryStore, MemoryToolkit
from langmem_tools.llamaindex import MemoryToolSpec
from tests.support import code_in, contents, files_holding

ADAPTERS = {
    MemoryToolkit: lambda toolkit: [tool.name for tool in toolkit.get_tools()],
    MemoryMiddleware: lambda middleware: [tool.name for tool in middleware.tools],
    MemoryToolSpec: lambda spec: [tool.metadata.name for tool in spec.to_tool_list()],
}


@pytest.fixture
def write(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "settings.yaml").write_text(text, encoding=encoding)
        return tmp_path / "settings.yaml"

    return write


def test_the_settings_are_the_constructors_arguments_and_are_frozen():
    defaults = {name: p.default for name, p in signature(MemoryEngine).parameters.items()}
    # The constructor leaves these to the environment first.
    defaults |= {"secrets": "reject", "pii": "allow"}
    assert defaults.items() <= {n: f.default for n, f in Settings.model_fields.items()}.items()
    with pytest.raises(ValidationError, match="frozen"):
        Settings.load().user_id = "bob"


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_every_option_of_an_adapter_can_stand_in_a_file(adapter):
    known = {field.name for field in fields(AgentOptions)}
    assert {"tools", "prefix"} <= _keywords_of(adapter.__init__) <= known


def test_the_manuals_file_opens_one_store_from_any_folder(write, tmp_path, monkeypatch):
    monkeypatch.setenv("MEMORY_KEY", "open sesame")
    path = write(code_in("docs/settings.md", "yaml")[0])
    with MemoryEngine.from_config(path) as memory:
        memory.save("Likes marzipan")
    assert Settings.load(path).weights == Weights(recency=0.1, half_life=timedelta(days=14))
    with MemoryEngine(tmp_path / "memory", user_id="ann", encryption_key="open sesame") as memory:
        assert contents(memory.list_memories()) == ["Likes marzipan"]


def test_keywords_beat_the_file_which_beats_the_environment(write, monkeypatch):
    for name in ("USER", "TEAM_ID", "AGENT", "DOMAIN_ID", "SESSION"):
        monkeypatch.setenv(f"LANGMEM_TOOLS_{name}", "variable")
    monkeypatch.setenv("LANGMEM_TOOLS_TENANT", "")
    path = write("user_id: file\nteam_id: file\nagent_id:\nlocation: ':memory:'")
    monkeypatch.setenv("LANGMEM_TOOLS_CONFIG", str(path))
    with MemoryEngine.from_config(user_id="keyword", session_id=None) as memory:
        assert repr(memory) == (
            "MemoryEngine(user_id='keyword', agent_id='variable', team_id='file', "
            "domain_id='variable')"
        )


def test_of_a_settings_two_variables_the_first_that_is_not_empty_wins(monkeypatch):
    variables = {"LOCATION": "one", "STORE": "two", "USER": "ann", "USER_ID": "bob"}
    for name, value in (variables | {"TEAM": "", "TEAM_ID": "ops"}).items():
        monkeypatch.setenv(f"LANGMEM_TOOLS_{name}", value)
    settings = Settings.load()
    assert (settings.location, settings.user_id, settings.team_id) == ("one", "ann", "ops")
    monkeypatch.delenv("LANGMEM_TOOLS_LOCATION")
    assert Settings.load().location == "two"


def test_every_kind_of_setting_can_be_a_variable(monkeypatch):
    variables = {
        "LOCATION": ":memory:",
        "MAX_CHARS": "20",
        "DEFER_SCRUB": "yes",
        "WRITABLE_SCOPES": "user, team",
        "WEIGHTS": '{"recency": 0, "half_life": "P2D"}',
        "TOKEN_COUNTER": "builtins:len",
        "EMBEDDER": "tests.support:cheap_embedder",
    }
    for name, value in variables.items():
        monkeypatch.setenv(f"LANGMEM_TOOLS_{name}", value)
    settings = Settings.load()
    assert (settings.location, settings.defer_scrub) == (":memory:", True)
    assert settings.writable_scopes == {"user", "team"}
    assert settings.weights == Weights(recency=0, half_life=timedelta(days=2))
    with MemoryEngine.from_config() as memory:
        memory.save("Likes tea")
        block = memory.context("tea", min_similarity=0)
        assert block.tokens == len(block.text) > 0
        with pytest.raises(InvalidInputError, match="limit of 20"):
            memory.save("x" * 21)
    monkeypatch.setenv("LANGMEM_TOOLS_MAX_CHARS", "many")
    with pytest.raises(ConfigurationError, match="from LANGMEM_TOOLS_MAX_CHARS"):
        MemoryEngine.from_config()


def test_the_plain_constructor_takes_no_id_or_limit_from_the_environment(monkeypatch):
    for name in ("USER", "TENANT_ID", "EMBEDDER", "WEIGHTS", "MAX_CHARS", "CONFIG", "TIMEOUT"):
        monkeypatch.setenv(f"LANGMEM_TOOLS_{name}", "{unusable")
    with MemoryEngine(":memory:") as memory:
        assert repr(memory) == "MemoryEngine()"


@pytest.mark.parametrize("open", [MemoryEngine, lambda at: MemoryEngine.from_config(location=at)])
def test_a_key_in_the_environment_seals_a_new_store(folder, monkeypatch, open):
    monkeypatch.setenv("LANGMEM_TOOLS_ENCRYPTION_KEY", "open sesame")
    with open(folder) as memory:
        memory.save("Likes marzipan")
    assert files_holding(folder, "marzipan") == []
    assert admin.repair(folder, dry_run=True).memories == 1
    monkeypatch.delenv("LANGMEM_TOOLS_ENCRYPTION_KEY")
    with pytest.raises(ConfigurationError, match="encrypted"):
        open(folder)


@pytest.mark.parametrize("is_open", [False, True])
def test_a_plain_store_takes_no_new_text_if_the_key_is_only_a_variable(
    folder, monkeypatch, is_open
):
    with MemoryEngine(folder) as first:
        first.save("Likes marzipan")
        if not is_open:
            first.close()
        monkeypatch.setenv("LANGMEM_TOOLS_ENCRYPTION_KEY", "open sesame")
        for open in (MemoryEngine, lambda at: MemoryEngine.from_config(location=at)):
            with open(folder) as memory:
                (record,) = memory.list_memories()
                assert memory.search("marzipan")[0].memory.id == record.id
                for write in (
                    partial(memory.save, "Likes nougat"),
                    partial(memory.save_conversation, [("user", "I like nougat")]),
                    partial(memory.update, record.id, description="nougat"),
                    partial(memory.update, record.id, "Likes nougat", keep_history=False),
                    partial(MemoryStore(memory).put, ("sweets",), "best", {"name": "nougat"}),
                ):
                    with pytest.raises(ConfigurationError, match="langmem-tools copy"):
                        write()
        assert files_holding(folder, "nougat") == []
        with pytest.raises(ConfigurationError, match="not encrypted"):
            MemoryEngine(folder, encryption_key="open sesame")
        with MemoryEngine(folder, user_id="default") as memory:
            assert memory.erase_user() == 1


def test_the_plain_constructor_honours_the_policies_in_the_environment(monkeypatch):
    text = "Mail ann@example.com the key AKIAIOSFODNN7ABCDEFG"
    monkeypatch.setenv("LANGMEM_TOOLS_PII", "redact")
    monkeypatch.setenv("LANGMEM_TOOLS_SECRETS", "redact")
    with MemoryEngine(":memory:") as memory:
        assert memory.save(text).memory.content == "Mail [REDACTED] the key [REDACTED]"
    with MemoryEngine(":memory:", pii="allow", secrets="allow") as memory:
        assert memory.save(text).memory.content == text
    assert Settings.load({"pii": "reject"}, pii=None).pii == "reject"
    monkeypatch.setenv("LANGMEM_TOOLS_PII", "redcat")
    with pytest.raises(ConfigurationError, match="from LANGMEM_TOOLS_PII"):
        MemoryEngine(":memory:")


def test_the_environments_store_comes_with_its_redis(monkeypatch, redis_url):
    monkeypatch.setenv("LANGMEM_TOOLS_SCOPE_STORES", f'{{"session": "{redis_url}"}}')
    with MemoryEngine.from_config(session_id="s") as one, MemoryEngine(session_id="s") as other:
        one.save("Parked on level two", scope="session")
        assert other.end_session() == 1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("id", ["007", "no", "1.10", "2026-01-02", "1_000", "Zoë"])
def test_an_id_stays_as_written(write, id, encoding):
    assert Settings.load(write(f"user_id: {id}\r\n", encoding)).user_id == id


def test_variables_in_values(monkeypatch):
    monkeypatch.setenv("WHO", "${NOT_READ_AGAIN}")
    source = {"user_id": "a-${WHO}", "team_id": "${NO_TEAM:-core}", "agent_id": "$${WHO} $5"}
    settings = Settings.load({"memory": source, "prompt": "${NOT_OURS}"})
    assert (settings.user_id, settings.team_id) == ("a-${NOT_READ_AGAIN}", "core")
    assert settings.agent_id == "${WHO} $5"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("locaton: x", "Did you mean location"),
        ("store: x", "Did you mean location"),
        ("user: ann", "Did you mean user_id"),
        ("memory: {Encryption-Key: hunter2}", "Did you mean encryption_key"),
        ("memory: {encryption_key:hunter2}", "Did you mean encryption_key"),
        ("memroy: {user_id: ann}\ntools: []", "Did you mean memory"),
        ("model: m\nencryption_key: hunter2\ntools: []", "Unknown setting 'model'"),
        ("weights: {recncy: 1}", "Did you mean recency"),
        ("weights: {recency: -1}", "weights: Weights must be finite"),
        ("secrets: hunter2", "secrets: .*'reject', 'redact' or 'allow'"),
        ("scope_stores: {sesion: 'redis://:hunter2@cache'}", "scope_stores: .*'session'"),
        ("timeout: soon", "timeout: .*number"),
        ("user_id: ''", "user_id is empty"),
        ("encryption_key: ${NO_SUCH_KEY}", r"\$\{NO_SUCH_KEY\}, which is not set"),
        ("user_id: ann\nencryption_key: *hunter2", "Line 2 is not valid YAML"),
        ("encryption_key: hunter2: x", "Line 1 is not valid YAML"),
        ("clock: !!python/name:os.getcwd", "Line 1 is not valid YAML"),
        ("- hunter2", "not a list"),
        ("memory: hunter2", "memory must be names with values"),
        pytest.param("[" * 3000, "not YAML", id="deep"),
        pytest.param("#" * 2**21, "over 1 MiB", id="large"),
    ],
)
def test_a_mistake_is_named_and_no_secret_is(write, tmp_path, text, message):
    with pytest.raises(ConfigurationError, match=message) as raised:
        MemoryEngine.from_config(write(text))
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))
    assert not (tmp_path / "default-store").exists()


def test_a_missing_file_is_an_error(tmp_path):
    with pytest.raises(ConfigurationError, match=r"absent\.yaml\. No such file"):
        MemoryEngine.from_config(tmp_path / "absent.yaml")


def test_no_secret_is_in_the_repr():
    url = "postgresql://app:hunter2@db/memory"
    settings = Settings.load(location=url, scope_stores={"team": url}, encryption_key="hunter2")
    assert "hunter2" not in f"{settings} {settings!r}"


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_the_manuals_agent_file_gives_each_adapter_its_tools(write, tmp_path, adapter):
    made = adapter.from_config(write(code_in("docs/settings.md", "yaml")[1]))
    with made.engine as engine:
        assert ADAPTERS[adapter](made) == ["save_memory", "search_memory"]
        assert repr(engine) == "MemoryEngine(user_id='ann')"
    assert (tmp_path / "memory").is_dir()


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_an_adapter_takes_its_own_options_and_ignores_the_rest_of_an_agent(write, adapter):
    path = write("""
        name: helper
        timeout: 5 minutes
        memory:
        tools:
          browser: {builtin: browser, key: "${NOT_OURS}"}
          memory: {tools: search, max_tokens: 300, min_confidence: 0.5, record: true}
    """)
    made = adapter.from_config(path, prefix="my", user_id="bob", location=":memory:")
    with made.engine as engine:
        assert ADAPTERS[adapter](made) == ["my_search_memory"]
        assert repr(engine) == "MemoryEngine(user_id='bob')"


@pytest.mark.parametrize(
    ("tools", "message"),
    [
        ("memory: {builtin: browser}", "builtin: .*'memory'"),
        ("memory: {max_token: 5}", "Did you mean max_tokens"),
        ("memory: {user_id: ann}", "user_id belongs under memory"),
        ("memory: {tools: [serch]}", "Unknown tool 'serch'"),
        ("memroy: {tools: [search]}", "Did you mean memory"),
        ("recall: {builtin: memory, tools: [search]}", "Use: memory"),
    ],
)
def test_a_mistake_in_the_tools_is_named(tools, message):
    with pytest.raises(ConfigurationError, match=message):
        MemoryToolkit.from_config({"tools": yaml.safe_load(tools)}, location=":memory:")


@pytest.mark.parametrize("key", ["pii: redact", "store: ./elsewhere", "name: helper"])
def test_an_agents_file_needs_a_memory_section_so_that_no_setting_is_passed_over(write, key):
    path = write(f"model: m\n{key}\ntools: {{memory: {{builtin: memory}}}}")
    with pytest.raises(ConfigurationError, match="under `memory:`"):
        MemoryToolkit.from_config(path)


def test_a_weight_that_is_left_empty_has_its_default(write):
    path = write("weights:\n  recency: 0.1\n  half_life:\n")
    assert Settings.load(path).weights == Weights(recency=0.1)


def test_a_half_life_that_was_probably_meant_in_days_is_refused(write):
    with pytest.raises(InvalidInputError, match=r"timedelta\(days=30\)"):
        Weights(half_life=30)
    for source in (write("weights: {half_life: 30}"), {"weights": {"half_life": 30}}):
        with pytest.raises(ConfigurationError, match='"30 days"'):
            Settings.load(source)
    assert Settings.load(write("weights: {half_life: 7200}")).weights == Weights(half_life=7200)
    assert Weights(half_life=timedelta(seconds=30)).half_life == timedelta(seconds=30)
