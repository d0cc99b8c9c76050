import json

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from llama_index.core.llms import ChatMessage

from integrations.scripted import call, langchain_model, llamaindex_model
from langmem_tools import ConfigurationError, InvalidInputError, MemoryEngine, learn
from tests.agent.extractors import Parrot, reply
from tests.support import contents

CHAT = [
    {"role": "user", "content": "I have moved to Rome."},
    {"role": "assistant", "content": "Congratulations!"},
]
ROME = {"content": "Lives in Rome", "type": "Trait", "topic": "home city"}


def saying(text):
    return lambda prompt: text


async def slowly(prompt):
    return reply(ROME)


@pytest.mark.parametrize(
    ("model", "messages"),
    [
        (saying(reply(ROME)), iter(CHAT)),
        (slowly, CHAT),
        (langchain_model([reply(ROME)]), [HumanMessage("I moved to Rome."), AIMessage("Nice!")]),
        (llamaindex_model([reply(ROME)]), [ChatMessage("I moved to Rome.")]),
    ],
)
async def test_any_kind_of_model_can_teach(memory, model, messages):
    (saved,) = learn(memory, messages, model)
    record = memory.get(saved.memory.id)
    assert (record.content, record.type, record.topic) == ("Lives in Rome", "trait", "home city")
    assert record.source == "conversation"


def test_replies_are_read_as_models_write_them(memory):
    for text in [
        json.dumps(["Lives in Rome"]),
        json.dumps({"facts": [{"text": "Lives in Rome", "type": "whereabouts", "topic": None}]}),
        f"Here you are:\n```json\n{reply('Lives in Rome')}\n```\nAnything else?",
        f"<think>Is it {{worth}} it?</think>Sure: {reply('Lives in Rome')} Done.",
        f"{reply('Lives in Rome')}\nI left out {{small talk}} [as asked].",
        '["Lives in Rome"] That is all.',
    ]:
        assert contents(learn(memory, CHAT, saying(text))) == ["Lives in Rome"]
    assert learn(memory, CHAT, saying("[]")) == []
    assert [(m.type, m.confirmations) for m in memory.list_memories()] == [("fact", 5)]


@pytest.mark.parametrize("kind", [langchain_model, llamaindex_model])
def test_structured_output_is_asked_for_first_and_text_if_that_is_refused(memory, kind):
    class Refusal(Exception):
        status_code = 400

    def refuse(prompt):
        raise Refusal

    model = kind([call("Extraction", memories=[ROME]), refuse, reply("Owns a cat")])
    assert contents(learn(memory, CHAT, model)) == ["Lives in Rome"]
    assert contents(learn(memory, CHAT, model)) == ["Owns a cat"]


def test_a_malformed_reply_stores_nothing_and_says_so(memory):
    for model in [
        saying("The user lives in Rome."),
        saying(""),
        saying(None),
        saying("{}"),
        saying(reply(ROME, ROME)[:-20]),
        saying(reply(ROME, {"type": "fact"})),
        saying(reply(ROME, {"content": " "})),
        saying(reply(ROME, 7)),
        saying("[" * 100_000),
        lambda prompt: prompt,
    ]:
        with pytest.raises(InvalidInputError, match="malformed, so nothing was stored") as caught:
            learn(memory, CHAT, model)
        assert "Rome" not in str(caught.value) and caught.value.__context__ is None
    assert memory.count() == 0


def test_a_repeat_confirms_the_memory_once_wherever_it_is(memory):
    old = memory.save("Lives in Rome", subject="Ann", topic="city", metadata={"a": 1}).memory
    (saved,) = learn(memory.bind(workspace_id="w"), CHAT, saying(reply(ROME, "lives in Rome.")))
    assert (saved.status, saved.memory.id, saved.memory.confirmations) == ("duplicate", old.id, 1)


def test_the_model_sees_related_memories_and_replaces_an_outdated_one(memory):
    old = memory.save("Lives in Paris").memory
    memory.save_conversation([("user", f"I have moved desk {n} times") for n in range(12)])
    memory.bind(user_id="bo").save("Lives in Oslo")
    model = langchain_model([reply({"content": "Lives in Rome", "replaces": old.id})])
    (saved,) = learn(memory, CHAT, model, source="the intake call")
    shown = model.prompts[0].question
    assert old.id in shown and "Lives in Paris" in shown
    assert "Oslo" not in shown and "desk" not in shown
    assert (saved.status, saved.memory.source) == ("replaced", "the intake call")
    assert contents(memory.history(old.id)) == ["Lives in Paris"]
    assert memory.get(old.id).access_count == 0


