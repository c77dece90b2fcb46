import os

import pytest

from support.tool import Tool


@pytest.fixture
def real(tmp_path):
    """On the real index, and with the usual cache, so that torch is installed only once."""
    return Tool(tmp_path, dict(os.environ))
