import subprocess
import sys

KILLED = """
import os, time
from trialbridge.core import parallel
parallel.WORTH_WORKERS_SECONDS = -1
for done in parallel.parallel_map(time.sleep, [0, 90, 90], jobs=2):
    os._exit(9)
"""


def test_workers_end_when_their_parent_is_killed():
    """They share its output, which stays open for as long as any of them lives."""
    done = subprocess.run([sys.executable, "-c", KILLED], capture_output=True, timeout=60)
    assert done.returncode == 9
