"""With --tiny, shrinks the user's job from inside its processes. Its files stay as they are.

Each module wraps functions of a library once the job imports that, and reports what it alters.
`workloads/command/miniature` sets this up, and reads those reports.
"""

import gc
import importlib
import os

_PARTS = (
    *("setting_sources", "deepspeed_config", "models", "adapters", "large_models", "downloads"),
    *("data_files", "rows", "loaders", "sharding"),
)
_PARTS_FOR_A_CPU = ("cpu_torch", "cpu_libraries", "cpu_deepspeed", "cpu_flash_attention")
_ALLOCATIONS_BETWEEN_COLLECTIONS = 200_000


def start() -> None:
    from . import launchers

    launchers.take_over()  # in a launcher's process, this does not return

    # Most of a short run is imports, and a good part of those is spent on looking for garbage.
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    for name in _PARTS if os.environ["DRIFTBISECT_GPUS"] else _PARTS + _PARTS_FOR_A_CPU:
        importlib.import_module(f"{__name__}.{name}").install()
