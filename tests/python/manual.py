"""The README and the pages under docs/, and the programs that their examples make.

A page's Python blocks are one script. A C block with `main` is a program, and the page's other C
blocks are one more: those that start with `#include` or `static` stand before `main`, and the rest
inside it, in one scope. A block marked `output` is printed by the example before it.
"""

import re
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCED = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.M | re.S)

MAIN = """\
#include <stdio.h>
#include <stdlib.h>
#include <tenon/tenon.h>
{}
int main(void) {{
tn_scope_begin();
{}
if (tn_scope_end() == TN_OK)
    return 0;
fprintf(stderr, "%s\\n", tn_last_error()->message);
return 1;
}}
"""


@dataclass
class Block:
    language: str
    line: int
    text: str
    output: str = ""


@dataclass
class Example:
    page: Path
    language: str
    blocks: list[Block] = field(default_factory=list)

    def __repr__(self):
        return f"{self.page.name}:{self.blocks[0].line}"

    def source(self):
        """The program, in which errors have the page's line numbers."""
        if self.language == "python":
            script = ""
            for block in self.blocks:
                script += "\n" * (block.line - 1 - script.count("\n")) + block.text
            return script
        outside = inside = ""
        for block in self.blocks:
            text = f'#line {block.line} "{self.page.name}"\n{block.text}'
            if is_whole(block):
                return text
            if block.text.startswith(("#include", "static")):
                outside += text
            else:
                inside += text
        return MAIN.format(outside, inside)


def is_whole(block):
    return block.language == "c" and "int main(" in block.text


def blocks_of(page):
    text, blocks = page.read_text(), []
    for match in FENCED.finditer(text):
        body = re.sub(f"(?m)^{match[1]}", "", match[3])
        if match[2] == "output":
            blocks[-1].output = body
        else:
            blocks.append(Block(match[2], text.count("\n", 0, match.start(3)) + 1, body))
    return blocks


def prose_of(page):
    return FENCED.sub("", page.read_text())


def examples(language):
    for page in PAGES:
        blocks = [block for block in blocks_of(page) if block.language == language]
        yield from (Example(page, language, [block]) for block in blocks if is_whole(block))
        if parts := [block for block in blocks if not is_whole(block)]:
            yield Example(page, language, parts)
