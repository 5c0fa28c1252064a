"""Ctrl-C, which waits for a stretch of learning to end, and is never lost."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class Abandoned(KeyboardInterrupt):
    """A second Ctrl-C stopped the learner in the middle of a step, so its state must not be saved."""


class Interrupts:
    """Remembers a Ctrl-C until `check`. Python drops one that lands in a finaliser or a C callback."""

    def __init__(self) -> None:
        self.pressed = False
        self._holding = False

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Handle Ctrl-C, unless this is another thread or the program has a handler of its own."""
        main = threading.current_thread() is threading.main_thread()
        if not main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
            yield
            return
        signal.signal(signal.SIGINT, self._handle)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, signal.default_int_handler)

    @contextmanager
    def held(self) -> Iterator[None]:
        """Hold back a first Ctrl-C until the block ends."""
        self._holding = True
        try:
            yield
        finally:
            self._holding = False
        self.check()

    def check(self) -> None:
        if self.pressed:
            raise KeyboardInterrupt

    def _handle(self, *_: Any) -> None:
        again, self.pressed = self.pressed, True
        if not self._holding:
            raise KeyboardInterrupt
        if again:
            raise Abandoned
