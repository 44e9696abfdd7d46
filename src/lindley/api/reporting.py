"""What `result.report` calls."""

from pathlib import Path

from lindley.files.replacing import check_report
from lindley.results.base import Result


def write_report(result: Result, path: str | Path, command: str) -> None:
    from lindley.report.page import write_page  # Matplotlib is slow to load

    check_report(path)
    write_page(result, path, command)
