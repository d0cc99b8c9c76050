from datetime import UTC, datetime

import pytest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from llama_index.core.llms import ChatMessage

from langmem_tools import InvalidInputError
from tests.support import contents


def chat(*texts):
    return [{"speaker": "Ann", "content": text} for text in texts]


def test_turns_are_stored_verbatim_with_their_speaker(ann):
    said = datetime(2024, 5, 8, tzinfo=UTC)
    message = {
        "speaker": "Mel",
        "content": " I ran a race! ",
        "created_at": said,
        "metadata": {"n": 1},
    }
    (turn,) = ann.save_conversation([message], conversation_id="c")
    assert (turn.content, turn.type, turn.subject) == (" I ran a race! ", "message", "Mel")
    assert (turn.created_at, turn.metadata) == (said, {"n": 1})
    assert contents(ann.search("Who ran a race?")) == [" I ran a race! "]


def test_sending_a_history_again_adds_only_new_turns_and_no_erased_ones(ann):
    history = chat(*(f"Turn {number}" for number in range(120)))
    turns = ann.save_conversation(history[:110], conversation_id="c")
    ann.delete(turns[109].id)
    assert contents(ann.save_conversation(history[105:111], conversation_id="c")) == ["Turn 110"]
    assert len(ann.save_conversation(history, conversation_id="c")) == 9
    assert ann.count() == 119
    ann.erase_user()
    assert ann.save_conversation(history, conversation_id="c") == []
    assert len(ann.save_conversation(history[:2], conversation_id="another")) == 2


@pytest.mark.parametrize(
    ("calls", "stored"),
    [
        (["abc", "abcd", "cde", "bc", "ab"], "abcde"),
        (["yy", "yyy"], "yyy"),
        (["ayb", "y"], "ayby"),
        (["abc", "abX", "abXd"], "abcXd"),
        (["ab", "cd", "ef"], "abcdef"),
    ],
    ids=["windows", "repeats", "a word said again", "a regenerated answer", "increments"],
)
def test_turns_without_ids_go_by_position(memory, calls, stored):
    saved = [memory.save_conversation(chat(*call), conversation_id=1) for call in calls]
    assert "".join(turn.content for turns in saved for turn in turns) == stored


def test_ids_decide_where_there_are_any(memory):
    def send(*ids):
        return len(
            memory.save_conversation({"role": "user", "content": "yes", "id": id} for id in ids)
        )

    assert [send(0), send(1), send(1, 0, 2, 2), send(0)] == [1, 1, 1, 0]


def test_the_frameworks_messages_are_read_without_prompts_or_tool_output(memory):
    messages = [
        SystemMessage("Be brief"),
        HumanMessage([{"type": "text", "text": "Hello"}, {"type": "image", "url": "x"}]),
        AIMessage("", tool_calls=[{"name": "t", "args": {}, "id": "1"}]),
        ToolMessage("result", tool_call_id="1", name="t"),
        AIMessage("Hi"),
        ChatMessage(role="system", content="Be kind"),
        ChatMessage(role="user", content="Bye"),
    ]
    turns = [(turn.subject, turn.content) for turn in memory.save_conversation(messages)]
    assert turns == [("user", "Hello"), ("assistant", "Hi"), ("user", "Bye")]


@pytest.mark.parametrize("bad", ["text", {"content": "x"}, {"role": "user"}, *chat("x" * 16_001)])
def test_one_bad_message_stores_nothing(memory, bad):
    with pytest.raises(InvalidInputError, match=" 1"):
        memory.save_conversation([*chat("Hello"), bad])
    assert memory.count() == 0
