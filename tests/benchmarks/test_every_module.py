"""A benchmark that no test runs would rot unseen. This reads the sources, and runs nothing."""

import ast
from pathlib import Path

ROOT = Path(__file__).parents[2]
# SimGrid's own Python runs this one by its path.
RUN_BY_PATH = {"benchmarks.simgrid.player"}


def modules(root, folder):
    return {
        ".".join(path.relative_to(root).with_suffix("").parts): ast.parse(path.read_bytes())
        for path in (root / folder).rglob("*.py")
        if path.stem != "__init__"
    }


def imports(tree):
    """The full name behind each name that a module imports, and the modules that hold them."""
    found = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            found[node.module] = node.module
            found |= {one.asname or one.name: f"{node.module}.{one.name}" for one in node.names}
    return found


def started(tree):
    """The modules that a test starts, as `module.main(...)` or through `helper(module, ...)`."""
    names = imports(tree)
    for node in ast.walk(tree):
        match node:
            case ast.Call(ast.Attribute(ast.Name(name), "main")):
                yield names.get(name)
            case ast.Call(ast.Name(), [ast.Name(name), *_]):
                yield names.get(name)


def never_run(root):
    """The commands that no test starts, and the other modules that no test reaches by imports."""
    benchmarks, tests = modules(root, "benchmarks"), modules(root, "tests").values()
    commands = {
        name
        for name, tree in benchmarks.items()
        if any(isinstance(node, ast.FunctionDef) and node.name == "main" for node in tree.body)
    }
    reached, todo = set(), list(tests)
    while todo:
        new = (benchmarks.keys() & imports(todo.pop()).values()) - reached
        reached |= new
        todo += [benchmarks[name] for name in new]
    return (benchmarks.keys() - reached) | commands.difference(*map(started, tests))


def test_every_module_under_benchmarks_has_a_quick_run():
    assert never_run(ROOT) == RUN_BY_PATH, (
        "Give each a test in tests/benchmarks that runs it at a tiny size and checks its output."
    )


def test_a_module_that_is_not_reached_and_a_command_that_is_only_imported_are_found(tmp_path):
    files = {
        "benchmarks/timed.py": "from benchmarks.parts.helper import rows\ndef main(): ...",
        "benchmarks/imported.py": "def main(): ...",
        "benchmarks/parts/helper.py": "rows = []",
        "benchmarks/parts/orphan.py": "rows = []",
        "tests/test_them.py": "from benchmarks import imported, timed as t\nrun(t)\nimported.SIZE",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert never_run(tmp_path) == {"benchmarks.imported", "benchmarks.parts.orphan"}
