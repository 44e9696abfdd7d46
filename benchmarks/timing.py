"""CPU time and memory, of a whole command and of a warm call."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

EXAMPLES = Path(__file__).parents[1] / "examples"

# A child's peak memory starts at its parent's, so a small process stands between them.
_LAUNCHER = """
import os, subprocess, sys
code = "from lindley.cli import main; main()"
child = subprocess.Popen([sys.executable, "-c", code, *sys.argv[1:]])
_, status, usage = os.wait4(child.pid, 0)
unit = 1e6 if sys.platform == "darwin" else 1e3
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / unit)
sys.exit(os.waitstatus_to_exitcode(status))
"""


class Timed(NamedTuple):
    answer: Any
    seconds: float
    megabytes: float = 0.0


def command(*arguments: object, cache: Path | None = None) -> Timed:
    """With an empty compilation cache, unless one is given. `--json` output is parsed."""
    with tempfile.TemporaryDirectory() as empty:
        output = subprocess.check_output(
            [sys.executable, "-c", _LAUNCHER, *map(str, arguments)],
            env=os.environ | {"XDG_CACHE_HOME": str(cache or empty)},
            text=True,
        )
    answer, usage = output.rstrip().rsplit("\n", 1)
    return Timed(
        json.loads(answer) if "--json" in arguments else answer, *map(float, usage.split())
    )


def once(task: Callable[[], Any]) -> Timed:
    start = time.process_time()
    return Timed(task(), time.process_time() - start)


def warm(task: Callable[[], Any]) -> Timed:
    """The second call in this process."""
    task()
    return once(task)
