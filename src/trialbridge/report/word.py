"""A report as a Word file. python-docx keeps the package; the body comes from a template, because
its tables take a millisecond a cell."""

import io
import re
import zipfile
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import docx
from docx.opc.constants import RELATIONSHIP_TYPE
from docx.oxml import parse_xml

from trialbridge.report.figures.formats.pictures import Picture
from trialbridge.report.figures.labels import text_width
from trialbridge.report.page import Items, Report, TableSection
from trialbridge.report.templating import legible, report_templates

WIDTH = 9638
"""Of the text on A4 with margins of 20 mm, in twentieths of a point."""
TALLEST = 1.3
"""A picture's height over its width that leaves room on a page for its caption."""
EMU = 635
"""Word's unit for pictures, in a twentieth of a point."""
CELL_MARGINS = 190
CALIBRI = 0.84 * 20
"""From `text_width` to the width of a table's type."""
# Word would end a line there, and the number would read as positive.
_MINUS = re.compile(r"(?<=[ (])-(?=\d)")


class Placed(NamedTuple):
    relation: str
    width: int
    height: int


def to_word(report: Report, pictures: Mapping[str, Sequence[Picture]]) -> bytes:
    """The same bytes every time. A figure that is not in `pictures` is left to its own file."""
    document = docx.Document()
    lists = [block for block in report.blocks if isinstance(block, Items) and block.numbered]
    context = {
        "report": report,
        "width": WIDTH,
        "column_widths": column_widths,
        "lists": [id(block) for block in lists],
        "id": id,
        "at_minus_signs": lambda text: map(legible, _MINUS.split(str(text))),
        "pictures": {
            name: [_place(document, picture) for picture in own] for name, own in pictures.items()
        },
    }

    def fill(element: Any, template: str) -> None:
        element[:] = parse_xml(report_templates().get_template(f"word/{template}").render(context))

    fill(document.element.body, "body.xml")
    fill(document.styles.element, "styles.xml")
    fill(document.part.numbering_part.element, "numbering.xml")
    fill(document.settings.element, "settings.xml")
    fill(document.sections[0].footer._element, "footer.xml")
    _drop_template_parts(document)
    properties = document.core_properties
    properties.title, properties.author = legible(report.heading)[:255], "trialbridge"
    properties.comments = ""
    out = io.BytesIO()
    document.save(out)
    return _undated(out)


def _place(document: Any, picture: Picture) -> Placed:
    relation, _ = document.part.get_or_add_image(io.BytesIO(picture.png))
    width = EMU * WIDTH * min(1, TALLEST / picture.aspect)
    return Placed(relation, round(width), round(width * picture.aspect))


def column_widths(part: TableSection, words: int) -> list[int]:
    """Numbers keep to one line while there is room; names and headers wrap to share the rest."""
    rows = [row for row in part.lines if not isinstance(row, str)]
    least, most = [], []
    for j, (header, *cells) in enumerate(zip(part.header, *rows, strict=True)):
        numbers = part.stubs <= j < len(part.header) - words
        pieces = [*header.split(), *(cells if numbers else " ".join(cells).split())]
        least.append(min(_widest(pieces), WIDTH / 4))
        whole = max(min(_widest([header]), WIDTH / 5), min(_widest(cells), WIDTH * 0.7))
        most.append(max(whole, least[-1]))
    spare, wanted = WIDTH - sum(least), sum(most) - sum(least)
    share = min(max(spare / wanted, 0), 1) if wanted else 0
    widths = [low + share * (high - low) for low, high in zip(least, most, strict=True)]
    return [int(width * WIDTH / sum(widths)) for width in widths]


def _widest(texts: Sequence[str]) -> float:
    return CALIBRI * max(map(text_width, set(texts)), default=0) + CELL_MARGINS


def _drop_template_parts(document: Any) -> None:
    """python-docx's template has a picture of itself, and a second set of styles for Word 2010."""
    for relations in (document.part.package.rels, document.part.rels):
        for key, relation in list(relations.items()):
            kind = relation.reltype
            if kind == RELATIONSHIP_TYPE.THUMBNAIL or kind.endswith("stylesWithEffects"):
                del relations[key]


def _undated(package: io.BytesIO) -> bytes:
    """A zip file notes when, and on which system, each member was written."""
    out = io.BytesIO()
    with zipfile.ZipFile(package) as old, zipfile.ZipFile(out, "w") as new:
        for name in old.namelist():
            member = zipfile.ZipInfo(name)
            member.create_system = 0
            method = zipfile.ZIP_STORED if name.endswith(".png") else zipfile.ZIP_DEFLATED
            new.writestr(member, old.read(name), method)
    return out.getvalue()
