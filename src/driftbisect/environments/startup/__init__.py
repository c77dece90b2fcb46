"""The startup hook: code that runs first in each Python process of a probe, and records events.

It runs inside the stack, so it imports only a few small modules of the standard library. It
changes nothing that the process computes, but for keeping it on its GPUs and, with --trace, seeding
it and guarding the user's files. With --tiny, it also shrinks the job, and with --cost it times it.
`environments/recording.py` reads the events.
"""


def start() -> None:
    """Begin to record what this process imports and reads, and how it ends."""
    import os
    import sys

    from . import events, exits, gpus, imports, reads, variables

    if "DRIFTBISECT_GPUS" in os.environ:
        gpus.confine()
    is_the_stacks = os.path.realpath(sys.prefix) == os.environ["DRIFTBISECT_PREFIX"]
    events.add("python" if is_the_stacks else "other python", sys.executable)
    if not is_the_stacks:
        events.add("other program", sys.argv[0])
    if is_the_stacks and "DRIFTBISECT_IS_JOB" in os.environ:
        exits.watch()
    if "DRIFTBISECT_GUARD" in os.environ and sys.version_info >= (3, 9):
        from . import guard

        guard.start()
    if is_the_stacks and "DRIFTBISECT_TRACE" in os.environ:
        from . import tracing

        tracing.start()
    if "DRIFTBISECT_INHERITED" in os.environ:
        variables.watch()
    if is_the_stacks and os.environ.get("DRIFTBISECT_COVERAGE"):
        from . import coverage

        coverage.watch()
    imports.watch(is_the_stacks)
    if "DRIFTBISECT_IS_JOB" in os.environ:
        reads.watch()
    if is_the_stacks and "DRIFTBISECT_IS_A_COPY" in os.environ:
        from . import links

        links.watch()
    if is_the_stacks and "DRIFTBISECT_TINY" in os.environ:
        from . import miniature

        miniature.start()
    if is_the_stacks and "DRIFTBISECT_USAGE" in os.environ:
        from . import usage

        usage.start()
