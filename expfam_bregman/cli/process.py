"""Settings for a process that runs one command and ends. A library has no business making them."""

import atexit
import gc
import os
import shutil
import sys
import tempfile
import threading
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any

_START_UP = 3  # Seconds, within which the imports are done.
# SciPy and scikit-learn import these and leave them unused, at a quarter of a small fit's time.
_SELDOM_USED = "numpy.f2py", "numpy.testing", "scipy.stats"
_lock = threading.Lock()


def prepare_process() -> None:
    _spare_the_collector()
    _provide_a_cache_folder()
    # Arrow's own allocator keeps what a file's reading has freed, where NumPy cannot use it.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    for name in _SELDOM_USED:
        postpone(name)


def postpone(name: str) -> None:
    """Let ``import name`` pass at once, and import the module when something in it is first used.

    Under ``importlib.util.LazyLoader``, the import statement itself counts as a use.
    """
    package, _, child = name.rpartition(".")
    parent = import_module(package)
    if name in sys.modules:
        return

    def fetch(attribute: str) -> Any:
        if attribute == "__file__":  # ``inspect`` asks this of every module.
            raise AttributeError(attribute)
        with _lock:
            if sys.modules.get(name) is stand_in:
                del sys.modules[name]
        return getattr(import_module(name), attribute)

    stand_in = ModuleType(name)
    vars(stand_in).update(__getattr__=fetch, __spec__=find_spec(name))
    sys.modules[name] = stand_in
    setattr(parent, child, stand_in)


def _spare_the_collector() -> None:
    """A quarter of a small fit would go to searching the imported libraries for garbage."""
    gc.disable()
    gc.set_threshold(20_000, 50, 100)
    timer = threading.Timer(_START_UP, gc.enable)
    timer.daemon = True
    timer.start()
    atexit.register(gc.freeze)


def _provide_a_cache_folder() -> None:
    """PyMC cannot even be imported where the home folder is read-only, as in many containers."""
    if os.access(os.path.expanduser("~"), os.W_OK):
        return
    folder = tempfile.mkdtemp(prefix="expfam-bregman-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    for name in "XDG_CACHE_HOME", "MPLCONFIGDIR":
        os.environ[name] = os.environ.get(name) or folder
    # Of two equal flags the later wins, so the user's own setting still holds.
    os.environ["PYTENSOR_FLAGS"] = f"base_compiledir={folder},{os.getenv('PYTENSOR_FLAGS', '')}"
