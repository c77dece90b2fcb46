import pytest

from driftbisect.probes import baseline
from support import table


@pytest.fixture(autouse=True, scope="module")
def traces_from_the_table():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(baseline, "_trace_distance", table.trace_distance)
        yield
