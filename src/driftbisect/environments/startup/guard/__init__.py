"""Keeps a job from replacing the user's files and from uploading anything.

The job runs in a copy of its folder, which takes care of most files. What would still reach a file
that was there before the run is sent elsewhere or, where that cannot be done, stops the job.
`workloads/command/guarding.py` sets this up.
"""


def start() -> None:
    from . import saves, trackers, uploads

    saves.watch()
    trackers.switch_off()
    uploads.watch()
