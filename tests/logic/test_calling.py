import asyncio
import gc
import threading

import pytest

from threadline.edges.steps.calling import call


async def test_a_thread_that_fails_after_its_caller_was_cancelled_logs_nothing(caplog):
    began, release, threads = threading.Event(), threading.Event(), []

    def fail():
        threads.append(threading.current_thread())
        began.set()
        release.wait()
        raise ConnectionError

    task = asyncio.create_task(call(fail))
    await asyncio.to_thread(began.wait)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    release.set()
    await asyncio.to_thread(threads[0].join)
    del task
    gc.collect()
    assert "never retrieved" not in caplog.text
