"""The table of TensorFlow's public names that Thalweg has.

Run as a program under real TensorFlow, this prints those names as JSON.
"""

import csv
import inspect
import json
import re
from collections import defaultdict
from functools import reduce

NOT_ITS_OWN = re.compile(r"keras|compat\.v2|compat\.v1\..+|initializers|losses|metrics|optimizers")
LONGEST_LIST = 45


def public_names(module, prefix=""):
    for name in dir(module):
        path = prefix + name
        if name.startswith("_") or NOT_ITS_OWN.fullmatch(path):
            continue
        member = getattr(module, name, None)
        if not inspect.ismodule(member):
            yield path
        elif "._api.v2" in member.__name__ or path == "experimental":
            yield from public_names(member, f"{path}.")


def exists(path):
    import thalweg

    try:
        found = reduce(getattr, path.split("."), thalweg)
    except AttributeError:
        return False
    return not getattr(found, "_is_unbuilt", False)


def row(area, paths):
    missing = [path.removeprefix(f"{area}.") for path in paths if not exists(path)]
    if len(missing) == len(paths):
        listed = "All"
    elif len(missing) > LONGEST_LIST:
        listed = f"Too many to list: `dir({'tf.' + area if area else 'tf'})` has the others"
    else:
        listed = ", ".join(f"`{name}`" for name in missing)
    name = f"tf.{area}" if area else "tf"
    return f"| `{name}` | {len(paths) - len(missing)} | {len(paths)} | {listed} |"


def with_table(page, paths, uses):
    """The page, with a new table between its marks."""
    areas = defaultdict(list)
    for path in sorted(paths):
        areas[path.partition(".")[0] if "." in path else ""].append(path)
    with open(uses, newline="") as file:
        used = [line["symbol"].removeprefix("tf.") for line in csv.DictReader(file, delimiter="\t")]
    lines = [
        "| Namespace | Built | Of | Missing |",
        "|---|---|---|---|",
        *(row(area, areas[area]) for area in sorted(areas)),
        "",
        f"Of the {len(used)} names that Keras and a sample of public notebooks use, "
        f"{sum(map(exists, used))} exist.",
    ]
    before, start, rest = page.partition("<!-- names -->\n")
    _, end, after = rest.partition("<!-- end of names -->")
    return before + start + "\n".join(lines) + "\n" + end + after


if __name__ == "__main__":
    import tensorflow

    print(json.dumps(list(public_names(tensorflow))))
