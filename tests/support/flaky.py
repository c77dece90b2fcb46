"""Searches in which a failure shows only by chance."""

import random
from dataclasses import dataclass

from driftbisect.search.bisection import State
from driftbisect.search.evidence import Evidence


@dataclass
class Score:
    searches: int = 0
    answered: int = 0
    wrong: int = 0
    blamed: int = 0
    runs: int = 0


def simulate(searches, releases, repeat, chance, background=0.0, seed=0):
    """Releases from a random one on fail with that chance, and those before with `background`."""
    dice, score = random.Random(seed), Score(searches)
    for _ in range(searches):
        first_bad = dice.randrange(1, releases)

        def run(release, cases, attempt, first_bad=first_bad):
            score.runs += 1
            fails = dice.random() < (chance if release >= first_bad else background)
            return {"case": State(passed=not fails)}

        settled = Evidence(run, repeat).settle(range(releases), ["case"])
        score.blamed += bool(settled.confirmed)
        # "Nothing changed" is an answer too.
        if not settled.doubtful:
            score.answered += 1
            score.wrong += [boundary.after for boundary in settled.confirmed] != [first_bad]
    return score
