import pytest

from driftbisect.util.errors import UsageError
from driftbisect.util.validation import read_toml


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a=" + b"[" * 100_000, "nested more than 32 levels"),
        (b"a" + b".a" * 100 + b"=1", "nested more than 32 levels"),
        (b"#" * 1_000_001, "over 1 MB"),
        (b"a=" + b"9" * 5000, "not valid TOML"),
        (b'checks=["\\u0000"]', "NUL character"),
        ("a=1".encode("utf-16"), "not UTF-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_past_a_limit_is_refused(tmp_path, content, message):
    file = tmp_path / "settings.toml"
    file.write_bytes(content)
    with pytest.raises(UsageError, match=message):
        read_toml(file)
