"""Which memories answer a query, and which a forget request names. No I/O."""

from langmem_tools.ranking.forget import match_request
from langmem_tools.ranking.indexes import searchable_text
from langmem_tools.ranking.query import Query, parse_query
from langmem_tools.ranking.request import Request, parse_request
from langmem_tools.ranking.search import rank

__all__ = [
    "Query",
    "Request",
    "match_request",
    "parse_query",
    "parse_request",
    "rank",
    "searchable_text",
]
