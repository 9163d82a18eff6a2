"""python agent.py STORY: the stories of node/agent.js, on Gemini's REST API and the standard library."""

import itertools
import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from urllib.request import Request, urlopen

SCHEMA = {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]}


def post(method, contents, **more):
    url = f"{os.environ['GOOGLE_GEMINI_BASE_URL']}/v1beta/models/gemini-3.1-pro-preview:{method}"
    headers = {"content-type": "application/json", "x-goog-api-key": os.environ["GEMINI_API_KEY"]}
    return urlopen(Request(url, json.dumps({"contents": contents, **more}).encode(), headers))


def create(contents, **more):
    return json.load(post("generateContent", contents, **more))["candidates"][0]["content"]


def asking(text):
    return [{"role": "user", "parts": [{"text": text}]}]


def ask(worker=0):
    for n in itertools.count():
        print(create(asking(f"Question {worker}.{n}"))["parts"][0]["text"][:80])


def parallel():
    with ThreadPoolExecutor(32) as pool:
        pool.map(ask, range(32))


def stream():
    for line in post("streamGenerateContent?alt=sse", asking("Write.")):
        for candidate in json.loads(line[5:]).get("candidates", ()) if line.startswith(b"data:") else ():
            print(*(part["text"] for part in candidate["content"].get("parts", ())), flush=True)


def agent():
    contents, tools = (
        asking("Find it."),
        [{"functionDeclarations": [{"name": "search", "parameters": SCHEMA}]}],
    )
    while "functionCall" in (reply := create(contents, tools=tools))["parts"][-1]:
        result = {"functionResponse": {"name": "search", "response": {"result": "Nothing."}}}
        contents += [reply, {"role": "user", "parts": [result]}]
    print(reply["parts"][0]["text"])


globals()[sys.argv[1]]()
