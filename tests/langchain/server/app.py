"""What `langgraph dev` serves to the tests: agents that answer with all that memory gave them."""

from langchain.agents import create_agent
from langgraph.graph import START, MessagesState, StateGraph
from langgraph_sdk import Auth

from integrations.scripted import call, langchain_model
from langmem_tools import MemoryEngine
from langmem_tools.langchain import MemoryMiddleware, MemoryRetriever, MemoryToolkit

auth = Auth()
engine = MemoryEngine(":memory:")
for user in ("ann", "bo"):
    engine.bind(user_id=user).save(f"The locker belongs to {user}")
for team in ("red", "blue"):
    engine.bind(team_id=team).save(f"The spare locker belongs to team {team}", scope="team")


@auth.authenticate
async def authenticate(authorization):
    name = authorization.removeprefix("Bearer ")
    return {"identity": name} | ({"team_id": "red"} if name == "ann" else {})


def search_then_repeat(prompt):
    return prompt.result if prompt.said_by("tool") else call("search_memory", query="whose locker")


async def retrieve(state):
    retriever = MemoryRetriever(engine, ids_from_call=True, trusted_callers=["backend"])
    found = await retriever.ainvoke("whose locker")
    return {"messages": [("assistant", str([document.page_content for document in found]))]}


def repeating(memory):
    model = langchain_model(lambda prompt: str(prompt.messages))
    return create_agent(model, middleware=[MemoryMiddleware(memory, trusted_callers=["backend"])])


middleware = repeating(engine)
bound = repeating(engine.bind(user_id="ann"))
tools = create_agent(
    langchain_model(search_then_repeat),
    MemoryToolkit(engine, trusted_callers=["backend"]).get_tools(),
)
retriever = StateGraph(MessagesState).add_node(retrieve).add_edge(START, "retrieve").compile()
