import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def data_dir():
    if not os.environ.get("NODEWISE_DATA"):
        pytest.skip("NODEWISE_DATA does not name a folder of real graphs")
    return Path(os.environ["NODEWISE_DATA"]).resolve()
