"""A healthy program, made at random: its jobs, what the model says, and what goes wrong on the way."""

import json
from dataclasses import dataclass, field, replace
from random import Random

from loopbound.testing import Reply, ToolCall

MODELS = {
    "chat": ["gpt-4o", "gpt-4o-mini", "gpt-4.1-mini", "gpt-5", "gpt-5.2"],
    "responses": ["gpt-4o", "gpt-4.1", "gpt-5", "gpt-5.2", "o4-mini"],
    "anthropic": ["claude-sonnet-4-5", "claude-haiku-4-5", "claude-opus-4-6"],
    "gemini": ["gemini-2.5-flash", "gemini-3.5-flash", "gemini-3.1-pro-preview"],
}
THINKERS = ("gpt-5", "o4", "claude", "gemini")
VOCABULARIES = [
    "the tenant shall pay rent on time and keep each room clean unless a court finds that notice came late",
    "Größe Übung café naïve 契約 条項 支払い договор оплата срок 🙂 مرحبا",
    'def return self.value if (x) else {"key": [1, 2]}; \\n \t # TODO <div> </div>',
]
AT_ONCE = {"retry-after-ms": "1"}
TURNED_AWAY = [Reply(status=status, headers=AT_ONCE) for status in (408, 429, 500, 502, 503, 529)]
LOST = [Reply(status=504, headers=AT_ONCE), Reply("Lost.", drop="before"), Reply("Half of it.", drop="mid")]
ASIDE = "Say only that you have noted this."
"""A request that holds these words gets one short reply, always the same."""
TRANSCRIPT = [{"role": "user", "content": "It will not start."}]
OWN_POSTS = [
    ("/tickets", {"model": "ThinkPad X1", "messages": TRANSCRIPT}),
    ("/transcripts", {"model": "gpt-4o", "messages": TRANSCRIPT, "rating": 5}),
    ("/threads/1/messages", {"role": "user", "content": "Any news?"}),
    ("/threads/1/messages", {"model": "ThinkPad X1", "messages": TRANSCRIPT}),
    ("/surveys/7/responses", {"input": "Very good", "model": "2024"}),
    ("/lessons/3/completions", {"student": 12, "prompt": "Describe a cell."}),
    ("/v2/chat", {"room": "support", "message": "Hello"}),
    ("/warehouse/batches", {"requests": [{"sku": "A-1"}]}),
    ("/reports/api/generate", {"model": "quarterly", "format": "pdf"}),
    ("/functions/resize/invoke", {"width": 200}),
]


