"""The fault script at its small sizes. What `stops` shows has quicker tests in tests/service."""

import sys
import tempfile
from pathlib import Path

import pytest

from tests.faults.run import SCENARIOS, run


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize("scenario", [name for name in SCENARIOS if name != "stops"])
def test_every_line_is_met(scenario):
    # Not pytest's folder, whose name is too long for Ray's sockets.
    with tempfile.TemporaryDirectory() as folder:
        findings = list(run(scenario, Path(folder), quick=True))
    assert findings
    assert [str(finding) for finding in findings if not finding.met] == []
