# SPDX-License-Identifier: MIT
"""Writes man(7) markup from plain text, and from the little Markdown that the manual uses."""

import re


def escape(text: str) -> str:
    text = text.replace("\\", r"\e").replace("-", r"\-")
    return re.sub(r"^([.'])", r"\\&\1", text, flags=re.M).replace("'", r"\(aq")


def inline(text: str) -> str:
    text = escape(re.sub(r"\[([^]]+)\]\([^)]+\)", r"\1", " ".join(text.split())))
    text = re.sub(r"`([^`]+)`|\*\*([^*]+)\*\*", lambda m: rf"\fB{m[1] or m[2]}\fR", text)
    return re.sub(r"(?<!\\fB)\b(\w+)\(\)", r"\\fB\1\\fR()", text)


def verbatim(text: str) -> str:
    return f".PP\n.EX\n{escape(text)}\n.EE\n"


def tagged(tag: str, text: str) -> str:
    return f".TP\n\\fB{escape(tag.replace('`', ''))}\\fR\n{inline(text)}\n"


def block(text: str) -> str:
    if text.startswith("## "):
        return f".SH {escape(text[3:].upper())}\n"
    if text.startswith("|"):
        rows = [[cell.strip() for cell in row.strip("|").split("|")] for row in text.splitlines()]
        return "".join(tagged(row[0], "; ".join(filter(None, row[1:]))) for row in rows[2:])
    if text.lstrip().startswith("- "):
        return "".join(f".IP \\(bu 2\n{inline(item)}\n"
                       for item in re.split(r"^ *- ", text, flags=re.M)[1:])
    return verbatim(text) if text.startswith("  ") else f".PP\n{inline(text)}\n"


def prose(text: str) -> str:
    return "".join(block(part) for part in re.split(r"\n\n+", text.strip("\n")) if part)


def page(name: str, section: int, version: str, summary: str, parts: dict[str, str]) -> str:
    summary = summary.rstrip(".")
    head = (f'.TH {escape(name.upper())} {section} "" "pindown {version}" "pindown manual"\n'
            f".nh\n.ad l\n.SH NAME\n{escape(name)} \\- {escape(summary[0].lower() + summary[1:])}\n")
    return head + "".join(f".SH {title}\n{body}" for title, body in parts.items() if body)


def references(pages: list[tuple[str, int]]) -> str:
    return ",\n".join(f".BR {escape(name)} ({section})" for name, section in pages) + "\n"
