"""Rules of the design that a reader cannot check by eye. import-linter checks the layers."""

import ast
import re
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parents[1]


def nodes(folder):
    for file in sorted((ROOT / folder).rglob("*.py")):
        yield from ((file, node) for node in ast.walk(ast.parse(file.read_bytes())))


def is_private(name):
    return bool(re.match(r"_[^_]", name))


def test_only_the_task_takes_an_argmax_of_outputs():
    found = {
        (file.name, ast.unparse(node.value))
        for file, node in nodes("compress")
        if isinstance(node, ast.Attribute) and node.attr == "argmax"
    }
    counts = {("classes.py", "confusion"), ("augmentation.py", "shares")}  # These are no logits.
    assert found == counts | {("classification.py", "outputs")}


def test_no_two_classes_share_a_name():
    names = Counter(node.name for _, node in nodes("compress") if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []


def test_no_test_imports_reads_or_patches_a_private_name():
    used = []
    for file, node in nodes("tests"):
        match node:
            case ast.alias(name=name) | ast.Attribute(attr=name):
                used += [(file.name, name)] * is_private(name)
            case ast.Call(func=ast.Attribute(attr="setattr"), args=[_, ast.Constant(str(name)), _]):
                used += [(file.name, name)] * is_private(name)
    assert used == []
