"""Reads the templates, and expands what in them does not depend on operands.

Each file in `templates/` is a family. A template is a kind of dtype, and then Python with:

    {a|b}           one of the choices
    @[b,*,m,3]      an operand of that dtype. A letter is a size, and `*` is any number of them
    @  @[=]  @[~]   one of any shape, of the first operand's, or of one that broadcasts with it
    @int  @bool     one of another dtype
    @var            a variable itself
    @1              the first operand again
    #m  #T          a size, and the dtype
    #axis  #last    some axis of the first operand, and its last. It cannot then be a scalar
    #name(x)        one of the lines `#name ...` of `macros.txt`, with `x` in place of `$`
    a ; b           statements, of which the last gives the results
"""

import re
from collections import defaultdict
from pathlib import Path

_FOLDER = Path(__file__).with_name("templates")
_WIDE = ["float32"] * 5 + ["float64"]
_FLOATS = _WIDE * 2 + ["float16", "bfloat16"]
_COMPLEX = ["complex64"] * 3 + ["complex128"]
_INDICES = ["int32", "int32", "int64"]
_INTEGERS = [*_INDICES, "int8", "int16", "uint8", "uint16", "uint32", "uint64"]
KINDS = {
    "single": ["float32"],
    "wide": _WIDE,
    "float": _FLOATS,
    "complex": _COMPLEX,
    "matrix": _WIDE * 2 + _COMPLEX[2:],
    "inexact": _FLOATS * 2 + _COMPLEX,
    "index": _INDICES,
    "integer": _INTEGERS,
    "signed": _FLOATS + _INDICES,
    "real": _FLOATS * 2 + _INTEGERS,
    "number": _FLOATS * 2 + _INTEGERS + _COMPLEX[2:],
    "bool": ["bool"],
    "any": _FLOATS * 2 + _INTEGERS + _COMPLEX[2:] + ["bool"],
}


def _rows(path):
    """A line that starts with a space continues the one before, and `--` starts a comment."""
    lines = re.sub(r"\n +", " ", path.read_text()).splitlines()
    return [tuple(line.split(None, 1)) for line in lines if line and not line.startswith("--")]


FAMILIES = {path.stem: _rows(path) for path in sorted(_FOLDER.glob("*.txt"))}
_MACROS = defaultdict(list)
for _name, _body in FAMILIES.pop("macros"):
    _MACROS[_name[1:]].append(_body)


def choose(text, random):
    """Makes the choices, from the innermost."""
    while found := re.search(r"\{([^{}]*)\}", text):
        choice = random.choice(found[1].split("|"))
        text = text[: found.start()] + choice + text[found.end() :]
    return text


def _closing(text, start):
    depth = 1
    for at in range(start, len(text)):
        depth += {"(": 1, ")": -1}.get(text[at], 0)
        if not depth:
            return at
    raise SyntaxError(f"a bracket is left open in {text}")


def expand_macros(text, random):
    while found := re.search(r"#(\w\w+)\(", text):
        end = _closing(text, found.end())
        body = choose(random.choice(_MACROS[found[1]]), random)
        argument = expand_macros(text[found.end() : end], random)
        text = text[: found.start()] + body.replace("$", argument) + text[end + 1 :]
    return text
