"""How reports and the calculator name columns and terms. Frames and CSV files keep their names."""

import re
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Annotated

from pydantic import AfterValidator, Field

from trialbridge.core import Record
from trialbridge.core.text import percent, printable, significant
from trialbridge.data import limits
from trialbridge.data.labels import fold, label

if TYPE_CHECKING:
    from pandas import DataFrame

LONGEST_PORTRAIT = 90
_SUFFIX = re.compile(r"=(?P<level>.+)|(?P<primes>'+)|²|, spline \d+|", re.DOTALL)


def _one_line(text: str) -> str:
    if printable(line := label(text)) != line:
        raise ValueError("cannot hold control characters")
    return line


class Wording(Record):
    """A column in a reader's words. An empty text sets aside what the files say."""

    label: Annotated[str, Field(max_length=limits.LABEL), AfterValidator(_one_line)] | None = None
    unit: Annotated[str, Field(max_length=limits.UNIT), AfterValidator(_one_line)] | None = None


class Worded:
    """Options and models name their columns alike. All of it is plain text, yet to be escaped."""

    def _wordings(self) -> Mapping[str, Wording]:
        """For every covariate, and whichever other columns have one."""
        raise NotImplementedError

    def label_of(self, name: str) -> str:
        """Its label, or else its name. Where two columns would read alike, it has both."""
        labels = {column: one.label or column for column, one in self._wordings().items()}
        own = labels.pop(name, name)
        return f"{own} [{name}]" if own != name and fold(own) in map(fold, labels.values()) else own

    def unit_of(self, name: str) -> str | None:
        return self._wordings().get(name, Wording()).unit or None

    def label_with_unit(self, name: str) -> str:
        """`Age (years)`."""
        unit = self.unit_of(name)
        return self.label_of(name) + (f" ({unit})" if unit else "")

    def term_label(self, term: str) -> str:
        """`sex=M` reads `Sex: M`, and `age'` `Age, spline 1`. What is no term stays as it is."""
        names = self._wordings().keys()
        if term not in names:
            for cross in re.finditer(" × ", term):
                sides = [
                    self._factor(one, names) for one in (term[: cross.start()], term[cross.end() :])
                ]
                if all(sides):
                    return " × ".join(map(str, sides))
        return self._factor(term, names) or term

    def _factor(self, term: str, names: Collection[str]) -> str | None:
        for name in sorted(filter(term.startswith, names), key=len, reverse=True):
            if suffix := _SUFFIX.fullmatch(term, len(name)):
                if suffix["level"]:
                    return f"{self.label_of(name)}: {suffix['level']}"
                if suffix["primes"]:
                    return f"{self.label_of(name)}, spline {len(suffix['primes'])}"
                return self.label_of(name) + suffix[0]
        return None


def portrait(baseline: "DataFrame", options: Worded) -> str:
    """`Age 65 years on average; 64% with Sex M`, from the rows of `baseline` that describe them."""
    groups = baseline[baseline.n > 0].groupby("covariate", sort=False)
    # A bare 0 or 1 tells a reader least.
    traits = (_trait(str(n), rows, options) for n, rows in sorted(groups, key=_is_indicator))
    first = [*filter(None, traits)][:3]
    return "; ".join(first if sum(map(len, first)) <= LONGEST_PORTRAIT else first[:2])


def _is_indicator(covariate: tuple[object, "DataFrame"]) -> bool:
    mean, sd, n = covariate[1][["mean", "sd", "n"]].astype(float).to_numpy().T
    return all(abs(sd**2 - mean * (1 - mean)) < 2 * sd**2 / n)


def _trait(name: str, rows: "DataFrame", options: Worded) -> str:
    """Empty if any study withheld it."""
    label, sizes = options.label_of(name), rows.n.astype(float)
    if rows.level.notna().any():
        shares = (rows.share * sizes).groupby(rows.level, sort=False).sum()
        if rows.share.isna().any():
            return ""
        return f"{percent(shares.max() / shares.sum())} with {label} {shares.idxmax()}"
    if rows["mean"].isna().any():
        return ""
    mean = rows["mean"] @ sizes / sizes.sum()
    if _is_indicator((name, rows)):
        return f"{percent(mean)} with {label} 1"
    unit = options.unit_of(name) or ""
    return f"{label} {significant(mean, 2)}{unit if unit in ('', '%') else f' {unit}'} on average"
