{# Sizes are in half points. Word knows its own styles by name; the rest are ours. #}
{% macro style(name, base="Normal", size=0, bold=false, colour="", own=false) %}
<w:style w:type="paragraph"{% if own %} w:customStyle="1"{% endif %} w:styleId="{{ name|title|replace(' ', '') }}">
<w:name w:val="{{ name }}"/><w:basedOn w:val="{{ base }}"/><w:qFormat/>
<w:pPr>{{ caller() }}</w:pPr>
<w:rPr>{% if bold %}<w:b/>{% endif %}{% if colour %}<w:color w:val="{{ colour }}"/>{% endif %}{% if size %}<w:sz w:val="{{ size }}"/>{% endif %}</w:rPr>
</w:style>
{% endmacro %}
{% set grey = "59616D" %}
<w:styles xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main">
<w:docDefaults>
<w:rPrDefault><w:rPr><w:rFonts w:ascii="Calibri" w:hAnsi="Calibri" w:cs="Calibri"/><w:sz w:val="21"/><w:lang w:val="en-GB"/></w:rPr></w:rPrDefault>
<w:pPrDefault><w:pPr><w:spacing w:after="120"/></w:pPr></w:pPrDefault>
</w:docDefaults>
<w:style w:type="paragraph" w:default="1" w:styleId="Normal"><w:name w:val="Normal"/><w:qFormat/><w:pPr><w:widowControl/></w:pPr></w:style>
<w:style w:type="character" w:styleId="Strong"><w:name w:val="Strong"/><w:qFormat/><w:rPr><w:b/></w:rPr></w:style>
{% call style("Title", size=36, bold=true) %}<w:keepNext/>{% endcall %}
{% call style("Subtitle", colour=grey) %}{% endcall %}
{% call style("heading 1", size=28, bold=true) %}<w:keepNext/><w:spacing w:before="360"/><w:outlineLvl w:val="0"/>{% endcall %}
{% call style("heading 2", size=23, bold=true) %}<w:keepNext/><w:spacing w:before="240" w:after="60"/><w:outlineLvl w:val="1"/>{% endcall %}
{% call style("caption", size=20) %}<w:keepNext/><w:keepLines/><w:spacing w:before="160" w:after="80"/>{% endcall %}
{% call style("List Bullet") %}<w:numPr><w:numId w:val="1"/></w:numPr><w:spacing w:after="60"/>{% endcall %}
{% call style("List Number") %}<w:spacing w:after="60"/>{% endcall %}
{% call style("footer", size=17, colour=grey) %}<w:jc w:val="center"/>{% endcall %}
{% call style("Figure", own=true) %}<w:spacing w:after="0"/><w:jc w:val="center"/>{% endcall %}
{% call style("Note", size=17, colour=grey, own=true) %}<w:keepLines/><w:spacing w:before="60" w:after="160"/>{% endcall %}
{% call style("Gap", size=8, own=true) %}<w:spacing w:after="60"/>{% endcall %}
{% call style("Continued", "Note", own=true) %}<w:keepNext/><w:spacing w:before="120" w:after="40"/>{% endcall %}
{% call style("Table Text", size=17, own=true) %}<w:spacing w:before="25" w:after="25"/>{% endcall %}
{% call style("Table Number", "TableText", own=true) %}<w:jc w:val="right"/>{% endcall %}
{% call style("Table Group", "TableText", bold=true, own=true) %}<w:keepNext/>{% endcall %}
{% for look, rule, wash in [("Answer", "0072B2", "EEF6FB"), ("Doubts", "D55E00", "FDF4EC")] %}
{% call style(look, own=true) %}<w:pBdr><w:left w:val="single" w:sz="24" w:space="6" w:color="{{ rule }}"/></w:pBdr><w:shd w:val="clear" w:color="auto" w:fill="{{ wash }}"/><w:spacing w:after="80"/>{% endcall %}
{% call style(look ~ " Title", look, size=23, bold=true, own=true) %}<w:keepNext/><w:spacing w:before="200"/><w:outlineLvl w:val="0"/>{% endcall %}
{% endfor %}
<w:style w:type="table" w:customStyle="1" w:styleId="ReportTable">
<w:name w:val="Report Table"/>
<w:tblPr>
<w:tblBorders><w:top w:val="single" w:sz="8" w:space="0" w:color="auto"/><w:bottom w:val="single" w:sz="8" w:space="0" w:color="auto"/><w:insideH w:val="single" w:sz="2" w:space="0" w:color="E4E7EC"/></w:tblBorders>
<w:tblCellMar><w:left w:w="80" w:type="dxa"/><w:right w:w="80" w:type="dxa"/></w:tblCellMar>
</w:tblPr>
<w:tblStylePr w:type="firstRow"><w:rPr><w:b/></w:rPr><w:tcPr><w:tcBorders><w:bottom w:val="single" w:sz="4" w:space="0" w:color="auto"/></w:tcBorders></w:tcPr></w:tblStylePr>
</w:style>
</w:styles>
