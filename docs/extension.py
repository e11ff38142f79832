"""A Markdown extension that inserts each command's help, and renders formulas as MathML."""

import html
import re
from collections.abc import Iterator

from latex2mathml.converter import convert
from markdown import Extension, Markdown
from markdown.postprocessors import Postprocessor
from markdown.preprocessors import Preprocessor
from typer.main import get_command

from deepwarp.cli.main import app

_FORMULA = re.compile(r'<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>', re.S)


class CommandHelp(Preprocessor):
    """Replace the line `<!-- options -->` with the output of each command's `--help`."""

    def run(self, lines: list[str]) -> list[str]:
        text = re.sub("<!-- options -->", lambda _: "\n".join(_help_sections()), "\n".join(lines))
        return text.split("\n")


class MathML(Postprocessor):
    """Convert the LaTeX that Arithmatex marked, so that a browser needs no script to show it."""

    def run(self, text: str) -> str:
        return _FORMULA.sub(_to_mathml, text)


class ManualExtension(Extension):
    def extendMarkdown(self, md: Markdown) -> None:
        # Higher priorities run first. The help must be in place before code fences are parsed.
        md.preprocessors.register(CommandHelp(md), "command_help", priority=40)
        md.postprocessors.register(MathML(md), "mathml", priority=0)


makeExtension = ManualExtension  # Python-Markdown loads an extension by this name.


def _help_sections() -> Iterator[str]:
    for name, command in get_command(app).commands.items():
        context = command.context_class(command, info_name=f"deepwarp {name}", terminal_width=88)
        yield f"## deepwarp {name}\n\n```text\n{command.get_help(context)}\n```\n"


def _to_mathml(match: re.Match[str]) -> str:
    return convert(html.unescape(match[2]), display="block" if match[1] == "div" else "inline")
