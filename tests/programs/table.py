"""The real programs, and how to start each. `python -m tests.programs.table DIR` installs them."""

import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

TASK = "Look around this folder and say what is in it."
VERCEL_AGENT = Path(__file__).with_name("agent.mjs")


class Program(NamedTuple):
    registry: str
    packages: list[str]
    command: list[str]
    key: str
    """The variable for its API key."""
    host: str
    """Where it sends its model calls."""


PROGRAMS = {
    "codex": Program(
        "npm",
        ["@openai/codex@0.177.3"],
        ["codex", "exec", "--sandbox", "danger-full-access", "--model", "gpt-5.4", TASK],
        "CODEX_API_KEY",
        "api.openai.com",
    ),
    "gemini": Program(
        "npm",
        ["@google/gemini-cli@0.72.0"],
        ["gemini", "--skip-trust", "--model", "gemini-3.1-pro-preview", "--prompt", TASK],
        "GEMINI_API_KEY",
        "generativelanguage.googleapis.com",
    ),
    "claude": Program(
        "npm",
        ["@anthropic-ai/claude-code@2.1.358"],
        ["claude", "--model", "claude-sonnet-5", "--print", TASK],
        "ANTHROPIC_API_KEY",
        "api.anthropic.com",
    ),
    "opencode": Program(
        "npm",
        ["opencode-ai@1.19.5"],
        ["opencode", "run", "--model", "anthropic/claude-sonnet-5", TASK],
        "ANTHROPIC_API_KEY",
        "api.anthropic.com",
    ),
    "aider": Program(
        "pypi",
        ["aider-chat==0.86.2"],
        ["aider", "--model", "deepseek/deepseek-chat", "--yes-always", "--no-analytics", "--no-check-update"],
        "DEEPSEEK_API_KEY",
        "api.deepseek.com",
    ),
    "mini": Program(
        "pypi",
        ["mini-swe-agent==2.4.6"],
        ["mini", "--model", "gemini/gemini-3.1-pro-preview", "--yolo", "--exit-immediately", "--task", TASK],
        "GEMINI_API_KEY",
        "generativelanguage.googleapis.com",
    ),
    "vercel": Program(
        "npm",
        ["ai@7.1.5", "@ai-sdk/anthropic@4.0.119", "zod@4"],
        ["node", str(VERCEL_AGENT), TASK],
        "ANTHROPIC_API_KEY",
        "api.anthropic.com",
    ),
}


def install(program: Program, folder: Path) -> None:
    if program.registry == "npm":
        subprocess.run(
            ["npm", "install", "--prefix", folder, "--no-audit", "--no-fund", *program.packages], check=True
        )
    else:
        subprocess.run(["uv", "venv", "--quiet", "--allow-existing", "--python", "3.11", folder], check=True)
        subprocess.run(["uv", "pip", "install", "--quiet", "--python", folder, *program.packages], check=True)


if __name__ == "__main__":
    for name, program in PROGRAMS.items():
        install(program, Path(sys.argv[1], name))
