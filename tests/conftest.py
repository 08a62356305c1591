import logging
import os
from pathlib import Path

import pytest

# Spinning threads would slow the suite a hundredfold beside another job. PyTorch reads this as it loads.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")


def pytest_configure():
    import torch

    if not torch.cuda.is_available():
        os.environ["TRITON_INTERPRET"] = "1"


@pytest.fixture(scope="session")
def data_dir():
    if not os.environ.get("NODEWISE_DATA"):
        pytest.skip("NODEWISE_DATA does not name a folder of real graphs")
    return Path(os.environ["NODEWISE_DATA"]).resolve()


@pytest.fixture(autouse=True)
def _own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("NODEWISE_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture
def cli(capsys, monkeypatch):
    from planted import Cli

    logger = logging.getLogger("nodewise")
    yield Cli(capsys, monkeypatch)
    logger.handlers = []
    logger.setLevel(logging.NOTSET)
