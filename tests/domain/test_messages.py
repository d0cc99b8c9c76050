"""One conversation, with an image and a tool call, as each API and framework writes it."""

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage, messages_to_dict
from llama_index.core.base.llms.types import ChatMessage, ToolCallBlock

from langmem_tools.domain.messages import asks_to_forget, exchanges, read_messages

TOOL, ASKED, ANSWER = "team_forget_memory", "Drop Rome.", "Done."
LANGCHAIN = [
    HumanMessage(ASKED),
    AIMessage("", tool_calls=[{"name": TOOL, "args": {}, "id": "1"}]),
    ToolMessage("Gone", tool_call_id="1"),
    AIMessage([{"type": "thinking", "thinking": "Hm"}, {"type": "text", "text": ANSWER}]),
]
LLAMAINDEX = [
    ChatMessage(ASKED),
    ChatMessage(role="assistant", blocks=[ToolCallBlock(tool_name=TOOL)]),
    ChatMessage("Gone", role="tool"),
    ChatMessage(ANSWER, role="assistant"),
]
FORMATS = {
    "chat completions": [
        {"role": "user", "content": {"type": "image_url", "image_url": {"url": "data:,"}}},
        {"role": "user", "content": {"type": "text", "text": ASKED}},
        {"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": TOOL}}]},
        {"role": "tool", "tool_call_id": "1", "content": {"deleted": 1}},
        {"role": "assistant", "content": ANSWER},
    ],
    "responses": [
        {"type": "message", "role": "user", "content": [{"type": "input_text", "text": ASKED}]},
        {"type": "reasoning", "id": "r", "content": [{"type": "reasoning_text", "text": "Hm"}]},
        {"type": "function_call", "call_id": "1", "name": TOOL, "arguments": "{}"},
        {"type": "function_call_output", "call_id": "1", "output": "Gone"},
        {"type": "web_search_call", "id": "w", "status": "completed"},
        {
            "type": "message",
            "role": "assistant",
            "content": [{"type": "output_text", "text": ANSWER}],
        },
    ],
    "anthropic": [
        {"role": "user", "content": ASKED},
        {"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": TOOL}]},
        {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": "1", "content": "Gone"}],
        },
        {"role": "assistant", "content": [{"type": "text", "text": ANSWER}]},
    ],
    "gemini": [
        {"role": "user", "parts": [{"text": ASKED}]},
        {"role": "model", "parts": [{"function_call": {"name": TOOL, "args": {}}}]},
        {"role": "user", "parts": [{"function_response": {"name": TOOL, "response": {}}}]},
        {"role": "model", "parts": [{"text": "Hm", "thought": True}, {"text": ANSWER}]},
    ],
    "langchain": LANGCHAIN,
    "langchain dumped": [message.model_dump() for message in LANGCHAIN],
    "langchain nested": messages_to_dict(LANGCHAIN),
    "llamaindex": LLAMAINDEX,
    "llamaindex dumped": [message.model_dump() for message in LLAMAINDEX],
}


@pytest.mark.parametrize("history", FORMATS.values(), ids=FORMATS)
def test_the_text_turns_are_read_and_the_call_to_forget_is_seen(history):
    said = [(message.speaker, message.content) for message in read_messages(history)]
    assert said == [("user", ASKED), ("assistant", ANSWER)]
    (exchange,) = exchanges(history)
    assert asks_to_forget(exchange) and not asks_to_forget([history[0], history[-1]])


def test_another_tools_words_are_no_erasure():
    result = {"role": "tool", "name": "clean_cache", "content": "Deleted 3 memory dumps"}
    assert not asks_to_forget([{"role": "user", "name": "forget_memory", "content": "Hi"}, result])
    assert asks_to_forget([result | {"name": "mcp__memory__delete_memory", "content": "Fertig"}])
