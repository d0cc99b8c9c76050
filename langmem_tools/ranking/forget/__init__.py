"""Which memories a request to forget names."""

from langmem_tools.ranking.forget.judge import NOT_SURE, ForgetJudge, Named, says_the_same, turns_of
from langmem_tools.ranking.forget.request import Request, parse_request

__all__ = [
    "NOT_SURE",
    "ForgetJudge",
    "Named",
    "Request",
    "parse_request",
    "says_the_same",
    "turns_of",
]
