"""Plain agent loops, as a user would write them."""

import json

import anthropic
import openai

from loopbound import Budget, bounded_model, bounded_tool

SCHEMA = {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]}


def chat(tools, task="Find it."):
    messages = [{"role": "user", "content": task}]
    offered = [{"type": "function", "function": {"name": name, "parameters": SCHEMA}} for name in tools]
    with openai.OpenAI() as client:
        while True:
            reply = client.chat.completions.create(model="gpt-4o-mini", messages=messages, tools=offered)
            message = reply.choices[0].message
            if not message.tool_calls:
                return message.content
            messages.append(message)
            for call in message.tool_calls:
                result = use(tools[call.function.name], json.loads(call.function.arguments))
                messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


def responses(tools, task="Find it."):
    items = [{"role": "user", "content": task}]
    offered = [{"type": "function", "name": name, "parameters": SCHEMA} for name in tools]
    with openai.OpenAI() as client:
        while True:
            reply = client.responses.create(model="gpt-4o-mini", input=items, tools=offered)
            calls = [item for item in reply.output if item.type == "function_call"]
            if not calls:
                return reply.output_text
            items += reply.output
            for call in calls:
                result = use(tools[call.name], json.loads(call.arguments))
                items.append({"type": "function_call_output", "call_id": call.call_id, "output": result})


def claude(tools, task="Find it."):
    messages = [{"role": "user", "content": task}]
    offered = [{"name": name, "input_schema": SCHEMA} for name in tools]
    with anthropic.Anthropic() as client:
        while True:
            reply = client.messages.create(
                model="claude-haiku-4-5", max_tokens=500, messages=messages, tools=offered
            )
            calls = [block for block in reply.content if block.type == "tool_use"]
            if not calls:
                return reply.content[0].text
            results = [
                {"type": "tool_result", "tool_use_id": call.id, "content": use(tools[call.name], call.input)}
                for call in calls
            ]
            messages += [
                {"role": "assistant", "content": reply.content},
                {"role": "user", "content": results},
            ]


def use(tool, arguments):
    try:
        return json.dumps(tool(**arguments))
    except (TypeError, LookupError) as error:
        return json.dumps({"error": str(error)})


class Tool:
    """A tool that keeps count. `answer` takes the number of the run, from 1."""

    def __init__(self, answer=lambda n: "nothing found", name="search", wrapped=True):
        self.runs = 0

        def tool(query, limit=10):
            self.runs += 1
            return answer(self.runs)

        self.offer = {name: bounded_tool(tool, name=name) if wrapped else tool}


def play(turns, budget=None):
    """Run a model that is off the wire. A turn is a reply's text, or a list of (tool, arguments, result).

    A result that is a function is called, and one that is an exception is raised.
    Returns the outcome and the names of the tools that ran.
    """
    ran = []
    messages = [{"role": "user", "content": "Do it."}]

    @bounded_model
    def model(messages):
        number = sum(message["role"] == "assistant" for message in messages)
        turn = turns[number]
        if isinstance(turn, str):
            return {"role": "assistant", "content": turn}
        calls = [
            {
                "id": f"c{number}-{i}",
                "type": "function",
                "function": {"name": name, "arguments": json.dumps(args)},
            }
            for i, (name, args, _) in enumerate(turn)
        ]
        return {"role": "assistant", "content": f"Thought {number}.", "tool_calls": calls}

    def run_tool(name, arguments, result):
        def tool(**_):
            ran.append(name)
            if isinstance(result, Exception):
                raise result
            return result() if callable(result) else result

        return use(bounded_tool(tool, name=name), arguments)

    def agent():
        for turn in turns:
            messages.append(reply := model(messages))
            if isinstance(turn, str):
                messages.append({"role": "user", "content": "Go on."})
                continue
            for call, step in zip(reply["tool_calls"], turn, strict=True):
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": run_tool(*step)})

    return (budget or Budget(model_calls=200)).run(agent), ran
