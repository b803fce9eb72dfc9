"""What a site writes: first a record that stays there, then the files to hand over."""

import hashlib
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from trialbridge.api.plan import PathLike, Plan
from trialbridge.core.errors import count
from trialbridge.core.folders import write_files
from trialbridge.core.stored import Stored
from trialbridge.core.text import bullets, file_stem, printable
from trialbridge.report.cover_page import cover_page

Approve = Callable[[tuple[str, ...]], bool]


@dataclass(frozen=True, repr=False)
class Export:
    files: tuple[Path, ...]
    """The JSON files to hand over. Beside each is a page on what it holds."""
    to_approve: tuple[str, ...]
    """For the custodian, at the site only: small counts that a reader could work out."""
    record: Path | None
    """The file that keeps that list; None if the plan's folder cannot be written."""

    @property
    def written(self) -> str:
        lines = [f"The record, which stays at the site: {self.record}"] if self.record else []
        lines.append(f"Wrote {count(len(self.files), 'file')} to hand over.")
        return "\n".join([*lines, bullets(map(str, self.files))]).rstrip()

    def __repr__(self) -> str:
        return f"{for_approval(self.to_approve)}\n{self.written}"


def for_approval(lines: Sequence[str]) -> str:
    if not lines:
        return "Nothing needs the custodian's approval.\n"
    return f"For the custodian to approve first. This list stays at the site.\n{bullets(lines)}\n"


def export(
    records: Sequence[Stored],
    listed: Sequence[str],
    prefix: str,
    plan: Plan,
    output: PathLike,
    approve: Approve | None,
) -> Export:
    files = {}
    for record in records:
        study = getattr(record, "study", None)
        stem = f"{prefix}-{file_stem(study)}" if study else "target"
        files[f"{stem}.json"] = record.to_json()
        files[f"{stem}.txt"] = cover_page(record, f"{stem}.json", plan.options.min_cell)
    to_approve = tuple(listed)
    try:
        kept = _keep_record(files, to_approve, plan)
    except OSError as error:  # Plans are often kept read-only, beside the data.
        kept = None
        to_approve += (f"This list cannot be kept beside the plan: {error.strerror}. Copy it.",)
    if approve is not None and not approve(to_approve):
        return Export((), to_approve, kept)
    # Several sites may deliver into one folder, so each plan clears only its own stale files.
    site = hashlib.sha256(os.fsencode(plan.path.resolve())).hexdigest()[:8]
    written = write_files(output, files, owner=f"{prefix} {site}")
    return Export(tuple(path for path in written if path.suffix == ".json"), to_approve, kept)


def _keep_record(files: Mapping[str, str], to_approve: Sequence[str], plan: Plan) -> Path:
    """Entries are only ever added, so that a repeated export can be read beside the first."""
    lines = [
        f"Prepared on {datetime.now().astimezone():%Y-%m-%d at %H:%M:%S %z}, with min_cell = "
        f"{plan.options.min_cell}. The files, with their SHA-256:",
        *(
            f"{hashlib.sha256(text.encode()).hexdigest()}  {name}"
            for name, text in files.items()
            if name.endswith(".json")
        ),
        "For the custodian to approve:" if to_approve else "Nothing needs approval.",
        *(f"- {printable(line)}" for line in to_approve),
    ]
    path = plan.path.with_name(f"{plan.path.stem}-stays-at-site.txt")
    with path.open("a", encoding="utf-8") as file:
        file.write("\n".join(lines) + "\n\n")
    return path
