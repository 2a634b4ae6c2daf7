"""The released commit's worker beside one with `on_failure` and `search_attributes`."""

import os

import pytest

from tests.compatibility.conftest import released  # noqa: F401
from tests.monitoring.programs import asking, fragile
from tests.monitoring.test_search_attributes import upserts
from tests.support import ROOT, serving, until

pytestmark = pytest.mark.fleet


async def test_its_failures_are_told_and_its_histories_stay_its_own(released, deploy, client, sid, tmp_path):  # noqa: F811
    env, told = {"PYTHONPATH": os.pathsep.join([str(released), str(ROOT)])}, []
    options = {"on_failure": told.append, "search_attributes": True}
    deploy("from tests.monitoring.programs import asking, fragile", env=env, cwd=tmp_path)
    async with serving(fragile, asking, **options):
        for number in range(4):
            await client.session(f"{sid}-{number}", asking).start({})
    await client.session(f"{sid}-failed", fragile).start({})
    for number in range(4):
        assert (await client.session(f"{sid}-{number}").answer(value=True)).status == "done"
        assert await upserts(client, f"{sid}-{number}") == 0
    async with serving(fragile, asking, **options):
        await until(lambda: told)
    assert [alert.session_id for alert in told] == [f"{sid}-failed"]
