"""Reads the programs and links out of the manual's pages."""

import re
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("*.md")), ROOT / "examples/README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def programs(page):
    """The source of each `python` block, by the number of its first line."""
    tokens = MarkdownIt().parse(page.read_text())
    return {token.map[0] + 1: token.content for token in tokens if token.info.strip() == "python"}


def local_links(page):
    inline = [child for token in MarkdownIt().parse(page.read_text()) for child in token.children or ()]
    targets = [token.attrs.get("href") or token.attrs.get("src") for token in inline]
    return [target.partition("#")[0] for target in targets if target and not re.match(r"\w+:|#", target)]
