"""No secret leaves a worker that has `redact`, wherever it entered the session and whatever `redact` does."""

import asyncio
import json
import re
import sys
import threading
from contextlib import closing

import pydantic
import pytest

from tests.conversations.walks import walk
from tests.processes import stories
from tests.support import ROOT, serving
from tests.tracing.journals import DAY, Journal, named, reply
from tests.tracing.test_exporter import drain
from threadline import Agent
from threadline.edges.export import redactor, settings
from threadline.edges.export.protobuf import to_protobuf
from threadline.edges.steps.failures import fault_of
from threadline.edges.store import open_store
from threadline.journal import entries as e
from threadline.journal.records import Attachment, Fault, Message
from threadline.logic.engine.facts import Outcome
from threadline.logic.spans import trace
from threadline.logic.spans.redaction import redacted
from threadline.testing.collector import Collector

CARD = "4929 4929 4929 4929"
LEAK = re.compile(rb"4929|secret", re.IGNORECASE)
CONTENT = ROOT / "threadline/logic/spans/content.py"


def mask(text):
    return re.sub(r"(?i)\d(?:\s?\d){15}|secret", '["\\\\]', text)  # which would break JSON if it were put in as it is


@pytest.fixture(autouse=True)
def content(monkeypatch):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "SPAN_ONLY")


def texts(spans):
    """Everything but ids and times, in which any digits can turn up."""
    for span in spans:
        yield from (("name", span.name), ("status", span.error or ""))
        for holder in (span, *span.events, *span.links):
            yield from ((key, str(value)) for key, value in holder.attributes.items())


def leaks(spans):
    return {key for key, text in texts(spans) if LEAK.search(re.sub(r"sha256 \w+", "", text).encode())}


def planted(secret, value):
    """An agent's session with `secret` wherever text can enter, and `value` wherever JSON can."""
    journal = Journal().signal("message", text=secret, context={"a": value}).send(secret)
    order, file = {"order": secret}, Attachment(media_type="text/plain", data="aGk=", name=CARD)
    journal.say(secret, ("look_up", order), ("refund", order), ("refund", order), secret, ("look_up", {"order": value}))
    lost = journal.attempt("look_up")
    journal.fail("look_up", "worker_lost", secret).advance(seconds=60)
    journal.fail("look_up", "KeyError", secret, traceback=secret).advance(seconds=60)
    at, said = journal.attempt("look_up"), [Message(role="user", content=secret)]
    memory = {"namespace": [secret], "key": secret, "version": 1, "value": value}
    inside = [
        e.Prompted(**at, id="1", model="m", instructions=secret, messages=said, reply=reply(secret)),
        e.Prompted(**at, id="2", model="m", messages=said, fault=Fault(type="Boom", message=secret)),
        e.MemoryUsed(**at, id="3", op="search", namespace=[secret], query=secret, items=[memory]),
        e.Called(**at, id="4", name="charge", arguments={"0": value}, outcome="refused", error=secret),
    ]
    journal.finish("look_up", value=value, files=[file], inside=inside)
    journal.advance(Outcome(e.Finished(**lost, value=value)))
    journal.signal(secret, ask=value).signal("reject", ask=secret).signal("reject", ask="a1", reason=secret)
    journal.signal("approve", ask="a2", arguments={"order": f"{secret}!"}).finish("refund", value=secret, error=True)
    journal.say("", "look_up").finish(value=secret).say("", "refund").signal("approve", ask="a3", after=DAY)
    while journal.running():
        journal.finish(value=[value, "changed"])
    journal.signal("reject", ask="a4").say("", ("clerk", {"request": secret})).say(secret)
    journal.fail("model", "BadRequest", secret, remedy="none").signal("cancel", reason=secret)
    last = journal.checkpoints[-1]
    return [*journal.checkpoints[:-1], with_entries(last, e.Trimmed(start=0, summary=secret), e.Corrected(text=secret))]


def with_entries(checkpoint, *entries):
    return checkpoint.model_copy(update={"entries": [*checkpoint.entries, *entries]})


def test_a_secret_in_any_place_is_masked():
    value = {CARD: [int(CARD.replace(" ", "")), {"deep": json.dumps([CARD.replace(" ", "\n")])}]}
    journals = [planted(CARD, value), planted(CARD.replace(" ", "\n"), value), stories.finished().journal]
    journals += [walk(seed).journal for seed in range(6)]
    answered = stories.waiting()
    answered.decide("answer", value="SECRET", roles=["finance"])
    answered.send("cancel", reason="SECRET")
    journals.append(answered.journal)
    reached = set()
    for journal in journals:
        bare, spans = trace(journal, settings.trace_options()), trace(journal, settings.trace_options(mask))
        reached |= leaks(bare)
        assert leaks(spans) == set()
        assert not re.search(rb"(?i)4929.{0,4}4929|secret", to_protobuf(spans, {}), re.DOTALL)
        for before, after in zip(bare, spans, strict=True):
            assert before.attributes.keys() == after.attributes.keys()
            for key, text in before.attributes.items():
                if isinstance(text, str) and re.fullmatch(r"\{.*\}|\[[{\"].*\]", text):
                    assert type(json.loads(after.attributes[key])) is type(json.loads(text))
    # A new kind of content fails this until a secret is planted in it.
    places = set(re.findall(r'"((?:gen_ai|threadline)\.[a-z_.]+)"', CONTENT.read_text()))
    places |= {"name", "status", "exception.message", "exception.stacktrace", "threadline.signal.name"}
    assert places - reached == {"threadline.input.offset"}


