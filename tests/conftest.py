import os

import pytest

# Before numpy loads: the test runner's workers already fill the cores, and idle threads spin.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@pytest.fixture(autouse=True)
def small_pictures(request, monkeypatch):
    """Hundreds of tests save a report, and only Word's own look at its pixels."""
    if request.path.name != "test_word.py":
        monkeypatch.setattr("trialbridge.report.figures.formats.pictures.DPI", 72)
