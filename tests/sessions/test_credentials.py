"""Credentials that an exception quotes reach neither the journal nor the model."""

import pytest
from pydantic import BaseModel

from tests.support import entries, until
from threadline import Agent, Ask, Graph, ToolError, tool
from threadline.credentials import masked
from threadline.testing import call, worker

URL = "postgresql://app:hunter2@db:5432/shop"


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        (f"can't reach '{URL}'.", "can't reach 'postgresql://app:***@db:5432/shop'."),
        ("redis://:pw@a,amqp://u:pw@b/v", "redis://:***@a,amqp://u:***@b/v"),
        ("mysql+pymysql://u:p@s/s#w?d@db/x?user=a@b", "mysql+pymysql://u:***@db/x?user=a@b"),
        ("postgres://u:pa/ss@db", "postgres://u:***@db"),
        ("postgres://u:12#34@db", "postgres://u:***@db"),
        ("smtp://me@x.io:pw@mail:25", "smtp://me@x.io:***@mail:25"),
        ("https://token@host/x https://sk_1:@host", "https://***@host/x https://***@host"),
        ("https://ghp_0123456789abcdef:x-oauth-basic@host", "https://***@host"),
        (r'{"url": "https:\/\/u:pw@host"}', r'{"url": "https:\/\/u:***@host"}'),
        ("url 'https://h/v1?q=1&api_key=abc&n=2'", "url 'https://h/v1?q=1&api_key=***&n=2'"),
        ("with url: /v1?key=abc (Caused by", "with url: /v1?key=*** (Caused by"),
        (
            "(https://h/?X-Amz-Signature=a%2F&sig=b) /#token=c",
            "(https://h/?X-Amz-Signature=***&sig=***) /#token=***",
        ),
        ("https://h/?next=https://i/?authToken=abc", "https://h/?next=https://i/?authToken=***"),
        ("https://h/?code=0123456789abcdef&x=1", "https://h/?code=***&x=1"),
        ("host=db password=a&b user=app", "host=db password=*** user=app"),
        (r"host=db password = 'a \' b' user=app", "host=db password = *** user=app"),
        ("Server=db;PWD={a;}}b};AccountKey=abc==;Port=1", "Server=db;PWD=***;AccountKey=***;Port=1"),
        ("postgres://u:my pass@db/x failed", "postgres://u:***@db/x failed"),
        ("""postgres://u:a"b'c@db, says ada@x.io""", "postgres://u:***@db, says ada@x.io"),
        ("postgres://u:12/ab@db/x", "postgres://u:***@db/x"),
        ("input_value='mysql://u:hunter2...b:3306/x'", "input_value='mysql://u:***...b:3306/x'"),
        ("nonnumeric port: 'pw@db'", "nonnumeric port: '***@db'"),
        ("Server=db;Password=my pass;User Id=app", "Server=db;Password=***;User Id=app"),
        ("sqlserver://db:1433;user=me@corp;password=pw", "sqlserver://db:1433;user=me@corp;password=***"),
        (r"Illegal header value b'Bearer sk-0123456789abcdef\n'", r"Illegal header value b'Bearer ***\n'"),
        ("{'Authorization': 'Basic dXNlcjpwdw=='}", "{'Authorization': 'Basic ***'}"),
        ("app:pw@tcp(db:3306)/shop", "app:***@tcp(db:3306)/shop"),
        ("jdbc:oracle:thin:app/pw@db:1521", "jdbc:oracle:thin:***@db:1521"),
        ("{'host': 'db', 'password': 'a b'}", "{'host': 'db', 'password': ***}"),
    ],
)
def test_credentials_are_masked_and_the_rest_stays(text, shown):
    assert masked(text) == shown == masked(shown)


@pytest.mark.parametrize(
    "text",
    [
        "https://host:8080/@ada/post?to=a@b.c&monkey=1&code=NO&max_tokens=5",
        "http://[::1]:80/a@b and https://host?mail=a@b",
        "mongodb://a:27017,b:27017/db?appName=a@b",
        "http://proxy:3128: refused, and http://host: unknown. Tell ops@x.io",
        '{"url":"http://host:80","to":"a@b.c"} http://host:80/users/a@b.c http://host:80...',
        "Bearer token is missing for the plan 'Basic monthly'",
        "Write to ada@example.com: the password is wrong, and token=')' was unexpected.",
    ],
)
def test_text_with_no_credentials_is_unchanged(text):
    assert masked(text) == text


@pytest.mark.parametrize(
    "unit",
    ["://", "a", ":a", "@", "?a", "&key=,", "pwd={", "pwd='\\", "pwd=,", "[", ":thin:", ";a", "://a:b ", "pwd=a "],
)
def test_a_long_text_of_near_misses_is_masked_too(unit):
    """A pattern that took quadratic time would need minutes for these."""
    assert masked(f"x://{unit * 40_000}\n{URL}").endswith("app:***@db:5432/shop")


async def test_no_tool_step_hook_or_rule_gets_a_password_into_the_journal(env, model, sid):
    def fail(*_):
        try:
            raise OSError(URL)
        except OSError as error:
            raise ValueError(f"{'x' * 3962} {URL}") from error  # the limit on a message falls in the password

    @tool(retry=1)
    def broken() -> None:
        fail()

    @tool
    def honest() -> None:
        raise ToolError(f"No answer from {URL}")

    class Nothing(BaseModel):
        pass

    graph = Graph("g", Nothing, on_ask=fail, invariants=[fail])
    graph.step(name="ask")(lambda state: Ask("Go on?"))
    graph.step(name="fail", after="ask", retry=1)(fail)
    agent = Agent("a", model="m", tools=[broken, honest])
    model.script = [[call("broken"), call("honest")], "Sorry."]
    async with worker(graph, agent) as client:
        talk, run = client.session(sid, agent), client.session(f"{sid}-graph", graph)
        await talk.send("Go")
        await run.start()
        await until(lambda: entries(run, "faulted"))
        assert (await run.approve()).status == "failed"
        for seen in (model.requests[-1].messages, await talk.checkpoints(), await run.checkpoints()):
            assert "app:***" in str(seen) and "app:hun" not in str(seen)
