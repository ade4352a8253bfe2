"""LangGraph, with the thread as the session. Needs `.[langgraph]` and `langchain-openai`."""

import shop

from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

from mendloop import Harness
from mendloop.toolset.native import as_langchain_tools

with shop.model() as model, Harness.for_langgraph() as harness:
    tools = [shop.charge_card, *as_langchain_tools(harness.task_tools)]
    llm = ChatOpenAI(model=model).bind_tools(tools)

    def think(state: MessagesState) -> MessagesState:
        system = ("system", harness.system_context() + shop.PROMPT)
        return {"messages": [llm.invoke([system, *state["messages"]])]}

    builder = StateGraph(MessagesState).add_node(think).add_node("tools", ToolNode(tools))
    builder.add_edge(START, "think").add_edge("tools", "think")
    graph = builder.add_conditional_edges("think", tools_condition).compile(InMemorySaver())

    config = {
        "callbacks": [harness.adapter.make_callback()],
        "configurable": {"thread_id": shop.SESSION},
    }
    for request in shop.REQUESTS:
        graph.invoke({"messages": [("user", request)]}, config)
        shop.report(harness.settle_sync(shop.SESSION))
