# SPDX-License-Identifier: MIT
"""What all caches share: the log, and what happens at a fork and at exit."""

import atexit
import ctypes
import functools
import gc
import logging
import os
import sys
import threading
from collections.abc import Callable
from types import ModuleType

from . import _core
from ._values import Access

_LEVELS = {2: logging.ERROR, 3: logging.WARNING, 4: logging.INFO, 5: logging.DEBUG}

_forking = threading.local()  # Each open adds a fork handler. Only the first to run trims.
_logger = logging.getLogger("pindown")
_logger.addHandler(logging.NullHandler())


def _log(level: int, message: str) -> None:
    _logger.log(_LEVELS[level], "%s", message)


def _for_each_cache(action: Callable[[_core.Cache], None]) -> None:
    for cache in _core.open_caches():
        try:
            if not cache.closed:
                action(cache)
        except BaseException as error:  # Nobody could catch it, and the other caches need this too.
            sys.excepthook(type(error), error, error.__traceback__)


def _before_fork() -> None:
    # The kernel would copy every pinned page. If the engine has called ibv_fork_init(), the child
    # would lack them instead, so even a small registration must go.
    if not getattr(_forking, "trimmed", False):
        _forking.trimmed = True
        _for_each_cache(_core.Cache.prepare_fork)


def _keep_their_modules_alive(leaked: list[object]) -> None:
    """Keeps alive each module whose globals these objects refer to, as through a class's methods.

    At exit Python clears the globals of the modules that are still alive. If a module is gone and
    a leaked object holds its globals, nothing clears them, and its open files are never flushed.
    """
    seen = set()
    while leaked:
        each = leaked.pop()
        if id(each) in seen or issubclass(type(each), ModuleType):
            continue
        seen.add(id(each))
        if type(each) is dict and "__spec__" in each:
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(sys.modules.get(each.get("__name__", ""))))
        else:
            leaked += gc.get_referents(each)


@functools.cache  # Only the first call does anything.
def _at_exit() -> None:
    try:
        # The caches stay open, since daemon threads and later exit handlers may still use them.
        _for_each_cache(_core.Cache.trim)
        caches = _core.open_caches()
        referrers = gc.get_referrers(*caches) if caches else []  # This scans the whole heap.
        holders = caches + [each for each in referrers if type(each) is _core.Reference]
        held = gc.get_referents(*holders)
    finally:  # even after Ctrl-C
        _core.begin_exit()  # The holders now leak what a device may use, and hide it from gc.
    visible = set(map(id, gc.get_referents(*holders)))
    _keep_their_modules_alive([each for each in held if id(each) not in visible])


def cache_opened() -> None:
    """Puts our handlers ahead of those of the engine, which exists by now.

    The earlier ones stay, since a fork or an exit that is under way does not run a new one.
    """
    atexit.register(_at_exit)
    os.register_at_fork(before=_before_fork)


# Fork handlers run in reverse order, so this one comes last, and resets the flag.
os.register_at_fork(before=functools.partial(setattr, _forking, "trimmed", False))
# A tuple's method runs no Python code, so Ctrl-C cannot strike between our check and register().
_core.set_up(tuple(map(Access, range(32))).__getitem__, _log)
