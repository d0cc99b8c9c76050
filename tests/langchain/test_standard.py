"""LangChain's own conformance suites."""

import functools

import pytest
from langchain_tests import integration_tests, unit_tests

from langmem_tools import MemoryEngine
from langmem_tools.langchain import MemoryRetriever, MemoryToolkit


@functools.cache
def engine():
    memory = MemoryEngine(":memory:", user_id="ann")
    memory.save_many([f"Likes {kind} tea" for kind in ("green", "black", "mint", "jasmine")])
    return memory


class Examples:
    @pytest.fixture(
        params=["save", "search", "context", "forget", "list", "update", "delete"], autouse=True
    )
    def choose(self, request):
        self.verb = request.param

    @property
    def tool_constructor(self):
        return MemoryToolkit(engine=engine(), tools=[self.verb]).get_tools()[0]

    @property
    def tool_invoke_params_example(self):
        if self.verb in ("update", "delete"):
            id = engine().save("Owns a bicycle").memory.id
            return {"id": id, "type": "trait"} if self.verb == "update" else {"id": id}
        return {"save": {"content": "Owns a cat"}, "list": {}}.get(self.verb, {"query": "a cat"})


class TestToolsUnit(Examples, unit_tests.ToolsUnitTests):
    pass


class TestToolsIntegration(Examples, integration_tests.ToolsIntegrationTests):
    pass


class TestRetriever(integration_tests.RetrieversIntegrationTests):
    @property
    def retriever_constructor(self):
        return MemoryRetriever

    @property
    def retriever_constructor_params(self):
        return {"engine": engine()}

    @property
    def retriever_query_example(self):
        return "likes tea"
