"""The report as one HTML file, which needs no other file, no script and no network."""

import base64
import html
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.token import Token

_HEAD = """<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{title}</title>
<style>
body {{ font: 16px/1.5 system-ui, sans-serif; color: #1a1a1a; background: #fff; }}
body {{ max-width: 70rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word; }}
p, li {{ max-width: 52rem; }}
li {{ margin-bottom: .5rem; }}
h2 {{ margin-top: 2.2rem; }}
img {{ display: block; width: 30rem; max-width: 100%; margin: 1.5rem 0 .5rem; }}
table {{ display: block; overflow-x: auto; border-collapse: collapse; font-size: .875rem; }}
th, td {{ padding: .3rem .6rem; border-bottom: 1px solid #ddd; text-align: left; vertical-align: top; }}
td {{ overflow-wrap: normal; min-width: 4rem; }}
th {{ background: #f3f3f3; }}
.good {{ background: #dff2e1; }}
.bad {{ background: #fbe6e0; }}
.unsure {{ background: #fcf5d8; }}
details {{ border-top: 1px solid #ddd; padding: .5rem 0; }}
details h1 {{ display: none; }}
details h2 {{ font-size: 1rem; }}
details div:not(#verdicts) td {{ white-space: nowrap; }}
summary {{ cursor: pointer; font-weight: 600; }}
</style>
"""
_TINTS = {
    "good": ("WINS:", "survives"),
    "bad": ("loses:", "falsified", "failed"),
    "unsure": ("tie:", "too noisy", "inconclusive"),
}


def _anchor(name: str) -> str:
    return PurePosixPath(name).stem


def _renderer(images: dict[str, bytes], pages: Sequence[str]) -> MarkdownIt:
    """Raw HTML in the Markdown is escaped. A link to one of `pages` stays in the file, and any other is plain text."""

    def image(self: Any, tokens: Sequence[Token], index: int, *rest: Any) -> Any:
        data = base64.b64encode(images[str(tokens[index].attrs["src"]).removeprefix("../")]).decode()
        tokens[index].attrs["src"] = f"data:image/png;base64,{data}"
        return self.image(tokens, index, *rest)

    def link_open(self: Any, tokens: Sequence[Token], index: int, *_: Any) -> str:
        target = str(tokens[index].attrs["href"])
        return f'<a href="#{_anchor(target)}">' if target in pages else "<a>"

    def td_open(self: Any, tokens: Sequence[Token], index: int, *_: Any) -> str:
        tints = (tint for tint, starts in _TINTS.items() if tokens[index + 1].content.startswith(starts))
        return next((f'<td class="{tint}">' for tint in tints), "<td>")

    renderer = MarkdownIt("commonmark", {"html": False}).enable("table")
    for rule in (image, link_open, td_open):
        renderer.add_render_rule(rule.__name__, rule)
    return renderer


def one_file(summary: str, pages: dict[str, str], images: dict[str, bytes]) -> str:
    """`summary`, and then each of `pages` folded up. Each is Markdown that starts with its title."""

    def title(text: str) -> str:
        return html.escape(text.partition("\n")[0].removeprefix("# "))

    render = _renderer(images, list(pages)).render
    folded = (
        f'<details><summary>{title(text)}</summary><div id="{_anchor(name)}">\n{render(text)}</div></details>\n'
        for name, text in pages.items()
    )
    return f"{_HEAD.format(title=title(summary))}{render(summary)}{''.join(folded)}</html>\n"
