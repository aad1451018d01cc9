"""The manual: its examples run as written, and what it names exists."""

import functools
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tenon as tn
from manual import PAGES, ROOT, blocks_of, examples, prose_of

BUILD = Path(tn._tenon.__file__).parents[2]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def cases(language):
    """A page that has source for a GPU needs one. The page on devices takes any."""
    for example in examples(language):
        marks = [pytest.mark.any_device] if example.page.name == "devices.md" else []
        if "__kernel" in example.source():
            marks = [pytest.mark.only_on("cuda", "opencl")]
        yield pytest.param(example, marks=marks, id=repr(example))


def run(command, folder):
    environment = os.environ | {"PYTHONPATH": str(BUILD / "python")}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0 and not done.stderr, done.stderr
    return done.stdout


def check_output(example, printed):
    for block in example.blocks:
        assert block.output in printed, f"line {block.line} printed:\n{printed}"
        printed = printed[printed.index(block.output) + len(block.output) :]


@pytest.mark.parametrize("example", list(cases("python")))
def test_python_example(example, tmp_path):
    (tmp_path / "example.py").write_text(example.source())
    check_output(example, run([sys.executable, "-Werror", "example.py"], tmp_path))


@pytest.mark.parametrize("example", list(cases("c")))
def test_c_example(example, tmp_path):
    (tmp_path / "example.c").write_text(example.source())
    warnings = ["-Wall", "-Wextra", "-Werror", "-Wno-unused-variable", "-Wno-unused-function"]
    library = [f"-I{ROOT}/include", f"-L{BUILD}", f"-Wl,-rpath,{BUILD}", "-ltenon"]
    run([os.environ.get("CC", "cc"), "-std=c11", *warnings, "example.c", *library], tmp_path)
    check_output(example, run(["./a.out"], tmp_path))


def rows_of(title):
    """The code in each cell of the first table after that title on the porting page."""
    table = re.search(rf"(?s){title}.*?---\|\n(.*?)\n\n", (ROOT / "docs/porting.md").read_text())[1]
    return [[re.findall("`(.*?)`", c) for c in row.split("|")[1:-1]] for row in table.split("\n")]


def test_the_replacements_for_names_that_tenon_lacks_mean_the_same():
    torch = pytest.importorskip("torch")
    values = {"a": [[1.0, 2.0], [3.0, 4.0]], "b": [[2.0, 2.0], [1.0, 3.0]], "v": [1.0, 2.0]}

    def result(code, library):
        names = {name: library.asarray(value) for name, value in values.items()}
        return eval(code, {"np": np, "torch": torch, "tn": tn, "array": np.ones(2)} | names)

    for theirs, ours in rows_of("Names that Tenon lacks"):
        for their_code, our_code in zip(theirs, ours, strict=True):
            expected = result(their_code, np if their_code.startswith("np.") else torch)
            got = result(our_code, tn)
            if isinstance(expected, torch.dtype):
                assert str(got) == str(expected).replace("torch", "tenon")
            elif isinstance(got, tn.Tensor):
                np.testing.assert_allclose(np.asarray(got), np.asarray(expected), rtol=1e-6)


@each_page
def test_every_block_says_its_language(page):
    """Examples in C++ and CMake belong to tests/install."""
    known = {"c", "python", "sh", "text", "cpp", "cmake"}
    assert [block.line for block in blocks_of(page) if block.language not in known] == []


def anchors(page):
    titles = re.findall(r"(?m)^#+ (.*)", prose_of(page))
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


@each_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose_of(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in prose_of(PAGES[0])] == []


@functools.cache
def c_names():
    files = [*ROOT.glob("include/**/*.h"), *ROOT.glob("src/**/*.h")]
    return set(re.findall(r"\w+", " ".join(file.read_text() for file in files)))


@each_page
def test_names_exist(page):
    code = " ".join(re.findall(r"`([^`]+)`", prose_of(page)))
    assert set(re.findall(r"\b(?:tn|TN)_\w*[^\W_]\b(?!\*)", code)) - c_names() == set()
    for path in re.findall(r"\btn\.([\w.]*\w)", code):
        functools.reduce(getattr, path.split("."), tn)
    for path in re.findall(r"\b(?:bench|examples|include|scripts|src|tests)/[\w/.-]*\w", code):
        assert any(ROOT.glob(f"{path}*")) or f"build/release/{path}" in code, path


@each_page
def test_make_has_the_targets(page):
    targets = re.findall(r"(?m)^([\w -]+):", (ROOT / "Makefile").read_text())
    named = re.findall(r"(?m)(?:^|`)make ([a-z][\w-]*)", page.read_text())
    assert set(named) - set(" ".join(targets).split()) == set()


def test_the_reference_has_every_function_with_its_comment(tmp_path):
    run([sys.executable, ROOT / "scripts/reference.py", "reference.html"], tmp_path)
    page = (tmp_path / "reference.html").read_text()
    symbols = run(["nm", "--dynamic", "--defined-only", BUILD / "libtenon.so"], tmp_path)
    exported = set(re.findall(r"\btn_\w+", symbols))
    described = set(
        re.findall(r'id="(\w+)"></a>\n(?=(?:<a id.*\n)*<pre>(?:[^<]|</?a)*</pre>\n<p>)', page)
    )
    assert "tn_matmul" in exported and exported - described == set()
    places = set(re.findall(r'id="([\w.]+)"', page))
    assert set(re.findall(r'href="#([\w.]+)"', page)) <= places
    assert set(re.findall(r"\btn_\w+_options\b", page)) <= places


def test_the_headlines_are_the_benchmarks_figures():
    assert run([sys.executable, "scripts/chart.py"], ROOT) == (ROOT / "docs/speed.svg").read_text()
    rows = re.findall(r"(?m)^\| `\w+` \|.*x \|$", prose_of(PAGES[0]))
    assert len(rows) == 6 and all(row in prose_of(ROOT / "docs/performance.md") for row in rows)
