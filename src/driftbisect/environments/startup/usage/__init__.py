"""With --cost, records when the job's steps end, and how much memory its processes hold.

It touches no tensor and makes no GPU wait. `workloads/command/cost` reads the records.
"""

import os


def start() -> None:
    from ..patching import after_import
    from . import process, steps

    process.watch()
    after_import("torch", steps.watch)
    if "DRIFTBISECT_PROFILE" in os.environ:
        from . import sampler

        sampler.start()
