"""Requests as the HTTP hook hands them to a dialect."""

import json

from loopbound.dialects.paths import dialect_for

CHAT, RESPONSES, MESSAGES = "/v1/chat/completions", "/v1/responses", "/v1/messages"
GEMINI = "/v1beta/models/gemini-2.5-flash:generateContent"
INTERACTIONS = "/v1beta/interactions"
HELLO = [{"role": "user", "content": "Hello"}]
BASES = {
    CHAT: {"model": "gpt-4o", "messages": HELLO},
    RESPONSES: {"model": "gpt-5", "input": "Hello"},
    MESSAGES: {"model": "claude-sonnet-4-5", "messages": HELLO, "max_tokens": 8000},
    GEMINI: {"contents": [{"role": "user", "parts": [{"text": "Hello"}]}]},
    INTERACTIONS: {"model": "gemini-2.5-flash", "input": "Hello"},
}


def encode(data):
    return json.dumps(data, ensure_ascii=False, separators=(",", ":")).encode()


def request(path, host="localhost", signed=False, **fields):
    return dialect_for(path)(encode(BASES.get(path, {}) | fields), host, path, signed)


def rewritten(request, **changes):
    return json.loads(request.rewrite(**changes))