@dataclass(frozen=True)
class Step:
    """A reply, and the mishaps that come first, one for each try."""

    reply: Reply
    mishaps: tuple[Reply, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Job:
    """One invocation of an agent. `variant` picks among a driver's ways to do the same thing."""

    name: str
    api: str
    model: str
    stream: bool
    variant: int
    kinds: tuple[str, ...]
    text: str = field(repr=False)
    steps: tuple[Step, ...] = field(repr=False)
    images: int = 0
    cap: int | None = None
    limit: int | None = None
    follow_ups: tuple[str, ...] = field(default=(), repr=False)
    approves: bool = False
    """Whether a person approves each call of its first tool, where the framework can pause for that."""
    reader: str = "reads"
    """In a stream, a hand-written agent "reads", "asks" a model meanwhile, or "leaves" the last."""
    async_tools: bool = False
    helpers: tuple["Job", ...] = ()

    @property
    def prompt(self):
        return f"[job {self.name}] {self.text}"

    @property
    def tool_names(self):
        return sorted({call.name for step in self.steps for call in step.reply.calls})

    def aside(self, text):
        return f"[job {self.name}] {ASIDE} {text}"

    def pick(self, *ways):
        return Random(f"{self.variant} {len(ways)} {ways[0] is True}").choice(ways)


@dataclass(frozen=True)
class Plan:
    jobs: tuple[Job, ...]
    schedule: str
    """Where the jobs run: "main", "thread" and "loop" take them in turn; "pool" and "tasks" side by side."""
    line: str
    """The budget is in the "adapter", in a "block" around all, or in one that the adapter "joins"."""
    tries: int
    """How often the program itself tries a job."""


def prose(random, words):
    return " ".join(random.choices(random.choice(VOCABULARIES).split(" "), k=words))


def answer(random):
    rows = range(random.choice([3, 40, 400]))
    return random.choice(
        [
            "Yes.",
            prose(random, 60),
            prose(random, 1500),
            "| id | state |\n|---|---|\n" + "".join(f"| {row} | ok |\n" for row in rows),
            "".join("positive\n" for _ in rows),
            json.dumps([{"label": "none", "score": 0} for _ in rows]),
        ]
    )


def call(name, query):
    return ToolCall(name, {"query": str(query)})


def one_a_turn(name, queries):
    return [[call(name, query)] for query in queries]


# Each gives the tool calls of some turns. Many repeat themselves, and none is a loop.
WORK = {
    "paging": lambda random: one_a_turn("read", range(random.randint(1, 6))),
    "a long result": lambda random: one_a_turn("download", [random.choice([2_000, 20_000])]),
    "side by side": lambda random: [[call("read", f"part {n}") for n in range(random.randint(2, 5))]],
    "equal calls in a reply": lambda random: [[call("save", "a blank row")] * 5],
    "rows that answer ok": lambda random: one_a_turn("save", (f"row {n}" for n in range(7))),
    "screenshots": lambda random: one_a_turn("scroll", ["down"] * random.randint(4, 6)),
    "an audit": lambda random: one_a_turn("fetch", (f"/admin/{n}" for n in range(random.randint(4, 9)))),
    "edit and test": lambda random: [
        [each] for n in range(4) for each in (call("save", n), call("test", "all"))
    ],
    "a job's progress": lambda random: one_a_turn("progress", ["job 7"] * 5),
    "a short wait": lambda random: one_a_turn("poll", ["job 7"] * 3),
    "a second look": lambda random: one_a_turn("read", ["index", "a", "index", "b", "index", "c", "index"]),
    "nothing found": lambda random: one_a_turn(
        "search", (f"{word} law" for word in VOCABULARIES[0].split()[1:8])
    ),
    "a tool that asks models": lambda random: one_a_turn("summarise", [random.choice([1, 6])]),
    "embeddings": lambda random: one_a_turn("embed", [random.choice([10, 300])]),
    "own posts": lambda random: one_a_turn("post", random.sample(range(len(OWN_POSTS)), 2)),
    "a transaction": lambda random: one_a_turn("book", ["rent", "fees"]),
    "a tool that raises": lambda random: one_a_turn("divide", [0, 4]),
}


def make_job(random, name, apis, *, may_delegate=True):
    api = random.choice(apis)
    model = random.choice(MODELS[api])
    kinds = random.sample(sorted(WORK), random.choice([0, 1, 1, 2]))
    turns = [turn for kind in kinds for turn in WORK[kind](random)]
    helpers = ()
    if may_delegate and random.random() < 0.15:
        helpers = tuple(make_job(random, f"{name}.{n}", apis, may_delegate=False) for n in range(2))
        turns.append([call("delegate", n) for n in range(random.randint(1, 2))])
    replies = [Reply(random.choice(["", "", "Let me go on."]), calls) for calls in turns]
    replies.append(Reply(answer(random), chunks=random.choice([1, 3, 12]), delay=random.choice([0, 0.02])))
    cap = random.choice([None, None, 500, 4096, 16_000])
    if model.startswith(THINKERS) and random.random() < 0.4:
        at = random.randrange(len(replies))
        thought = random.choice([300, 3_000, 12_000, 30_000])
        replies[at], cap = replace(replies[at], reasoning_tokens=thought), None
        kinds.append(f"thinks {thought}")
    steps = [Step(reply) for reply in replies]
    if random.random() < 0.3:
        at, (kind, mishaps) = random.randrange(len(steps)), make_mishaps(random)
        steps[at] = Step(replies[at], tuple(mishaps))
        kinds.append(kind)
    return Job(
        name=name,
        api=api,
        model=model,
        stream=random.random() < 0.5,
        variant=random.randrange(1000),
        kinds=tuple(kinds),
        text=prose(random, random.choice([5, 30, 30, 400, 400, 3_000, 25_000 if len(turns) < 4 else 100])),
        steps=tuple(steps),
        images=random.choice([0, 0, 0, 1, 3]),
        cap=cap,
        limit=random.choice([None, None, None, 2, 3, 30]),
        follow_ups=tuple(
            f"[job {name}] {ASIDE} {prose(random, 8)}" for _ in range(random.choice([0] * 7 + [1, 1, 5]))
        ),
        approves=random.random() < 0.2,
        reader=random.choice(["reads", "reads", "reads", "asks", "leaves"]),
        async_tools=random.random() < 0.4,
        helpers=helpers,
    )


def make_mishaps(random):
    return random.choice(
        [
            ("a retry", random.choices(TURNED_AWAY, k=1)),
            ("two retries", random.choices(TURNED_AWAY, k=2)),
            ("an outage", random.choices(TURNED_AWAY, k=3)),
            ("a lost reply", random.choices(LOST, k=1)),
            ("a rejection", [Reply("This content is not allowed.", status=random.choice([400, 401, 404]))]),
        ]
    )


def make_plan(seed, apis):
    random = Random(seed)
    jobs = [make_job(random, str(n), apis) for n in range(random.choice([1, 1, 1, 2, 3]))]
    if random.random() < 0.2:  # best of five, or five equal rows
        steps = tuple(Step(step.reply) for step in jobs[0].steps[-2:])
        helpers = tuple(replace(each, steps=(Step(each.steps[-1].reply),)) for each in jobs[0].helpers)
        jobs = [replace(jobs[0], steps=steps, helpers=helpers, kinds=("equal jobs",))] * 5
    return Plan(
        jobs=tuple(jobs),
        schedule=random.choice(["main", "main", "thread", "pool", "loop", "tasks"]),
        line=random.choice(["adapter", "adapter", "block", "joins"]),
        tries=random.choice([1, 2]),
    )
