"""Finishing in time, against a real server's template, tokenizer and speed."""

import time
from decimal import Decimal
from itertools import pairwise

import openai

from loopbound import Budget, Price

PRICES = {"large": Price(input=100, output=100), "smol": Price(input=1, output=1)}


class Chat:
    """Keeps the usage that the server reports."""

    def __init__(self, base_url, model="smol", first_delay=0):
        self.base_url, self.model, self.usage, self.first_delay = base_url, model, [], first_delay

    def note(self, response):
        if response.is_success and response.request.url.path.endswith("completions"):
            response.read()
            time.sleep(0 if self.usage else self.first_delay)
            self.usage.append(response.json()["usage"])

    def talk(self, turns):
        messages = [{"role": "user", "content": "Name a colour."}]
        http = openai.DefaultHttpxClient(event_hooks={"response": [self.note]})
        with openai.OpenAI(base_url=self.base_url, api_key="unused", http_client=http) as client:
            for _ in range(turns):
                reply = client.chat.completions.create(model=self.model, messages=messages, max_tokens=8)
                messages += [
                    {"role": "assistant", "content": reply.choices[0].message.content},
                    {"role": "user", "content": "Name another."},
                ]
                time.sleep(self.first_delay / 10)


def test_a_note_reaches_the_model_and_stays_in_its_prompt(real_model):
    chat = Chat(real_model)
    outcome = Budget(model_calls=6, tell_model=True, repeats=None, prices=PRICES).run(lambda: chat.talk(5))
    sizes = [each["prompt_tokens"] for each in chat.usage]
    grown = [later - earlier for earlier, later in pairwise(sizes)]
    assert grown[2] > 40 > max(grown[:2])
    assert 0 < grown[3] < 40
    assert (outcome.status, outcome.usage.input_tokens) == ("complete", sum(sizes))


def test_a_cheaper_model_finishes_the_chat(real_model):
    """The server has one model, and answers to any name."""
    chat = Chat(real_model, "large")
    budget = Budget(usd="0.03", cheaper_models={"large": "smol"}, repeats=None, prices=PRICES)
    outcome = budget.run(lambda: chat.talk(7))
    tokens = [each["total_tokens"] for each in chat.usage]
    costs = [Decimal(100 * sum(tokens[:dear]) + sum(tokens[dear:])) / 10**6 for dear in range(1, 7)]
    assert (outcome.status, len(tokens)) == ("complete", 7)
    assert outcome.usage.usd in costs
    assert outcome.usage.usd <= Decimal("0.03")


def test_a_chat_wraps_up_before_its_deadline(real_model):
    """One slow call sets the pace, so that a busy machine's own delays are small beside the time kept."""
    chat = Chat(real_model, first_delay=3)
    outcome = Budget(seconds=20, on_limit="wrap_up", repeats=None, prices=PRICES).run(lambda: chat.talk(1000))
    assert (outcome.stop.bound, bool(outcome.answer)) == ("seconds", True)
    assert len(chat.usage) > 1
