import pytest

from activities import stand_in
from tests.support import ROOT


@pytest.fixture(autouse=True)
def _children_import_this_checkout(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))


@pytest.fixture
def stand_in_model(model):
    model.script = stand_in.reply
    return model