@pytest.mark.parametrize("cut", [64, 80, 200, 500, 1000, 16_000])
def test_no_part_of_a_secret_that_lies_across_a_cut_gets_out(cut):
    options = settings.trace_options(mask)
    for back in (8, 17, 26):
        secret = f"{'x' * (cut - back)} {CARD} {'x' * 20}"
        assert [key for key, text in texts(trace(planted(secret, [secret]), options)) if "x 49" in text] == []


def test_nor_of_one_that_an_errors_record_has_cut():
    for text in (f"{'x' * 3975} {CARD}", f"{CARD} {'x' * 3988}"):
        fault = fault_of(ValueError(text))
        assert "49" not in redacted(fault.message, mask) + redacted(fault.traceback, mask)


def test_what_redact_is_shown():
    class Payment(pydantic.BaseModel):
        amount: int

    with pytest.raises(pydantic.ValidationError) as raised:
        Payment(amount=f"paid by {CARD} or else by {CARD} today")
    assert "4929" in mask(str(raised.value)) and "4929" not in redacted(str(raised.value), mask)

    def hide(text):
        return re.sub(r'(?<="pin":")\d+|"cvc":\d+|Zoë|12\n34', "#", text)

    for before, after in {
        '{"pin":"1234", "a":"Zo\\u00eb", "a":1.50}': '{"pin":"#", "a":"#", "a":1.50}',
        '{"file":{"$bytes":"Wm/Dqw=="}}': '{"file":{"$bytes":"[left out]"}}',
        '{"cvc":123,"a":1}': '{#,"a":1}',
        f"Token {'eyJ' * 150}…": "Token ***…",
        "KeyError: '12\\n34'": "KeyError: '#'",
        "C:\\new is fine": "C:\\new is fine",
        'Run pay with {"card":"4929 49…?': 'Run pay with {"card":"***…?',
        "…29 4929 was declined": "…*** was declined",
    }.items():
        assert redacted(before, hide) == after


@pytest.mark.parametrize(
    ("fail", "told"),
    [
        (lambda text: {}[text], "raised KeyError"),
        (sys.exit, "raised SystemExit"),
        (lambda text: None, "returned NoneType, not text"),
        (str.encode, "returned bytes, not text"),
    ],
)
def test_a_text_that_redact_fails_on_is_left_out_and_the_rest_goes(fail, told, caplog):
    options = settings.trace_options(lambda text: fail(text) if CARD in text else text)
    spans = trace(Journal().send(CARD).say("Thanks.").checkpoints, options)
    [call] = named(spans, "chat big")
    assert told in json.loads(call.attributes["gen_ai.input.messages"])[0]["parts"][0]["content"]
    assert "Thanks." in call.attributes["gen_ai.output.messages"]
    assert CARD.encode() not in to_protobuf(spans, {}) and told in caplog.text and CARD not in caplog.text


def test_a_redact_that_hangs_costs_a_few_threads_and_recovers(monkeypatch, caplog):
    released = threading.Event()
    redact = redactor.Redactor(lambda text: released.wait() and "masked")
    with monkeypatch.context() as patch:
        patch.setattr(redactor, "PATIENCE", 0.01)
        results = [redact(CARD) for _ in range(6)]
    assert results[:4] == ["[left out: redact took more than 0.01 s]"] * 4 and "took more than" in caplog.text
    assert results[4:] == ["[left out: redact has yet to return from 4 earlier calls]"] * 2
    released.set()
    redact._stuck[0].result(60)
    assert redact(CARD) == "masked"


@pytest.fixture
def collector(monkeypatch):
    with Collector() as collector:
        for name, value in collector.env.items():
            monkeypatch.setenv(name, value)
        yield collector


async def test_a_worker_redacts_and_then_one_without_redact_exports_no_content(env, model, collector, caplog):
    model.script = lambda request: f"I have {CARD}."
    async with serving(Agent("greeter", model="small"), redact=mask) as client:
        session = client.session("card", "greeter")
        await session.send(f"Mine is {CARD}")
        await asyncio.to_thread(collector.wait_for, [span.span_id for span in await session.trace()])
    with closing(open_store(None)) as store:
        Journal(store=store).chat(text=CARD)
        await drain(store)
    sent = b"".join(request.body for request in collector.requests)
    assert b"Mine is [" in sent and CARD.encode() not in sent
    assert len(collector.session("ticket")) == 3 and "exports spans without content" in caplog.text
