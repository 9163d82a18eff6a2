"""Run a healthy agent, a stopped one and a stopped node on the copy of LangGraph in the given folder."""

import json
import sys

if __name__ == "__main__":
    sys.path.insert(0, sys.argv[1])

    from langgraph.checkpoint.memory import InMemorySaver

    from loopbound import Budget
    from loopbound_langgraph import bounded_node
    from tests.langgraph.kit import TASK, agent, ask, in_a_row, line, outcome_of, stopped

    answer = agent(checkpointer=InMemorySaver()).invoke(TASK, config := line())["messages"][-1].text
    stops = [
        stopped(agent(checkpointer=InMemorySaver()), TASK, line(model_calls=1)),
        stopped(in_a_row(bounded_node(ask, Budget(model_calls=0)), ask), {"notes": []}, line()),
    ]
    bounds = [each.stop.bound for each in stops]
    print(json.dumps({"answer": answer, "bounds": bounds, "warnings": outcome_of(config).warnings}))
