"""HTML features: the visible text."""

from collections.abc import Iterator
from typing import Any

from lxml import etree

from label_triage.features.encoder import Part
from label_triage.features.text import decode_text


def extract_parts(source: Any, parse_options: Any) -> Iterator[Part]:
    """Yield the text nodes and `alt` attributes of `source` as one text part. No linked resource is loaded."""
    markup = decode_text(source).encode(errors="replace")
    root = etree.HTML(markup, etree.HTMLParser(encoding="utf-8", remove_comments=True, huge_tree=True))
    if root is not None:
        etree.strip_elements(root, "script", "style", "template", with_tail=False)
        visible_texts: Any = root.xpath("//text() | //img/@alt", smart_strings=False)
        yield "", "text", " ".join(visible_texts)
