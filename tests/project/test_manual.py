"""The manual's links lead somewhere, its commands run, and its references are complete."""

import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest
from finding_codes import codes_in, finding_codes

ROOT = Path(__file__).resolve().parents[2]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(DOCS.rglob("*.md"))]
FENCED = re.compile(r"^```.*?^```", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^(?:\$ )?(?:build/bin/)?shardscope (.*)", re.MULTILINE)


def prose(page):
    return FENCED.sub("", page.read_text())


def links(page):
    """Each as the file that it names and its anchor."""
    for target in re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        if "://" not in target:
            file, _, anchor = target.partition("#")
            yield (page.parent / file).resolve() if file else page, anchor


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def documented_commands():
    for page in PAGES:
        indented = re.findall(r"^ {4}(.*)", prose(page), re.MULTILINE)
        code = "\n".join(FENCED.findall(page.read_text()) + indented).replace("\\\n", " ")
        for line in COMMAND.findall(code):
            arguments = shlex.split(line, comments=True)
            yield pytest.param(arguments, id=f"{page.stem}: {' '.join(arguments)}")


@pytest.fixture
def shardscope(tmp_path):
    """Runs the executable with no display, in a folder that has only the samples."""
    executable = Path(os.environ.get("SHARDSCOPE", ROOT / "build/bin/shardscope")).resolve()
    if not executable.exists():
        pytest.skip("shardscope is not built")
    (tmp_path / "samples").symlink_to(ROOT / "samples")

    def run(*arguments):
        return subprocess.run(
            [executable, *arguments], cwd=tmp_path, env={"HOME": str(tmp_path)}, capture_output=True, encoding="utf-8"
        )

    return run


def test_links_lead_somewhere():
    broken = [
        f"{page.name}: {file.name}#{anchor}"
        for page in PAGES
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert broken == []


def test_the_index_has_every_page_and_perspective():
    index = DOCS / "README.md"
    assert set(DOCS.rglob("*.md")) - {file for file, _ in links(index)} == {index}
    titles = re.findall(r'\.title = "(.*?)"', (ROOT / "ui/shell/perspectives.cpp").read_text())
    listed = re.findall(r"^\| (.*?) \|", index.read_text().partition("## By perspective")[2], re.MULTILINE)
    assert titles
    assert set(titles) - set(", ".join(listed).split(", ")) == set()
    assert [name for name in re.findall(r"`(.*?)`", index.read_text()) if not (ROOT / "samples" / name).is_dir()] == []


def test_every_picture_is_shown_and_can_be_remade():
    pictures = set(DOCS.glob("images/*.png"))
    assert pictures == {file for page in PAGES for file, _ in links(page) if file.suffix == ".png"}
    tests = "".join(file.read_text() for file in (ROOT / "tests/ui").glob("*.cpp"))
    made = re.findall(r'"([\w-]+)"', tests) + re.findall(
        r"^draw ([\w-]+)", (DOCS / "images/remake.sh").read_text(), re.MULTILINE
    )
    assert {picture.stem for picture in pictures} - set(made) == set()


@pytest.mark.parametrize("arguments", list(documented_commands()))
def test_a_documented_command_runs(shardscope, tmp_path, arguments):
    samples = [argument for argument in arguments if argument.startswith("samples/")]
    assert all((ROOT / sample).exists() for sample in samples)
    result = shardscope(*arguments)
    if f"\n## {arguments[0]}" not in (DOCS / "commands.md").read_text():
        assert "there is no display" in result.stderr
        assert re.search(r"[./]", arguments[0]), "neither a command nor a path"
    elif samples or arguments[0] in ("reshard", "mesh", "reference"):
        assert (result.returncode in (0, 1), result.stderr) == (True, "")
        assert result.stdout
        if "--out" in arguments:
            out = tmp_path / arguments[arguments.index("--out") + 1]
            assert (out.with_stem(f"{out.stem}-0001") if "--frames" in arguments else out).exists()
    else:
        # It names the reader's own files, so all that can be checked is that its arguments are understood.
        assert result.returncode == 2
        assert "--help" not in result.stderr


def test_the_page_of_commands_is_current(shardscope):
    assert (DOCS / "commands.md").read_text() == shardscope("reference", "markdown").stdout, "run ./dev docs"


def test_the_man_page_has_every_command_and_option(shardscope):
    page = shardscope("reference", "man").stdout.replace("\\-", "-")
    commands = re.findall(r"^## (.*)", (DOCS / "commands.md").read_text(), re.MULTILINE)
    assert len(commands) == (ROOT / "app/commands.def").read_text().count("\nCOMMAND(")
    for command in commands:
        section = page.partition(f"&shardscope {command} ")[2].partition("\n.S")[0]
        flags = set(re.findall(r"^  (?:-\w,)?(--[\w-]+)", shardscope(*command.split(), "--help").stdout, re.MULTILINE))
        assert flags - set(re.findall(r"&(--[\w-]+)", section)) == {"--help", "--json"}


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("exp", ["export"]),
        ("checkpoint s", ["show", "split"]),
        ("checkpoint show --js", ["--json"]),
        ("export job --theme ", ["light", "dark"]),
        ("export job --out ", []),
        ("reference z", ["zsh"]),
    ],
)
def test_bash_completes(shardscope, line, offered):
    words = ["shardscope", *line.split(" ")]
    ask = f'COMP_WORDS=({shlex.join(words)}); COMP_CWORD={len(words) - 1}; _shardscope; echo "${{COMPREPLY[@]}}"'
    script = shardscope("reference", "bash").stdout + ask
    assert subprocess.check_output(["bash", "-c", script], encoding="utf-8").split() == offered


def test_every_finding_code_is_listed_and_explained():
    listed = set()
    for first, rest in re.findall(r"^\| (.*?) \| (.*)", (DOCS / "findings.md").read_text(), re.MULTILINE):
        page = re.search(r"\((.*?\.md)", first)
        codes = re.findall(r"`(\w+)`", rest if page else first)
        if page:
            assert [code for code in codes if f"`{code}`" not in (DOCS / page[1]).read_text()] == []
        listed.update(codes)
    assert listed == finding_codes(ROOT)


def test_codes_are_read_however_a_finding_is_made():
    source = """
        constexpr std::string_view kLate = "late";
        void warn(int rank, std::string code, std::string message);
        add({.code = kind == "other" ? "early" : std::string(kLate), .message = "text"});
        warn(rankOf(a, b), "odd_rank", "text");
        return Failure(Error{fmt::format("a, {}", b), {}, "refused"});
    """
    assert codes_in([source]) == {"early", "late", "odd_rank", "refused"}
