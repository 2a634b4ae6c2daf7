"""The job as a LangGraph conversation in the usual idiom: `MessagesState`, a chat model and a `ToolNode`."""

from typing import Any

from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from benchmarks.workload import READER, read_page

CONFIG: Any = {"recursion_limit": 10**6}


def builder() -> StateGraph:
    chat = ChatOpenAI(model=READER, disable_streaming=True, max_retries=0).bind_tools([read_page])

    async def model(state: MessagesState) -> dict[str, Any]:
        return {"messages": [await chat.ainvoke(state["messages"])]}

    graph = StateGraph(MessagesState).add_node(model).add_node(ToolNode([read_page]))
    return graph.add_edge(START, "model").add_conditional_edges("model", tools_condition).add_edge("tools", "model")
