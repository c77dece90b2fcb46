import io

import pytest

from driftbisect.util.streams import GuardedStream


def printed(*writes, encoding="utf-8"):
    stream = GuardedStream(io.BytesIO(), encoding, errors="backslashreplace")
    for text in writes:
        stream.write(text)
    return stream.buffer.getvalue().decode(encoding)


@pytest.mark.parametrize(
    ("writes", "expected"),
    [
        (["::error::x\n"], ": :error::x\n"),
        (["a\n \t::stop-commands::x"], "a\n \t: :stop-commands::x"),
        (["a\r\u00a0::add-mask::x"], "a\r\u00a0: :add-mask::x"),
        (["  | ##[error]x"], "  | ## [error]x"),
        (["a\n:", ":error::x #", "#", "[group]"], "a\n: :error::x ## [group]"),
        (["at c10::Error ", "::x[::2]\n## [a]"], "at c10::Error ::x[::2]\n## [a]"),
    ],
)
def test_nothing_printed_is_a_workflow_command(writes, expected):
    assert printed(*writes) == expected


def test_a_character_that_the_encoding_lacks_is_escaped():
    assert printed("größe 数", encoding="latin-1") == "größe \\u6570"


def test_nothing_printed_shows_a_secret(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "s3cr3t_value")
    assert printed("it is s3cr3t_value\n") == "it is ***\n"
