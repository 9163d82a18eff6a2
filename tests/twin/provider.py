"""The scripted provider, made to bill a twin test's requests as the vendors would."""

import re

from loopbound.testing import Provider
from loopbound.testing._bill import Usage
from loopbound.testing._prompt import BYTES_PER_TOKEN, Turn
from tests.twin.compare import NOTICE, as_text

PICTURE_TOKENS = {"gpt-4o-mini": 36_835, "gpt-4.1-mini": 1_490, "o4": 1_582, "claude": 1_229, "": 1_105}
"""For 1280 by 720 pixels, by the start of the model's name."""
LEAST_CAP, WORKING_CAP, TOOL_PROMPT = 16, 16_384, 300


class TwinProvider(Provider):
    def _read(self, dialect, path, body):
        """Pictures are counted and billed. A loop notice is not, so that usage can be compared."""
        prompt = super()._read(dialect, path, body)
        prompt.turns = [turn for turn in prompt.turns if not turn.text.startswith(NOTICE)]
        each = next(tokens for name, tokens in PICTURE_TOKENS.items() if prompt.model.startswith(name))
        if pictures := len(re.findall(r"iVBORw0KGgo|/photo\d\.png", repr(body))):
            prompt.turns.insert(0, Turn("system", " " * (pictures * each * BYTES_PER_TOKEN)))
        return prompt

    def needs(self, model, left):
        """The bill, and what a hard bound must also have room for.

        That is the input of a request that never worked, the most that a reply may have cost if it was
        lost or its stream was `left`, the bytes of an embedding, whose tokens nothing counts, the
        lowest cap that the API takes, which is over 1,024 tokens where Claude is to think, and the prompt
        that a Chat server adds for tools, which no count shows.
        """
        bill, answered = self.bill, {as_text(request.body) for request in model.answered}
        failed = {as_text(request.body): request for request in self.requests}
        extra = [
            (each.model, Usage(each.input_tokens)) for key, each in failed.items() if key not in answered
        ]
        extra += [
            (each.model, Usage(each.input_tokens, min(each.cap or WORKING_CAP, WORKING_CAP)))
            for each in (*model.lost, *left)
        ]
        embeddings = [each for each in self.other_requests if each.api == "embeddings"]
        extra += [(each.model, Usage(len(each.raw))) for each in embeddings]
        thinks = any("budget_tokens" in (each.body.get("thinking") or ()) for each in self.requests)
        chat_tools = any(each.api == "chat" and each.tools for each in self.requests)
        extra.append((self.requests[-1].model, Usage(TOOL_PROMPT * chat_tools, LEAST_CAP + 1024 * thinks)))
        for name, usage in extra:
            bill = self._prices.charge(bill, name, usage)
        return bill
