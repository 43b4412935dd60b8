"""What a user asks of an exported table: its columns, its caption and its label."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from tcup.analysis.formats import Table
from tcup.errors import InputError
from tcup.spec.messages import suggestion


@dataclass(frozen=True)
class Layout:
    columns: Sequence[str] = ()
    caption: str | None = None
    label: str | None = None

    def __post_init__(self) -> None:
        if self.label is not None and not re.fullmatch(r"[\w:./+-]+", self.label, re.ASCII):
            raise InputError(f"--label {self.label}: use letters, digits and :._/+-, like tab:front")

    def chosen(self, known: Iterable[str]) -> list[str]:
        """The columns, each of which must be `known`."""
        known = list(known)
        for name in self.columns:
            if name not in known:
                raise InputError(f"--columns: no column {name!r}{suggestion(name, known)}")
        return list(self.columns)

    def titled(self, tables: Sequence[Table]) -> list[Table]:
        """The caption and the label go to the first."""
        title = tables[0].title if self.caption is None else self.caption
        return [replace(tables[0], title=title, label=self.label), *tables[1:]]


PLAIN = Layout()
