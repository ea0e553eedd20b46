# SPDX-License-Identifier: MIT
"""Makes the man pages of one library, or of the command."""

import argparse
import re
import subprocess
import sys
from pathlib import Path
from typing import Iterator

import roff
from headers import Function, Header, read_header, wrapped

# name, section, summary, and the page's parts by title
Page = tuple[str, int, str, dict[str, str]]


def overview_name(header: Header) -> str:
    return "pindown.h" if header.name == "pindown.h" else f"pindown-{header.name}"


def function_page(library: str, header: Header, function: Function) -> Page:
    synopsis = f"#include <pindown/{header.name}>\n\n{wrapped(function.prototype)}"
    return function.name, 3, function.summary, {
        "SYNOPSIS": roff.verbatim(synopsis) + roff.prose(f"Link with `pkg-config --libs {library}`."),
        "DESCRIPTION": roff.prose(function.summary + "\n\n" + function.text),
        "ERRORS": function.errors and roff.prose(
            "A failure returns a negative errno, and pindown_last_error() names its cause.")
        + "".join(roff.tagged(*error) for error in function.errors) or "",
        "SEE ALSO": roff.references([(overview_name(header), 7), ("pindown", 7)]),
    }


def overview_page(header: Header) -> Page:
    return overview_name(header), 7, f"what <pindown/{header.name}> declares", {
        "DESCRIPTION": roff.prose(header.introduction),
        "TYPES AND CONSTANTS": roff.verbatim(header.declarations),
        "FUNCTIONS": "".join(roff.tagged(f"{f.name}(3)", f.summary) for f in header.functions),
        "SEE ALSO": roff.references([("pindown", 7)]),
    }


def concepts_page(path: Path) -> Page:
    return "pindown", 7, "a registration cache that is never stale", {
        "DESCRIPTION": roff.prose(path.read_text().split("\n", 1)[1]),
        "SEE ALSO": roff.references([("pindown", 1), ("pindown.h", 7), ("pindown_get", 3)]),
    }


def library_pages(library: str, version_script: Path, sources: list[Path]) -> Iterator[Page]:
    headers = [read_header(path) for path in sources if path.suffix == ".h"]
    documented = {function.name for header in headers for function in header.functions}
    exported = set(re.findall(r"(pindown_\w+);", version_script.read_text()))
    if documented != exported:
        sys.exit(f"{version_script.name} and the headers differ in {sorted(documented ^ exported)}")
    for header in headers:
        yield overview_page(header)
        yield from (function_page(library, header, function) for function in header.functions)
    yield from (concepts_page(path) for path in sources if path.suffix == ".md")


def help_parts(text: str) -> dict[str, str]:
    """Splits --help at its headings, such as "Options:"."""
    usage = re.findall(r"\AUsage: (.*\n(?: .*\n)*)", text)[0]
    rest = text[len("Usage: ") + len(usage):]
    pieces = re.split(r"^(Commands|Options|Examples|Environment|Exit status):\s?", rest, flags=re.M)
    parts = {"SYNOPSIS": roff.verbatim(re.sub(r"^ +", "", usage.strip(), flags=re.M)),
             "DESCRIPTION": roff.prose(pieces[0])}
    return parts | {title.upper(): roff.prose(body) for title, body in zip(pieces[1::2], pieces[2::2])}


def command_pages(program: str) -> Iterator[Page]:
    text = subprocess.run([program, "--help"], check=True, capture_output=True, text=True).stdout
    listing = re.findall(r"^Commands:\n((?: .*\n)+)", text, flags=re.M)[0]
    built: list[tuple[str, int]] = []
    for name, summary in re.findall(r"^  (\w+) +(.*)", listing, flags=re.M):
        done = subprocess.run([program, name, "--help"], capture_output=True, text=True)
        if done.returncode == 0:  # else the build has left it out
            built.append((f"pindown-{name}", 1))
            yield f"pindown-{name}", 1, summary, help_parts(done.stdout) | {
                "SEE ALSO": roff.references([("pindown", 1)])}
    yield "pindown", 1, "tools for registered memory", help_parts(text) | {
        "SEE ALSO": roff.references(built + [("pindown", 7)])}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--version", required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("kind", choices=["library", "command"])
    parser.add_argument("name", help="the library, or the command's path")
    parser.add_argument("files", type=Path, nargs="*", help="its version script, then its sources")
    options = parser.parse_args()
    pages = (command_pages(options.name) if options.kind == "command"
             else library_pages(options.name, options.files[0], options.files[1:]))
    for name, section, summary, parts in pages:
        path = options.out / f"man{section}" / f"{name}.{section}"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(roff.page(name, section, options.version, summary, parts))


if __name__ == "__main__":
    main()
