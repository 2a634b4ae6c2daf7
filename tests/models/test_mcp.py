"""`MCPServer` against a real server, with no Temporal."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from threadline import File
from threadline.edges.mcp import MCPServer
from threadline.errors import DefinitionError, SettingError, ToolError

SERVER = Path(__file__).with_name("mcp_server.py")


def bank(log, **options):
    return MCPServer(sys.executable, SERVER, log, **options)


async def until(condition):
    while not condition():
        await asyncio.sleep(0.02)


def is_running(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


async def test_tools_work_as_declared_and_outlive_their_servers_process(tmp_path):
    async with bank(tmp_path / "log").connect() as (balance, pay, pid):
        assert [(t.name, t.idempotent) for t in (balance, pay, pid)] == [
            ("balance", True),
            ("pay", False),
            ("server_pid", True),
        ]
        assert await balance(account="a") == {"balance": 100}
        with pytest.raises(ToolError, match="no such account"):
            await balance(account="nobody")
        with pytest.raises(ValueError, match="amount: 'ten' is not of type 'integer'"):
            pay.parameters.parse({"account": "a", "amount": "ten"})
        assert pay.parameters.complete({"account": "a", "amount": 1})["currency"] == "EUR"

        os.kill(first := await pid(), signal.SIGKILL)
        paid, second = await asyncio.gather(pay(account="a", amount=5), pid())
        assert (paid, second != first) == ("Paid 5 EUR", True)

        with pytest.raises(Exception, match="Connection closed") as raised:
            await pay(account="crash", amount=1)
        assert not isinstance(raised.value, ToolError)  # it may have run, so a person must say
        last = await pid()
    assert len((tmp_path / "log").read_text().splitlines()) == 2
    assert not is_running(last)


async def test_options_choose_rename_and_guard_tools_over_http(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    url = f"http://127.0.0.1:{port}/mcp"
    options = {"approval": {"pay": lambda args: args["amount"] > 50}, "fresh_for": {"balance": 60}}
    with subprocess.Popen([sys.executable, SERVER, tmp_path / "log", str(port)]) as process:
        try:
            await until(listening)
            with pytest.raises(DefinitionError, match=r'no tool "pey".*balance, pay'):
                async with MCPServer(url, approval=["pey"]).connect():
                    pass
            async with MCPServer(url, approval=True, idempotent={"pay": True}).connect() as tools:
                assert [(t.approval, t.idempotent) for t in tools] == [(True, True)] * 3
            async with MCPServer(url, include=["balance", "pay"], prefix="bank_", **options).connect() as tools:
                assert [(t.name, t.spec.approval, t.fresh_for) for t in tools] == [
                    ("bank_balance", "never", 60),
                    ("bank_pay", "rule", None),
                ]
                assert await tools[1](account="a", amount=5) == "Paid 5 EUR"
                process.kill()
                process.wait()
                with pytest.raises(ToolError, match="was not made"):
                    await tools[1](account="a", amount=5)
        finally:
            process.kill()


@pytest.mark.parametrize("command", [("no-such-program",), (sys.executable, "-c", "pass")])
async def test_a_server_that_does_not_start_is_named(command):
    with pytest.raises(SettingError, match=f'MCP server "{command[0]}" can\'t be reached'):
        async with MCPServer(*command).connect():
            pass


async def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    with pytest.raises(SettingError, match='"mcp" extra'):
        async with MCPServer("server").connect():
            pass


@pytest.mark.parametrize("options", [{"approval": "pay"}, {"approval": print}, {"headers": {"a": "b"}}])
def test_options_in_the_wrong_form_are_refused(options):
    with pytest.raises(DefinitionError):
        MCPServer("server", **options)


async def test_images_and_binary_resources_become_files_and_a_wrong_one_is_named(tmp_path):
    async with bank(tmp_path / "log", env={"WITH_FILES": "1"}, include=["statement"]).connect() as (statement,):
        *given, wrong = await statement()
    assert given == ["March", File(b"\x89PNG", "image/png"), File(b"%PDF-", "application/pdf", "a.pdf")]
    assert "bank://files/b.pdf] is left out: a file of type application/pdf holds image/png" in wrong
