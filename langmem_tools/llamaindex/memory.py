"""A `Memory` whose prompt only grows."""

from typing import Any

from llama_index.core.base.llms.types import ChatMessage, TextBlock
from llama_index.core.memory import Memory


class AppendOnlyMemory(Memory):
    """LlamaIndex's `Memory`, with a `MemoryBlock`'s memories beside their user messages.

    `Memory` puts a block's text in a system message of its own, which it rewrites on every turn.
    Use it as `AppendOnlyMemory.from_defaults(session_id=..., memory_blocks=[MemoryBlock(...)])`.
    """

    async def aget(
        self, input: str | ChatMessage | None = None, **block_kwargs: Any
    ) -> list[ChatMessage]:
        if isinstance(input, ChatMessage):
            # `Memory` passes only a string on to its blocks.
            input = input.content if input.role == "user" else None
        beside: list[tuple[ChatMessage, str]] = []
        messages = await super().aget(input, memories_beside=beside, **block_kwargs)
        numbers = {id(message): number for number, message in enumerate(messages)}
        for message, text in beside:
            if (number := numbers.get(id(message))) is None:
                # It is `input`, which the caller adds to the prompt itself.
                messages.append(ChatMessage(text))
            else:
                blocks = [TextBlock(text=text), *messages[number].blocks]
                messages[number] = message.model_copy(update={"blocks": blocks})
        return messages
