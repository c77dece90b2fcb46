import base64
import hashlib

import pytest

from driftbisect.environments.integrity import incomplete_packages

CODE = b"VALUE = 1"


@pytest.mark.parametrize(
    ("content", "by_size", "by_hash"),
    [
        (CODE, [], []),
        (b"VALUE = 2", [], ["lib"]),
        (b"", ["lib"], ["lib"]),
        (None, ["lib"], ["lib"]),
    ],
)
def test_a_package_is_compared_with_its_record(tmp_path, content, by_size, by_hash):
    digest = base64.urlsafe_b64encode(hashlib.sha256(CODE).digest()).decode().rstrip("=")
    (tmp_path / "lib-1.0.dist-info").mkdir()
    # Where uv has mended a RECORD, that lists its own earlier size.
    rows = f"lib.py,sha256={digest},9\nlib-1.0.dist-info/RECORD,,0\nlib.pyc,,\n../../../bin/lib,,5"
    (tmp_path / "lib-1.0.dist-info" / "RECORD").write_text(rows)
    if content is not None:
        (tmp_path / "lib.py").write_bytes(content)
    assert incomplete_packages(tmp_path) == by_size
    assert incomplete_packages(tmp_path, check_hashes=True) == by_hash
