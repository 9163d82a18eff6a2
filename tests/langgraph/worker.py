"""One life of a worker: start or resume a job on a SQLite store and checkpointer, and print the outcome."""

import contextlib
import sys
from pathlib import Path

from langchain_core.tools import tool
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command

from loopbound import Budget, BudgetExceeded, ToolRule
from loopbound_langgraph import BudgetCallback
from tests.langgraph.kit import TASK, agent


def main(directory, job, step):
    @tool
    def search(query: str) -> str:
        """Search for something."""
        with Path(directory, "searches").open("a") as log:
            print(query, file=log)
        return f"found {query}"

    store = f"sqlite:///{directory}/ledger.db"
    if job == "approve":
        budget = Budget(tool_calls=1, tools={"search": ToolRule(approve=True)}, store=store)
        callback, resume = BudgetCallback(budget), Command(resume=True)
    else:
        callback, resume = BudgetCallback(Budget(model_calls=5, store=store), run_id="job-1"), None
    config = {"callbacks": [callback], "configurable": {"thread_id": job}}
    with (
        SqliteSaver.from_conn_string(f"{directory}/threads.db") as saver,
        contextlib.suppress(BudgetExceeded),
    ):
        agent([search], checkpointer=saver).invoke(
            TASK if step == "start" else resume, config, durability="sync"
        )
    print(callback.outcome.model_dump_json())


if __name__ == "__main__":
    main(*sys.argv[1:])
