# SPDX-License-Identifier: MIT
"""Reads a public header: its opening comment, its types, and each export with its comment."""

import re
import textwrap
from dataclasses import dataclass
from pathlib import Path

EXPORT = re.compile(r"/\*\*\n((?: \*(?!/).*\n)+) \*/\nPINDOWN_API\s([^;]+;)\n")


@dataclass
class Function:
    name: str
    prototype: str
    summary: str
    text: str
    errors: list[tuple[str, str]]


@dataclass
class Header:
    name: str
    introduction: str
    declarations: str
    functions: list[Function]


def uncomment(lines: str) -> str:
    return re.sub(r"^ \* ?", "", lines, flags=re.M).strip("\n")


def read_errors(text: str) -> list[tuple[str, str]]:
    """Each starts two spaces in, and goes on in the lines that are indented further."""
    entries = re.findall(r"^  (\S+(?:, \S+)*) +(.*(?:\n   .*)*)", text, flags=re.M)
    return [(names, " ".join(cause.split())) for names, cause in entries]


def read_function(comment: str, prototype: str) -> Function:
    body, _, errors = uncomment(comment).partition("Errors:\n")
    summary, _, text = body.strip().partition("\n\n")
    prototype = " ".join(re.sub(r"\s*__attribute__.*;", ";", prototype).split())
    return Function(re.findall(r"(pindown_\w+)\(", prototype)[0], prototype,
                    " ".join(summary.split()), text, read_errors(errors))


def read_header(path: Path) -> Header:
    source = path.read_text()
    introduction = re.findall(r"^/\*\n((?: \*(?!/).*\n)+) \*/", source, flags=re.M)[0]
    inside = source.split('extern "C" {\n#endif\n')[1].split("#ifdef __cplusplus")[0]
    declarations = re.sub(r"(/\*.*\*/\n)?#if (.*\n)+?#endif\n", "", EXPORT.sub("", inside))
    if "PINDOWN_API" in declarations:
        raise ValueError(f"{path.name}: an export has no /** comment")
    return Header(path.name, uncomment(introduction), re.sub(r"\n{3,}", "\n\n", declarations).strip(),
                  [read_function(*found) for found in EXPORT.findall(inside)])


def wrapped(prototype: str) -> str:
    """Broken only between parameters, to fit a terminal."""
    glued = re.sub(r"(?<!,) ", "\0", prototype)
    return textwrap.fill(glued, 72, subsequent_indent="        ",
                         break_long_words=False).replace("\0", " ")
