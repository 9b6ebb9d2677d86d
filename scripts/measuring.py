"""What the peer benchmarks share: a contender's process, measured, and the table of results."""

import os
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
from rich import box
from rich.console import Console
from rich.table import Table

POLL_SECONDS = 0.02


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_megabytes: float
    cpu_seconds: float = 0.0  # Known only of a whole process


class MemoryWatch:
    """A process's peak from now on. The system's own figure covers its life and its parent's."""

    def __init__(self, process: psutil.Process, poll_seconds: float = POLL_SECONDS) -> None:
        self._peak_bytes, self._stopped = 0, threading.Event()
        self._thread = threading.Thread(
            target=self._poll, args=(process, poll_seconds), daemon=True
        )
        self._thread.start()

    def stop(self) -> float:
        """The peak in megabytes, from at least one look."""
        self._stopped.set()
        self._thread.join()
        return self._peak_bytes / 1e6

    def _poll(self, process: psutil.Process, poll_seconds: float) -> None:
        with suppress(psutil.Error):
            while True:
                self._peak_bytes = max(self._peak_bytes, process.memory_info().rss)
                if self._stopped.wait(poll_seconds):
                    return


class Process:
    """A child whose diagnostics go to a file, and are shown only if it fails."""

    def __init__(self, command: Sequence[object], console: Path) -> None:
        self.console = console
        self.start = time.perf_counter()
        with console.open("a") as diagnostics:
            self.child = subprocess.Popen(
                [str(word) for word in command],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=diagnostics,
                encoding="utf-8",
            )
        self.memory = MemoryWatch(psutil.Process(self.child.pid))

    def ask(self, line: str) -> str:
        print(line, file=self.child.stdin, flush=True)
        return self.child.stdout.readline() or self._fail()

    def finish(self) -> Cost:
        self.child.stdin.close()
        self.child.stdout.read()
        before = os.times()
        if self.child.wait():
            self._fail()
        cpu_seconds = sum(os.times()[2:4]) - sum(before[2:4])  # A child's count once it has ended.
        return Cost(time.perf_counter() - self.start, self.memory.stop(), cpu_seconds)

    def _fail(self) -> str:
        last_lines = self.console.read_text(errors="replace").splitlines()[-20:]
        sys.exit("\n".join([f"{' '.join(self.child.args)} failed:", *last_lines]))


def print_table(rows: Sequence[dict[str, str]]) -> None:
    """As Markdown, ready for the docs."""
    table = Table(*rows[0], box=box.MARKDOWN)
    for row in rows:
        table.add_row(*row.values())
    Console(width=200).print(table)
