from collections import Counter

from harness.runner import op_cache, schedule


def test_cases_take_gpus_of_their_own_until_none_is_left():
    room = Counter(dict.fromkeys("abcd", 1))
    taken = [schedule.take(room, ranks) for ranks in (2, 4, 1, 2, 1, 1)]
    assert taken == [["a", "b"], [], ["c"], [], ["d"], []]


def test_ranks_share_where_there_are_too_few_gpus():
    room = Counter(a=2)
    assert [schedule.take(room, 2) for _ in range(3)] == [["a"], ["a"], []]


def test_an_op_is_known_by_its_sources_and_the_headers_that_they_reach(tmp_path):
    def digest(release, **changed):
        files = {"op": '#include "a.h"', "a": "#  include <b.h>\n#include <a.h>", "b": "", "c": ""}
        headers = tmp_path / release / "includes"
        headers.mkdir(parents=True)
        for name, text in (files | changed).items():
            (headers.with_name("op.cu") if name == "op" else headers / f"{name}.h").write_text(text)
        return op_cache.sources_digest([str(headers.with_name("op.cu"))], [str(headers)])

    assert digest("1") == digest("2") == digest("3", c="unrelated")
    assert len({digest("4"), digest("5", b="changed"), digest("6", op="")}) == 3
