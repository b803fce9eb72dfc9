import pytest

from trialbridge.report.figures import pictures


@pytest.fixture(autouse=True)
def small_pictures(request, monkeypatch):
    """Hundreds of tests save a report, and only Word's own look at its pixels."""
    if request.path.name != "test_word.py":
        monkeypatch.setattr(pictures, "DPI", 72)
