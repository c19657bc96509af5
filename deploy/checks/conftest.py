from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import pytest

from support import Lab


@pytest.fixture
def lab(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[Lab]:
    # Helm and kubectl must never find a real cluster.
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
    with closing(Lab(tmp_path)) as lab:
        yield lab
