"""Notice when a run starts a program that can call models, with an environment that lets it spend unseen."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import groupby, pairwise, takewhile
from typing import Any

from loopbound.patching.registry import patch
from loopbound.state import events
from loopbound.state.run import RunState
from loopbound.state.scope import current
from loopbound.transports import behind_gateway
from loopbound.values.budget_fields import BudgetFields

_CAN_CALL_MODELS = re.compile(
    r"(python|pypy|node|ruby|perl|php)[\d.]*w?|py|ipython|pytest|jupyter|nodejs|deno|bun|tsx|ts-node|java|dotnet"
    r"|rscript|julia|pwsh|powershell|uvx|npx|bunx|pnpx"
    r"|claude|codex|gemini|opencode|aider|mini|mini-swe-agent|sweagent|goose|crush|cursor-agent|copilot|amp"
    r"|cline|qwen|droid|kiro-cli|openhands|interpreter|llm"
)
_RUNNERS = ("uv", "poetry", "pipx", "pdm", "hatch", "conda", "npm", "pnpm", "yarn", "go", "cargo")
_RUNS = frozenset({"run", "exec", "start", "test", "dlx"})
"""After one of `_RUNNERS`, these run a project's own code."""
_SHELLS = ("sh", "bash", "dash", "zsh")
_BEFORE_A_COMMAND = re.compile(
    r"env|sudo|exec|nohup|setsid|nice|time|timeout|stdbuf|xargs|if|then|else|do|while|until|[{!]"
    r"|-.*|\w+=.*|[\d.]+[smh]?",
    re.DOTALL,
)
_TAKES_A_VALUE = ("-u", "-g", "-s", "-C", "-I")
"""Options of sudo, env, timeout and xargs."""
_SYSTEM_FOLDERS = ("/bin", "/sbin", "/usr/bin", "/usr/sbin")
"""Many of the system's own tools are scripts."""
_SEPARATORS = ";&|()`\n"
_SPENDING = frozenset({"model_calls", "tokens", "input_tokens", "output_tokens", "usd", "tenant_usd"})


def install() -> None:
    patch(subprocess.Popen, "__init__", _popen)  # asyncio's subprocesses and os.popen use it too
    patch(os, "system", _system)


def bounds_spending(budget: BudgetFields) -> bool:
    """Whether the user has set a bound on calls, tokens or money."""
    return any(getattr(budget, field) is not None for field in _SPENDING & budget.model_fields_set)


def _popen(original: Callable[..., None], process: Any, /, *args: Any, **options: Any) -> None:
    original(process, *args, **options)
    if scope := current():
        given = process.args
        words = [*map(os.fsdecode, [given] if isinstance(given, str | bytes | os.PathLike) else given)]
        is_a_line = options.get("shell") or (sys.platform == "win32" and isinstance(given, str))
        command = ["sh", "-c", *words] if is_a_line else words
        _notice(scope.run, command, options.get("env"), os.fsdecode(options.get("cwd") or ""))


def _system(original: Callable[..., int], /, command: Any) -> int:
    if scope := current():
        _notice(scope.run, ["sh", "-c", os.fsdecode(command)])
    return original(command)


def _notice(
    run: RunState, command: Sequence[str], env: Mapping[Any, Any] | None = None, cwd: str = ""
) -> None:
    address = (os.environ if env is None else env).get(behind_gateway.ADDRESS, "")
    if _is_covered(run, behind_gateway.run_behind(os.fsdecode(address))):
        return
    for name in _programs(command, cwd):
        # The arguments may hold keys or prompts, so only the program is named.
        text = (
            f"The run started {name!r}, whose model calls it cannot see. "
            "Start it with env=run.environ(), and they will spend from the run."
        )
        events.warn(run, f"hard:subprocess {name}", text, hard=False)


def _is_covered(run: RunState, charged: RunState | None) -> bool:
    """The gateway of a run further out will do, if no run on the way there has a bound to keep."""
    inner = takewhile(lambda each: each is not charged, run.chain)
    return charged in run.chain and not any(bounds_spending(each.budget) for each in inner)


def _programs(command: Sequence[str], cwd: str) -> Iterator[str]:
    """The interpreters, agents and scripts that a command starts."""
    words = iter(command)
    for program in words:
        if program in _TAKES_A_VALUE:
            next(words, None)
        elif not _BEFORE_A_COMMAND.fullmatch(name := _name_of(program)):
            break
    else:
        return
    arguments = list(words)
    if name in _SHELLS and (line := _line_for_shell(arguments)) is not None:
        for each in _commands(line):
            yield from _programs(each, cwd)
    elif (
        name in _SHELLS
        or _CAN_CALL_MODELS.fullmatch(name)
        or (name in _RUNNERS and _RUNS.intersection(arguments))
        or _is_script(os.path.join(cwd, program) if os.path.dirname(program) else program)
    ):
        yield name


def _name_of(word: str) -> str:
    return word if "=" in word else re.sub(r"\.(exe|cmd)$", "", os.path.basename(word).lower())


def _line_for_shell(arguments: Sequence[str]) -> str | None:
    return next((line for flag, line in pairwise(arguments) if re.fullmatch(r"-[a-z]*c", flag)), None)


def _commands(line: str) -> Iterator[list[str]]:
    words = shlex.shlex(line, posix=True, punctuation_chars=_SEPARATORS)
    words.whitespace, words.whitespace_split, words.commenters = " \t", True, ""
    with suppress(ValueError):  # a quote is left open, as it may be in a here-document
        for is_separator, command in groupby(words, lambda word: bool(word) and not word.strip(_SEPARATORS)):
            if not is_separator:
                yield list(command)


def _is_script(program: str) -> bool:
    if not (path := shutil.which(program)) or os.path.dirname(path) in _SYSTEM_FOLDERS:
        return False
    with suppress(OSError), open(path, "rb") as file:
        return file.read(2) == b"#!"
    return False
