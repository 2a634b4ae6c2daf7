"""One key for the store and for Temporal's payloads."""

import asyncio
import base64
import dataclasses
import os
import subprocess
import zlib
from contextlib import closing

import pytest
from temporalio.api.common.v1 import Payload
from temporalio.api.failure.v1 import Failure
from temporalio.client import Client as Temporal
from temporalio.converter import DataConverter, DefaultFailureConverter, PayloadCodec
from temporalio.worker import Worker

from tests.storage.helpers import contents, desk, histories, jobs, lose
from tests.support import cli, cli_json, ran, until
from threadline import Client, Threadline, connect
from threadline.edges.store.cipher import SETTING, Cipher, WrongKey, new_key
from threadline.edges.temporal.codec import converter_with
from threadline.errors import DamagedJournal, SettingError
from threadline.testing import call, worker


@pytest.fixture
def key(monkeypatch):
    monkeypatch.setenv(SETTING, made := new_key())
    return made


async def on_the_server(client, session):
    described = await client.temporal.get_workflow_handle(session).describe()
    events = [event for run in await until(lambda: histories(client, session)) for event in run]
    return b"".join(message.SerializeToString() for message in (described.raw_description, *events))


@pytest.mark.all_stores
async def test_nothing_is_readable_though_the_application_made_its_own_clients(env, key, server, model, sid):
    model.script = [call("fetch", word="walrus", times=50_000), call("refund", amount=987654321), "A walrus."]
    plain = await Temporal.connect(server.address)
    with closing(await connect(temporal=plain)) as client:
        async with Worker(plain, task_queue=client.task_queue, plugins=[Threadline(desk, jobs)]):
            failed = await client.session(f"{sid}-failed", jobs).start({"text": "walrus", "fail": True})
            await client.session(f"{sid}-memory", jobs).start({"text": "walrus", "save": ["n"]})
            session = client.session(sid, desk)
            await session.send("my walrus")
            handle = client.temporal.get_workflow_handle(sid)

            async def memo():
                return await (await handle.describe()).memo()

            assert "987654321" in (await until(memo))["waiting_for"]
            signal = ["workflow", "signal", "-w", sid, "--name", "approve", "--input", '{"ask": "a1", "by": "dana"}']
            await asyncio.to_thread(subprocess.run, [server.cli, *signal], check=True, capture_output=True)
            await until(lambda: client.store.head(sid).status == "idle")

        assert "walrus" in failed.error and ran() == ["refund"]
        held = [await on_the_server(client, id) for id in (sid, f"{sid}-failed", f"{sid}-memory")]
        for data in (contents(client.store), *held):
            assert b"walrus" not in data and b"987654321" not in data
        lose(client.store)
        assert (await client.rebuild(failed.id)).lost == []
        assert await client.session(failed.id).view() == failed


async def test_a_wrong_or_missing_key_stops_workers_and_clients_before_they_write(env, key, sid, monkeypatch):
    async with worker(jobs) as right:
        await right.session(sid, jobs).start()
    for wrong, said in ((new_key(), "holds only"), ("", "is not set")):
        monkeypatch.setenv(SETTING, wrong)
        with pytest.raises(WrongKey, match=f"{right.store.cipher.key_id}, and {SETTING} {said}"):
            async with worker(jobs):
                pass
        with closing(Client()) as client, pytest.raises(WrongKey):
            await client.session(f"{sid}-new", jobs).start({"text": "in the clear"})
    shown = await cli("show", sid)
    assert shown.returncode == 1 and SETTING in shown.stderr and "Traceback" not in shown.stderr

    lose(right.store)  # history alone now knows that there is a key
    with closing(Client()) as client, pytest.raises(WrongKey):
        await client.session(sid, jobs).start()


@pytest.mark.all_stores
async def test_a_session_waits_through_turning_encryption_on_and_a_change_of_key(env, model, sid, monkeypatch):
    model.script = [
        call("fetch", word="walrus", times=50_000),
        call("refund", amount=1),
        call("refund", amount=2),
        "Ok",
    ]
    async with worker(desk) as client:
        await client.session(sid, desk).send("my walrus")
        await client.memory.put(("n",), "k", "a walrus")
    old, new = (await cli_json("keygen"))["key"], new_key()

    for keys in (old, f"{new},{old}"):
        monkeypatch.setenv(SETTING, keys)
        async with worker(desk) as client:
            assert (await cli_json("rekey"))["values"] > 0
            view = await client.session(sid).approve()
        assert b"walrus" not in contents(client.store)

    monkeypatch.setenv(SETTING, new)
    with closing(Client()) as client:
        assert await client.session(sid).view() == view and view.reply == "Ok"
        assert (await client.memory.get(("n",), "k")).value == "a walrus"


def test_a_changed_byte_is_noticed_and_equal_texts_look_different():
    cipher = Cipher([os.urandom(32)])
    encrypted = cipher.encrypt(b"text")
    assert cipher.decrypt(encrypted) == b"text" and encrypted != cipher.encrypt(b"text")
    for damaged in (encrypted[:-1] + bytes([encrypted[-1] ^ 1]), encrypted[:10]):
        with pytest.raises(DamagedJournal):
            cipher.decrypt(damaged)


@pytest.mark.parametrize("text", ["hunter2", "é" * 43, base64.b64encode(b"short").decode(), "A" * 43 + "=,"])
def test_a_malformed_key_is_refused_without_being_shown(text, monkeypatch):
    monkeypatch.setenv(SETTING, text)
    with pytest.raises(SettingError, match="threadline keygen") as raised:
        Cipher.from_env()
    assert text not in str(raised.value)


class Zipping(PayloadCodec):
    async def encode(self, payloads):
        return [Payload(data=zlib.compress(payload.SerializeToString())) for payload in payloads]

    async def decode(self, payloads):
        return [Payload.FromString(zlib.decompress(payload.data)) for payload in payloads]


async def test_the_applications_own_codec_runs_inside_and_failures_are_hidden():
    cipher = Cipher([os.urandom(32)])
    converter = converter_with(dataclasses.replace(DataConverter.default, payload_codec=Zipping()), cipher)
    [payload] = await converter.encode(["a" * 10_000])
    assert len(payload.data) < 500 and await converter.decode([payload]) == ["a" * 10_000]

    await converter_with(DataConverter.default, cipher).encode_failure(ValueError("a walrus"), failure := Failure())
    assert b"walrus" not in failure.SerializeToString()
    leaking = dataclasses.replace(
        DataConverter.default, failure_converter_class=type("Own", (DefaultFailureConverter,), {})
    )
    with pytest.raises(SettingError, match="Own leaves error messages in the clear"):
        converter_with(leaking, cipher)
