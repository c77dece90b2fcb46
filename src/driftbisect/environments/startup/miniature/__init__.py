"""With --tiny, shrinks the user's job from inside its processes. Its files stay as they are.

Each module wraps functions of a library once the job imports that, and reports what it alters.
`workloads/command/miniature.py` sets this up, and reads those reports.
"""

import gc
import os

_ALLOCATIONS_BETWEEN_COLLECTIONS = 200_000


def start() -> None:
    from . import launchers

    launchers.take_over()  # in a launcher's process, this does not return

    # Most of a short run is imports, and a good part of those is spent on looking for garbage.
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)

    from . import data_files, deepspeed_config, downloads, loaders, models, rows, settings, sharding

    for part in (
        settings,
        deepspeed_config,
        models,
        downloads,
        data_files,
        rows,
        loaders,
        sharding,
    ):
        part.install()
    if not os.environ["DRIFTBISECT_GPUS"]:
        from . import cpu_deepspeed, cpu_flash_attention, cpu_libraries, cpu_torch

        for part in (cpu_torch, cpu_libraries, cpu_deepspeed, cpu_flash_attention):
            part.install()
