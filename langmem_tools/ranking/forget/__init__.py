"""Which memories a request to forget names."""

from langmem_tools.ranking.forget.judge import Named, match_request
from langmem_tools.ranking.forget.request import Request, parse_request

__all__ = ["Named", "Request", "match_request", "parse_request"]
