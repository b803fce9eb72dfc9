{% from "wording.txt" import elsewhere, made_by %}
{% set seen = namespace(pictures=0) %}
{% macro run(text, style="") -%}
<w:r>{% if style %}<w:rPr><w:rStyle w:val="{{ style }}"/></w:rPr>{% endif %}<w:t xml:space="preserve">{{ at_minus_signs(text)|join('</w:t><w:noBreakHyphen/><w:t xml:space="preserve">'|safe) }}</w:t></w:r>
{%- endmacro %}
{% macro paragraph(text, style, keep=false) -%}
<w:p><w:pPr><w:pStyle w:val="{{ style }}"/>{% if keep %}<w:keepNext/>{% endif %}</w:pPr>{{ run(text) }}</w:p>
{%- endmacro %}
{# Word renumbers a SEQ field when the caption is pasted elsewhere. #}
{% macro caption(block, label) %}
<w:p><w:pPr><w:pStyle w:val="Caption"/></w:pPr>
{{ run(label ~ " ", "Strong") }}
<w:fldSimple w:instr=" SEQ {{ label }} \* ARABIC ">{{ run(report.number(block)|string, "Strong") }}</w:fldSimple>
{{ run(". ", "Strong") }}{{ run(block.caption) }}
</w:p>
{% endmacro %}
{% macro row(cells, part, widths, words, keep, header=false) %}
<w:tr><w:trPr><w:cantSplit/>{% if header %}<w:tblHeader/>{% endif %}</w:trPr>
{% if cells is string %}
<w:tc><w:tcPr><w:tcW w:w="{{ widths|sum }}" w:type="dxa"/><w:gridSpan w:val="{{ widths|length }}"/><w:shd w:val="clear" w:color="auto" w:fill="F1F3F6"/></w:tcPr>{{ paragraph(cells, "TableGroup") }}</w:tc>
{% else %}
{% for cell in cells %}
<w:tc><w:tcPr><w:tcW w:w="{{ widths[loop.index0] }}" w:type="dxa"/>{% if header %}<w:vAlign w:val="bottom"/>{% endif %}</w:tcPr>
{{ paragraph(cell, "TableText" if loop.index <= part.stubs or loop.revindex <= words else "TableNumber", keep) }}</w:tc>
{% endfor %}
{% endif %}
</w:tr>
{% endmacro %}
{% macro table(block) %}
{% for part in block.parts %}
{% set widths = column_widths(part, block.words) %}
{% set noted = loop.last and block.note %}
{% if not loop.first %}{{ paragraph("Continued", "Continued") }}{% endif %}
<w:tbl>
<w:tblPr><w:tblStyle w:val="ReportTable"/><w:tblW w:w="5000" w:type="pct"/><w:tblLayout w:type="fixed"/><w:tblLook w:val="0620" w:firstRow="1" w:noHBand="1" w:noVBand="1"/><w:tblCaption w:val="{{ block.caption[:250] }}"/></w:tblPr>
<w:tblGrid>{% for own in widths %}<w:gridCol w:w="{{ own }}"/>{% endfor %}</w:tblGrid>
{{ row(part.header, part, widths, block.words, true, header=true) }}
{% for cells in part.lines %}
{# A short table stays on one page, and any keeps its last rows beside its note. #}
{{ row(cells, part, widths, block.words, noted if loop.last else loop.length <= 20 or loop.revindex <= 3) }}
{% endfor %}
</w:tbl>
{% endfor %}
{% endmacro %}
{% macro figure(block) %}
{% for picture in pictures[block.draw.__name__] %}
{% set seen.pictures = seen.pictures + 1 %}
{% set name = "Figure " ~ report.number(block) ~ ("" if loop.first else ", continued") %}
<w:p><w:pPr><w:pStyle w:val="Figure"/>{% if loop.last and block.note %}<w:keepNext/>{% endif %}</w:pPr><w:r><w:drawing>
<wp:inline distT="0" distB="0" distL="0" distR="0">
<wp:extent cx="{{ picture.width }}" cy="{{ picture.height }}"/>
<wp:docPr id="{{ seen.pictures }}" name="{{ name }}" descr="{{ (block.caption ~ '. ' ~ block.note)|trim }}"/>
<wp:cNvGraphicFramePr><a:graphicFrameLocks noChangeAspect="1"/></wp:cNvGraphicFramePr>
<a:graphic><a:graphicData uri="http://schemas.openxmlformats.org/drawingml/2006/picture"><pic:pic>
<pic:nvPicPr><pic:cNvPr id="0" name="{{ block.draw.__name__ }}.png"/><pic:cNvPicPr/></pic:nvPicPr>
<pic:blipFill><a:blip r:embed="{{ picture.relation }}"/><a:stretch><a:fillRect/></a:stretch></pic:blipFill>
<pic:spPr><a:xfrm><a:off x="0" y="0"/><a:ext cx="{{ picture.width }}" cy="{{ picture.height }}"/></a:xfrm><a:prstGeom prst="rect"><a:avLst/></a:prstGeom></pic:spPr>
</pic:pic></a:graphicData></a:graphic>
</wp:inline></w:drawing></w:r></w:p>
{% endfor %}
{% endmacro %}
{% macro show(block, look="") %}
{% if block is string %}
{{ paragraph(block, look or "Normal") }}
{% elif block|kind == "Heading" %}
{{ paragraph(block.text, look ~ "Title" if look else "Heading2") }}
{% elif block|kind == "Items" %}
{% for item in block.items %}
<w:p><w:pPr><w:pStyle w:val="{{ look or ('ListNumber' if block.numbered else 'ListBullet') }}"/>
<w:numPr><w:ilvl w:val="0"/><w:numId w:val="{{ 2 + lists.index(id(block)) if block.numbered else 1 }}"/></w:numPr></w:pPr>
{% if item is string %}{{ run(item) }}{% else %}{{ run(item[0] ~ ". ", "Strong") }}{{ run(item[1]) }}{% endif %}
</w:p>
{% endfor %}
{% else %}
{% if block|kind == "Table" %}
{% set file = report.file_of(block) %}
{{ caption(block, "Table") }}
{{ paragraph(elsewhere("table", file), "Normal") if file else table(block) }}
{% else %}
{% set name = block.draw.__name__ %}
{{ caption(block, "Figure") }}
{{ figure(block) if name in pictures else paragraph(elsewhere("figure", "figures/" ~ name ~ ".svg"), "Normal") }}
{% endif %}
{{ paragraph(block.note, "Note" if block.note else "Gap") }}
{% endif %}
{% endmacro %}
<w:body xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main"
  xmlns:r="http://schemas.openxmlformats.org/officeDocument/2006/relationships"
  xmlns:wp="http://schemas.openxmlformats.org/drawingml/2006/wordprocessingDrawing"
  xmlns:a="http://schemas.openxmlformats.org/drawingml/2006/main"
  xmlns:pic="http://schemas.openxmlformats.org/drawingml/2006/picture">
{{ paragraph(report.heading, "Title") }}
{% if report.options.about %}{{ paragraph(report.options.about, "Subtitle") }}{% endif %}
{% for box in report.opening %}
{% set look = "Doubts" if box.look == "doubts" else "Answer" %}
{{ paragraph(box.title, look ~ "Title") }}
{% for block in box.blocks %}{{ show(block, look) }}{% endfor %}
{% if box.small_print %}{{ paragraph(box.small_print, look) }}{% endif %}
{% endfor %}
{% for title, blocks in report.sections.items() %}
{{ paragraph(loop.index ~ ". " ~ title, "Heading1") }}
{% for block in blocks %}{{ show(block) }}{% endfor %}
{% endfor %}
{{ paragraph(made_by(report), "Note") }}
<w:sectPr>
<w:pgSz w:w="11906" w:h="16838"/>
<w:pgMar w:top="1134" w:right="1134" w:bottom="1134" w:left="1134" w:header="567" w:footer="567" w:gutter="0"/>
</w:sectPr>
</w:body>
