"""The options that say how a table is read."""

import codecs

from survforest_cli.errors import InputError, quoted
from survforest_cli.options import option, option_group


@option_group
class Reading:
    """Input"""

    delimiter: str | None = option(
        None,
        "The CSV separator. Default: found among comma, semicolon, tab, pipe and space.",
        "CHAR",
    )
    encoding: str = option("UTF-8", "The text encoding of a CSV file.", "NAME")
    decimal: str | None = option(
        None,
        "The decimal mark. The other mark may then group thousands.",
        "MARK",
        choices=(".", ","),
    )
    na: tuple[str, ...] = option(
        (), "More words that mean a missing value, in any column. A model remembers them.", "V,..."
    )
    skip_rows: int | None = option(
        None, "Lines above the header. Default: titles are recognised.", "N", low=0
    )

    sheet: str | None = option(
        None, "A workbook's sheet, by name or number. Default: the only one with a table.", "NAME"
    )

    def __post_init__(self) -> None:
        if self.delimiter in ("\\t", "tab"):
            object.__setattr__(self, "delimiter", "\t")
        mark = self.delimiter
        if mark is not None and (len(mark.encode()) != 1 or mark in '"\r\n'):
            raise InputError(f"--delimiter must be one character or 'tab', not {quoted(mark)}.")
        try:
            "".encode(codecs.lookup(self.encoding).name)
        except LookupError:
            raise InputError(f"--encoding {quoted(self.encoding)} is not known.") from None
