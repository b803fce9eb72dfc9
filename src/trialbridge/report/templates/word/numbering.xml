{# List 1 has bullets. Each numbered list is another, so that it starts at 1. #}
<w:numbering xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main">
{% for format, mark in [("bullet", "•"), ("decimal", "%1.")] %}
<w:abstractNum w:abstractNumId="{{ loop.index0 }}"><w:multiLevelType w:val="singleLevel"/>
<w:lvl w:ilvl="0"><w:start w:val="1"/><w:numFmt w:val="{{ format }}"/><w:lvlText w:val="{{ mark }}"/><w:lvlJc w:val="left"/><w:pPr><w:ind w:left="360" w:hanging="360"/></w:pPr></w:lvl>
</w:abstractNum>
{% endfor %}
<w:num w:numId="1"><w:abstractNumId w:val="0"/></w:num>
{% for _ in lists %}
<w:num w:numId="{{ loop.index + 1 }}"><w:abstractNumId w:val="1"/><w:lvlOverride w:ilvl="0"><w:startOverride w:val="1"/></w:lvlOverride></w:num>
{% endfor %}
</w:numbering>
