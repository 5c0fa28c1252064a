"""What the results of `train`, `fit` and `sweep` share."""

import html
import pkgutil
from pathlib import Path
from typing import ClassVar


class Result:
    job: ClassVar[str]

    def answer(self) -> list[str]:
        """What was found and how far to trust it, as paragraphs in plain words."""
        raise NotImplementedError

    def report(self, out: str | Path | None = None, overwrite: bool = False) -> Path:
        """Write the report to `out`, or else to `report.html` in any run folder, and return its path."""
        write = pkgutil.resolve_name("valuefn.report.build:write_report")  # which imports this
        return Path(write(self, out, overwrite=overwrite))

    def _repr_html_(self) -> str:
        paragraphs = "".join(f"<p>{html.escape(each)}</p>" for each in self.answer())
        return f"{paragraphs}<details><summary>Details</summary><pre>{html.escape(str(self))}</pre></details>"
