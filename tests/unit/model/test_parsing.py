from datetime import datetime, timezone

import pytest

from driftbisect.model import parsing


@pytest.mark.parametrize("typed", ["2024-02-01", "2024-2-1", "2024/02/01", "20240201", " 2024.2.1"])
def test_a_day_ends_at_the_next_midnight_however_it_is_typed(typed):
    assert parsing.moment(typed) == datetime(2024, 2, 2, tzinfo=timezone.utc)


@pytest.mark.parametrize("typed", ["01/02/2024", "2024-02-30", "0001-01-01T00:00+05:00", ""])
def test_an_ambiguous_or_impossible_date_is_refused(typed):
    with pytest.raises(ValueError, match="is not a date"):
        parsing.moment(typed)


def test_a_time_limit_may_have_a_unit():
    assert list(map(parsing.seconds, ["90", "90s", "1.5m", "2 h"])) == [90, 90, 90, 7200]


@pytest.mark.parametrize(
    ("url", "is_taken"),
    [
        ("git+https://example.org/lib@main", True),
        ("https://example.org/lib-1.0-py3-none-any.whl", True),
        ("file:///lib-1.0-py3-none-any.whl#sha256=00", True),
        ("file:///lib-1.0-py3-none-any.whl", False),
        ("https://example.org/main.zip", False),
    ],
)
def test_a_file_that_could_change_under_its_address_needs_a_hash(url, is_taken):
    if is_taken:
        assert parsing.requirement(f"lib @ {url}").endswith(url)
    else:
        with pytest.raises(ValueError, match="sha256"):
            parsing.requirement(f"lib @ {url}")


def test_a_file_in_place_of_a_pin_is_pointed_to_the_flag(tmp_path):
    (tmp_path / "requirements.txt").touch()
    with pytest.raises(ValueError, match="use --from"):
        parsing.pin(str(tmp_path / "requirements.txt"))
