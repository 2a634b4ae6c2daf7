"""What is recorded of the files that a tool returns, and what a model is shown of them."""

import hashlib
from dataclasses import dataclass
from datetime import UTC, datetime

import pytest
from pydantic import BaseModel, Field
from temporalio import activity

from threadline import Ask, File, activity_tool
from threadline.edges.steps.returned import of_tool
from threadline.errors import DefinitionError
from threadline.journal.entries import Finished, Trimmed
from threadline.journal.packing import pack, unpack
from threadline.journal.records import Message
from threadline.logic.programs import files
from threadline.logic.thread import Thread, estimate

PDF = File(b"%PDF-1.7 invoice", "application/pdf", 'a "b".pdf')
PNG = File(b"\x89PNG chart", "image/png")
SAYS_PDF = f'[file a "b".pdf: application/pdf, 16 bytes, sha256 {hashlib.sha256(PDF.data).hexdigest()[:16]}]'


class Report(BaseModel):
    page: File = Field(serialization_alias="Page")
    draft: File | None = Field(None, exclude=True)


@dataclass(frozen=True)
class Pair:
    both: tuple


@pytest.mark.parametrize(
    ("returned", "value"),
    [
        (PDF, SAYS_PDF),
        (["Here:", PDF, PDF], ["Here:", SAYS_PDF, SAYS_PDF]),
        ({"n": 1, "in": {"file": PDF}}, {"n": 1, "in": {"file": SAYS_PDF}}),
        (Report(page=PDF, draft=PNG), {"Page": SAYS_PDF}),
        (Pair((PDF, None)), {"both": [SAYS_PDF, None]}),
    ],
)
def test_a_file_anywhere_in_a_result_leaves_a_description_and_the_tools_object_as_it_was(returned, value):
    before = repr(returned)
    assert of_tool(returned) == {"value": value, "files": [files.attach(PDF)]}
    assert repr(returned) == before


@pytest.mark.parametrize(
    ("file", "problem"),
    [
        (File("text", "text/plain"), "must be bytes, not str"),
        (File("application/pdf", PDF.data), "must be bytes"),
        (File(PDF.data, None), "must be text"),
        (File(PDF.data, "pdf"), "'pdf' is not a media type"),
        (File(PDF.data, "a\nb/c"), "is not a media type"),
        (File(PNG.data, "image/jpeg"), "holds image/png"),
        (File(b"", "image/png"), "is empty"),
        (File(b"caf\xe9", "text/csv"), "not UTF-8"),
        (File(b"a", "text/csv; charset=nonsense"), "not text in its charset"),
        (File(PDF.data, "application/pdf", "a\nb"), "printable"),
        (Ask("Which?", deadline=1, default=PDF), "`default` holds a File"),
    ],
)
def test_a_wrong_file_is_an_error_for_the_model_and_no_failure_to_retry(file, problem):
    result = of_tool(file)
    assert result.keys() == {"value", "error"} and result["value"].startswith("the tool ran, but")
    assert problem in result["value"]


def test_the_limit_is_for_all_files_together_and_the_rest_of_the_result_is_kept():
    half = bytes(files.MAX_FILE_BYTES // 2)
    result = of_tool({"receipt": "r-17", "scans": [File(half, "image/png"), File(half + b"x", "image/png")]})
    assert result["error"] and "over the limit of 20971520" in result["value"] and "r-17" in result["value"]


def test_a_result_that_contains_itself_is_still_recorded():
    loop = [PDF]
    loop += [loop, loop]
    assert of_tool(loop)["value"].startswith("[File(<16 bytes>")


def thread_with(returned):
    result, thread = of_tool(returned), Thread("a")
    thread.add(Message(role="tool", content=str(result["value"]), files=result["files"]))
    return thread


def test_a_text_file_is_shown_counted_clipped_and_summarised_as_text():
    thread = thread_with(File("café,1\n".encode("latin-1") * 1000, "Text/CSV; charset=latin-1"))
    [shown] = thread.visible()
    assert shown.content.endswith("]\n" + "café,1\n" * 1000) and not shown.files
    assert estimate(thread.messages[0]) == pytest.approx(2000, abs=50)
    assert "café,1" in thread.summary_prompt({"start": 1, "tokens": 500})[1][0].content
    thread.trim = Trimmed(start=0, clip=300)
    assert thread.visible()[0].content.endswith("characters left out]")


def test_a_clip_leaves_out_whole_the_files_that_pass_it():
    thread = thread_with([File(bytes(50_000), "application/pdf"), PNG])
    thread.trim = Trimmed(start=0, clip=10_000)
    [shown] = thread.visible()
    assert shown.files == [files.attach(PNG)] and shown.content.endswith("it doesn't fit the model's window.")


def test_an_activity_that_returns_a_file_is_refused_as_a_tool():
    @activity.defn
    def scan() -> list[File]:
        """Scan."""

    with pytest.raises(DefinitionError, match='Tool "scan" returns a File'):
        activity_tool(scan)


@pytest.mark.parametrize("sizes", [[200_000], [90_000, 90_001]])
def test_a_result_whose_files_the_store_has_lost_still_opens(sizes):
    now, result = datetime.now(UTC), of_tool([File(bytes(size), "image/png") for size in sizes])
    end = Finished(step="s1", attempt=1, started_at=now, ended_at=now, **result)
    [entry] = unpack(pack({"entries": [end.model_dump(mode="json")]})[0], lambda digest: None)["entries"]
    assert "was lost with its store" in files.describe(Finished.model_validate(entry).files[0])