def test_what_it_may_not_replace_stays_and_the_new_fact_is_kept_beside_it(memory):
    pinned = memory.save("Lives in Paris", topic="home city", pinned=True).memory
    shared = memory.save("The office is in Oslo", scope="tenant").memory
    facts = [
        ROME | {"replaces": pinned.id},
        {"content": "The office is in Bern", "replaces": shared.id},
        {"content": "Owns a cat", "replaces": "nope", "topic": "t" * 99, "action": "delete"},
    ]
    assert [s.status for s in learn(memory, CHAT, saying(reply(*facts)))] == ["created"] * 3
    assert (memory.get(pinned.id), memory.get(shared.id)) == (pinned, shared)


def test_a_secret_is_left_out_and_the_rest_is_kept(memory, caplog):
    secret = "The database is at postgres://ann:hunter2hunter2@db.example.com/app"
    assert contents(learn(memory, CHAT, saying(reply(secret, ROME)))) == ["Lives in Rome"]
    assert "not stored" in caplog.text and "hunter2" not in caplog.text


def test_injected_context_is_never_relearned(memory):
    memory.save("Owns a cat called Miso")
    block = memory.context("the cat").text
    memory.forget("Owns a cat called Miso")
    model = langchain_model([reply("Owns a cat called Miso", block, ROME)])
    messages = [("system", block), ("user", f"{block}\nI have moved to Rome.")]
    assert contents(learn(memory, messages, model)) == ["Lives in Rome"]
    assert "Miso" not in model.prompts[0].question


def test_a_history_sent_again_does_not_undo_a_forget(memory):
    with pytest.raises(InvalidInputError):
        learn(memory, CHAT, saying("?"), conversation_id=1)
    (saved,) = learn(memory, CHAT, Parrot(), conversation_id=1)
    assert saved.memory.source == "conversation 1"
    memory.delete(saved.memory.id)
    learn(memory, [*CHAT, ("user", "I own a cat.")], Parrot(), conversation_id=1)
    assert contents(memory.list_memories()) == ["I own a cat."]


def test_nothing_from_before_a_call_of_the_forget_tool_is_learned(memory):
    result = {"role": "tool", "name": "forget_memory", "content": "Deleted 1 memory:"}
    forgetting = [("user", "Forget Rome."), result, ("assistant", "Done.")]
    saved = learn(memory, [*CHAT, *forgetting, ("user", "I own a cat.")], Parrot())
    assert contents(saved) == ["I own a cat."]


@pytest.mark.parametrize(
    ("meanwhile", "kept"),
    [
        (lambda memory: memory.erase_user(), False),
        (lambda memory: memory.forget("that I live in Rome"), False),
        (lambda memory: memory.clear("user"), False),
        (lambda memory: memory.delete(memory.save("Lives in Rome").memory.id), False),
        (lambda memory: memory.forget("that I live in Rome", dry_run=True), True),
        (lambda memory: memory.bind(session_id="s").end_session(), True),
        (lambda memory: memory.bind(user_id="bo").erase_user(), True),
    ],
)
def test_an_erasure_while_the_model_thinks_drops_the_lesson(memory, meanwhile, kept):
    def model(prompt):
        meanwhile(memory)
        return reply(ROME)

    assert len(learn(memory, CHAT, model)) == memory.count() == kept


def test_another_client_of_a_server_can_drop_the_lesson_too(shared_server, tenant):
    def connect():
        return MemoryEngine(shared_server.url, tenant_id=tenant, user_id="ann")

    with connect() as memory, connect() as other:
        assert learn(memory, CHAT, lambda prompt: reply(f"Erased {other.erase_user()}")) == []
        assert memory.count() == 0
        assert len(learn(memory, CHAT, saying(reply(ROME)))) == other.count() == 1


def test_a_shared_scope_must_be_asked_for_and_allowed(memory):
    (saved,) = learn(memory, CHAT, saying(reply(ROME)), scope="tenant", types=["note"])
    assert (saved.memory.scope, saved.memory.type) == ("tenant", "note")
    with pytest.raises(InvalidInputError, match="use one of: user"):
        learn(memory.bind(writable_scopes=["user"]), CHAT, Parrot(), scope="tenant")


def test_bad_arguments_and_empty_chats_never_reach_the_model(memory):
    model = Parrot()
    with pytest.raises(ConfigurationError, match="chat model"):
        learn(memory, CHAT, "openai:gpt-4.1")
    with pytest.raises(InvalidInputError, match="list"):
        learn(memory, "I have moved to Rome.", model)
    assert learn(memory, [("system", "Be brief.")], model) == model.prompts == []
