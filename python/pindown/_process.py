# SPDX-License-Identifier: MIT
"""What all caches share: the log, and what happens at a fork and at exit."""

import atexit
import logging
import os
import sys
from collections.abc import Callable
from functools import partial

from . import _core
from ._values import Access

_LEVELS = {2: logging.ERROR, 3: logging.WARNING, 4: logging.INFO, 5: logging.DEBUG}

_newest_hook: object = None
_logger = logging.getLogger("pindown")
_logger.addHandler(logging.NullHandler())


def _log(level: int, message: str) -> None:
    _logger.log(_LEVELS[level], "%s", message)


def _for_each_cache(action: Callable[[_core.Cache], None]) -> None:
    for cache in _core.open_caches():
        try:
            if not cache.closed:
                action(cache)
        except Exception as error:  # Nobody could catch it, and the other caches still need this.
            sys.excepthook(type(error), error, error.__traceback__)


def _before_fork(hook: object) -> None:
    # The kernel would copy every pinned page. If the engine has called ibv_fork_init(), the child
    # would lack them instead, so even a small registration must go.
    if hook is _newest_hook:
        _for_each_cache(_core.Cache.prepare_fork)


def _at_exit() -> None:
    # The caches stay open, since daemon threads and later exit handlers may still use them.
    _for_each_cache(_core.Cache.trim)
    _core.begin_exit()


def cache_opened() -> None:
    """Puts our handlers ahead of those of the engine, which exists by now."""
    global _newest_hook
    atexit.unregister(_at_exit)
    atexit.register(_at_exit)
    hook = object()  # A fork handler cannot be removed, so the earlier ones do nothing.
    os.register_at_fork(before=partial(_before_fork, hook))
    _newest_hook = hook


# A tuple's method runs no Python code, so Ctrl-C cannot strike between our check and register().
_core.set_up(tuple(map(Access, range(32))).__getitem__, _log)
