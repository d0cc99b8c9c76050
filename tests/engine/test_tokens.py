"""The shipped vocabulary counts as tiktoken's own does, and needs no download."""

import pytest
import tiktoken

from langmem_tools.domain.block import frame
from langmem_tools.engine import tokens


@pytest.mark.parametrize(
    "text",
    [
        "Has a physiotherapy appointment next Tuesday, and I'LL take the early slot  ",
        "MAX_RETRIES=5 in services/search/config.ts,\r\n\tsee 9f8b2c1e-77aa-4b1d <|endoftext|>",
        "Su hija Ana tiene cuatro años y juega al pádel los martes",
        "她每天早上都喝绿茶，晚上去公园散步 🍵",
        "Живёт в Москве и работает врачом",
    ],
)
def test_the_count_is_tiktokens(text):
    for sample in (text, frame([f'- [fact, 2025-03-14] "{text}"'] * 3)):
        expected = tiktoken.get_encoding("cl100k_base").encode_ordinary(sample)
        assert tokens.count_tokens(sample) == len(expected)


def test_every_token_has_tiktokens_rank():
    ours, theirs, ranks = tokens._encoding(), tiktoken.get_encoding("cl100k_base"), range(100_256)
    assert ours.decode_tokens_bytes(ranks) == theirs.decode_tokens_bytes(ranks)


def test_counting_fetches_nothing(monkeypatch):
    monkeypatch.delattr("tiktoken.load.read_file_cached")
    monkeypatch.delattr("tiktoken.get_encoding")
    tokens._encoding.cache_clear()
    assert tokens.count_tokens("绿茶 is green tea") == 7
