"""Carries an exception of a Python layer across the engine, which knows only messages."""

import threading
import traceback
from collections.abc import Callable
from typing import Any, TypeVar

from caffe import _native

Result = TypeVar("Result")
_kept = threading.local()


def keep(error: BaseException) -> str:
    """Return the text that the command line prints for the exception."""
    _kept.error = error
    text = "".join(traceback.format_exception(error)).rstrip()
    return "it raised an exception\n" + text.encode(errors="backslashreplace").decode()


def call(function: Callable[..., Result], *arguments: Any) -> Result:
    """Call into the engine. If a layer fails, raise its own exception."""
    _kept.error = None
    try:
        return function(*arguments)
    except _native.Error:
        if _kept.error is None:
            raise
    try:
        raise _kept.error
    finally:
        _kept.error = None
