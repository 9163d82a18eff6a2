import json
from typing import NamedTuple

import openai
import pytest

from loopbound import Budget, bounded_tool
from loopbound.adapter import labelled
from loopbound.cli import main
from loopbound.testing import Provider, Reply
from tests.stores.conftest import _fresh_ledgers, postgres  # noqa: F401


class Result(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def url(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LOOPBOUND_STORE", f"sqlite:///{tmp_path}/store.db")
    return f"sqlite:///{tmp_path}/store.db"


@pytest.fixture
def cli(url, capsys):
    def cli(*arguments):
        capsys.readouterr()
        return Result(main([str(each) for each in arguments]), *capsys.readouterr())

    def as_json(*arguments, status=0):
        result = cli(*arguments, "--json")
        assert result.status == status, result
        return json.loads(result.out)

    def refuses(*arguments):
        """The one line that a mistake gets."""
        status, out, err = cli(*arguments)
        assert (status, out, err.count("\n")) == (2, "", 1), (status, out, err)
        return err

    cli.json, cli.refuses = as_json, refuses
    return cli


@pytest.fixture
def work(url):
    """Make a real run. Each call is 1,000 tokens in and 100 out on gpt-4o, which is $0.0035."""
    with Provider(
        lambda r: Reply(f"{r.number}", input_tokens=1000, output_tokens=100), cutoff=9999
    ) as provider:
        client = openai.OpenAI(base_url=provider.base_url, api_key="unused")

        def work(calls=1, *, tool=None, label="plan", arguments=lambda n: n, budget=None, **options):
            def agent():
                for n in range(calls):
                    with labelled(label):
                        message = {"role": "user", "content": "." * 1000}
                        client.chat.completions.create(model="gpt-4o", messages=[message], max_tokens=100)
                    if tool:
                        with labelled("act"):
                            bounded_tool(lambda query: f"about {query}", name=tool)(query=arguments(n))

            terms = {key: options.pop(key) for key in Budget.model_fields.keys() & options.keys()}
            return (budget or Budget(**terms)).run(agent, **options)

        work.provider = provider
        yield work
