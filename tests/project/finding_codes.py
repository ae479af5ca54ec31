"""Reads the codes that findings and refusals can have out of the C++ sources."""

import re

TOKEN = re.compile(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])'|[(){}\[\],;]""")
# A function or lambda with a parameter called `code`, and the parameters before that one.
TAKES_CODE = re.compile(r"(\w+)(?: = \[[^\]]*\])?\(([^()]*?)(?:std::string|std::string_view|const char\*)&? code[,)]")
CONSTANT = re.compile(r'\b(k[A-Z]\w*) = ("\w+");')
# Where the code stands among the members or parameters of those that are used outside their own folder.
SHARED_TAKERS = {("Error", 2), ("Fault", 1), ("refuse", 0), ("findingAbout", 2)}


def arguments(text, start):
    """The comma-separated expressions from `start` to the bracket or semicolon that ends them."""
    depth, begin = 0, start
    for token in TOKEN.finditer(text, start):
        if token[0] in "({[":
            depth += 1
        elif depth > 0:
            depth -= token[0] in ")}]"
        elif token[0] in ",;)}]":
            yield text[begin : token.start()]
            begin = token.end()
            if token[0] != ",":
                return


def code_expressions(text, takers):
    for found in re.finditer(r"\bcode = |(?:Severity|Effect)::\w+,\s*(?=\")", text):
        yield next(arguments(text, found.end()), "")
    for name, position in takers:
        for found in re.finditer(rf"\b{name}[({{]", text):
            yield from list(arguments(text, found.end()))[position : position + 1]


def codes_in(texts):
    """Of sources that may call each other's functions."""
    whole = "\n".join(texts)
    constants = dict(CONSTANT.findall(whole))
    takers = {(name, before.count(",")) for name, before in TAKES_CODE.findall(whole)} | SHARED_TAKERS
    codes = set()
    for expression in code_expressions(whole, takers):
        spelled = re.sub(r"\bk[A-Z]\w*", lambda name: constants.get(name[0], ""), expression)
        # Not the text that a condition compares with, nor an argument of some other function.
        codes.update(re.findall(r'(?:^\s*|[?:]\s*|std::string\()"([a-z][a-z0-9_]+)"', spelled))
    return codes


def finding_codes(root):
    folders = [root / "app", *(root / "core").iterdir(), *(root / "ui").iterdir()]
    sources = ([file for file in folder.rglob("*") if file.suffix in (".cpp", ".h")] for folder in folders)
    return set().union(*(codes_in([file.read_text() for file in files]) for files in sources))
