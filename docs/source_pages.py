"""A MkDocs hook that gives a page to each file or folder of the repository that a page links to.

A link such as `../agents/ppo.toml` works in the repository, but leaves the folder that the site is
built from. Here it is pointed at a page that shows the file, so the site needs no hosted copy.
"""

import json
import posixpath
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[1]
# Code comes first, so that brackets inside it are not taken for links.
_CODE_OR_LINK = re.compile(r"(?s:(`{3,}).*?\1)|`[^`\n]*`|\]\((?!\w+:)(?P<path>[^)#\s]+)")


def on_files(files: Files, config: MkDocsConfig) -> None:
    """Rewrites every page's links, and adds the pages that they then need."""
    pending = [(page, ROOT / "docs" / page.src_uri) for page in files.documentation_pages()]

    def uri_of(path: Path) -> str:
        if path.is_file() and path.is_relative_to(ROOT / "docs"):
            return path.relative_to(ROOT / "docs").as_posix()
        uri = f"repository/{path.relative_to(ROOT).as_posix().removesuffix('.md')}.md"
        if uri not in files.src_uris:
            page = File.generated(config, uri, content=_as_markdown(path))
            files.append(page)
            pending.append((page, path))
        return uri

    def relinked(page: File, source: Path) -> str:
        def relink(match: re.Match[str]) -> str:
            target = match["path"] and (source.parent / match["path"]).resolve()
            if not target or not target.exists() or not target.is_relative_to(ROOT):
                return match[0]  # MkDocs then reports a link that is broken.
            return "](" + posixpath.relpath(uri_of(target), posixpath.dirname(page.src_uri))

        return _CODE_OR_LINK.sub(relink, page.content_string)

    while pending:
        page, source = pending.pop()
        page.content_string = relinked(page, source)


def _as_markdown(path: Path) -> str:
    title = f"# `{path.relative_to(ROOT).as_posix()}`\n\n"
    if path.is_dir():
        names = sorted(child.name for child in path.iterdir() if child.name[0] not in "._")
        return title + "".join(f"- [`{name}`]({path.name}/{name})\n" for name in names)
    text = path.read_text(encoding="utf-8")
    if path.suffix == ".md":
        return text
    if path.suffix == ".ipynb":
        cells = ((cell["cell_type"], "".join(cell["source"])) for cell in json.loads(text)["cells"])
        return "\n\n".join(_code(body, "py") if kind == "code" else body for kind, body in cells)
    return title + _code(text, path.suffix[1:] or "text")


def _code(text: str, language: str) -> str:
    return f"````{language}\n{text.rstrip()}\n````"
