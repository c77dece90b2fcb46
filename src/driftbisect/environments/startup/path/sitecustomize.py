"""Loads the startup hook into a Python process of a probe.

The stack's Python runs this file through a .pth file. Any other Python that the user's command
starts finds it on PYTHONPATH, so it must be valid on old versions too.
"""

# ruff: noqa: PTH107, PTH120
import os
import sys
import time

HOOK = "_driftbisect_startup"
HERE = os.path.dirname(__file__)


def use_shared_bytecode():  # type: () -> None
    """Keep bytecode in the tool's cache, and replace any file of it that cannot be read.

    Bytecode makes importing torch four times faster. On a full disk, Python leaves half a file
    behind, and would fail on it ever after.
    """
    importer = sys.modules["_frozen_importlib_external"]
    usual = importer.SourceFileLoader.get_code
    usual_caching = importer.SourceFileLoader._cache_bytecode

    def get_code(loader, name):  # type: ignore[no-untyped-def]
        try:
            return usual(loader, name)
        except (EOFError, ValueError, TypeError, ImportError):
            source = loader.get_data(loader.path)
            try:  # noqa: SIM105
                os.remove(importer.cache_from_source(loader.path))
            except OSError:
                pass  # another rank was faster
            return loader.source_to_code(source, loader.path)

    def cache_bytecode(loader, source, *rest):  # type: ignore[no-untyped-def]
        # Bytecode knows its source's time only to the second, and would hide a quick second edit.
        if not 0 <= time.time() - loader.path_stats(source)["mtime"] < 1:
            usual_caching(loader, source, *rest)

    importer.SourceFileLoader.get_code = get_code
    importer.SourceFileLoader._cache_bytecode = cache_bytecode
    sys.pycache_prefix = os.environ["DRIFTBISECT_BYTECODE"]


def load_hook():  # type: () -> None
    """Import the package above this folder, without putting anything on sys.path."""
    importer = sys.modules["_frozen_importlib_external"]
    spec = importer.spec_from_file_location(HOOK, os.path.dirname(HERE) + "/__init__.py")
    hook = sys.modules[HOOK] = sys.modules["_frozen_importlib"].module_from_spec(spec)
    spec.loader.exec_module(hook)
    if "DRIFTBISECT_EVENTS" in os.environ:
        hook.start()


def import_the_hidden_sitecustomize():  # type: () -> None
    """Run the module of this name that Python would have found without us, if there is one."""
    sys.path[:] = [folder for folder in sys.path if folder != HERE]
    ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError:
        sys.modules[__name__] = ours


is_recent = sys.version_info >= (3, 8)
if is_recent and HOOK not in sys.modules and "DRIFTBISECT_BYTECODE" in os.environ:
    use_shared_bytecode()
    load_hook()
if globals().get("__name__") == "sitecustomize":
    import_the_hidden_sitecustomize()
