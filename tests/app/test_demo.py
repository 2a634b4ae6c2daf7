import os
import re
import subprocess
import sys

from tests.support import ROOT
from threadline.edges.devserver.processes import is_listening
from threadline.testing import HttpError


def demo(tmp_path, **env):
    """Run it for a user whose own settings must be left alone. Nothing may be left behind."""
    own = {"TMPDIR": str(tmp_path), "THREADLINE_STORE": f"sqlite:///{tmp_path}/mine.db"}
    command = [sys.executable, "-m", "scripts.demo"]
    done = subprocess.run(
        command, cwd=ROOT, env=os.environ | own | env, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    assert list(tmp_path.iterdir()) == []
    assert not is_listening("127.0.0.1", int(re.search(r"Temporal on 127.0.0.1:(\d+)", done.stdout)[1]))
    return done


def test_the_demo_survives_its_kill_and_pays_once(tmp_path):
    done = demo(tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    story = ["scripted", "in the middle of look_up_order", "paused", "killed", "approved by dana", "1 refund in all"]
    assert re.search(".*".join(story), done.stdout, re.DOTALL), done.stdout


def test_the_demo_uses_the_users_model_and_reports_its_failure(tmp_path, model):
    model.script = [HttpError(401, "That key is wrong.")]
    done = demo(tmp_path, **model.env)
    assert [request.model for request in model.requests] == ["gpt-5.4-mini"]
    assert done.returncode == 1
    assert "That key is wrong." in done.stderr
    assert "Traceback" not in done.stderr
