"""Content hashes: of values, of files, and of code with its comments and docstrings left out."""

import ast
import hashlib
import json
from functools import cache
from pathlib import Path

LENGTH = 20  # hex digits: 80 bits


def digest(value: object) -> str:
    """The hash of bytes, or of anything JSON can hold, whatever the order of its keys."""
    data = value if isinstance(value, bytes) else json.dumps(value, sort_keys=True).encode()
    return hashlib.sha256(data).hexdigest()[:LENGTH]


def file_digest(path: Path) -> str:
    """The same as `digest` of the file's bytes, without holding them in memory."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:LENGTH]


@cache
def code_digest(source: bytes) -> str:
    """The hash of a module's syntax tree. Comments, docstrings and layout do not count."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        body = getattr(node, "body", None)
        if isinstance(body, list):
            body[:] = [statement for statement in body if not _is_docstring(statement)]
    # Unlike `ast.dump`, the unparsed text does not list fields that vary with Python's version.
    return digest(ast.unparse(tree))


def _is_docstring(node: ast.AST) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
