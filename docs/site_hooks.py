"""MkDocs hooks that add what isn't in docs/: the README, the changelog, API pages, linked files."""

import posixpath
import re
from pathlib import Path, PurePosixPath

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).parents[1]
TOP_PAGES = {"index.md": "README.md", "changelog.md": "CHANGELOG.md"}
# Code is matched too, so that it can be left alone: `table[i](x)` is not a link.
CODE_OR_LINK = re.compile(r"(?ms)^```.*?^```|`[^`]*`|(?<=\]\()(?!\w+:)(?P<path>[^)#\s]+)")
TABLE = re.compile(r"(?s)<table>.*?</table>")
TAG_OR_HYPHENATED = re.compile(r"<[^>]*>|(?P<word>[^\s<]*[-–/][^\s<]*)")
IMAGES = {".gif", ".jpg", ".png", ".svg", ".webp"}


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Add the top pages, a page for each module in `nav`, and the linked files outside docs/."""

    def add(uri: str, content: str | bytes) -> None:
        if files.get_file_from_path(uri) is None:
            files.append(File.generated(config, uri, content=content))

    for uri, source in TOP_PAGES.items():
        add(uri, (ROOT / source).read_text("utf-8"))
    for page in files.documentation_pages():
        for match in CODE_OR_LINK.finditer(page.content_string):
            if match["path"]:
                path = _target(page, match["path"])
                # The strict build reports a link to a missing file.
                if _uri(path).startswith("files/") and (ROOT / path).exists():
                    add(_uri(path), _content(path))
    for module in re.findall(r"'api/([\w.]+)\.md'", str(config.nav)):
        add(f"api/{module}.md", f"---\ntitle: {module}\n---\n::: {module}\n")
    return files


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    """Point links, which are written for the repository's layout, at their places in the site."""
    folder = PurePosixPath(page.file.src_uri).parent

    def relink(match: re.Match[str]) -> str:
        if not match["path"]:
            return match[0]
        return posixpath.relpath(_uri(_target(page.file, match["path"])), folder)

    return CODE_OR_LINK.sub(relink, markdown)


def on_page_content(html: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    """Keep a table's names and intervals whole. A browser would break them at any hyphen."""

    def keep_whole(match: re.Match[str]) -> str:
        return f'<span class="word">{match[0]}</span>' if match["word"] else match[0]

    return TABLE.sub(lambda table: TAG_OR_HYPHENATED.sub(keep_whole, table[0]), html)


def _target(page: File, link: str) -> PurePosixPath:
    """The path, within the repository, that a link on this page leads to."""
    source = TOP_PAGES.get(page.src_uri, f"docs/{page.src_uri}")
    return PurePosixPath(posixpath.normpath(PurePosixPath(source).parent / link))


def _uri(path: PurePosixPath) -> str:
    """The place in the site of a path in the repository."""
    for uri, source in TOP_PAGES.items():
        if str(path) == source:
            return uri
    if path.is_relative_to("docs"):
        return str(path.relative_to("docs"))
    # MkDocs leaves out names that start with a dot.
    uri = "/".join(["files", *(part.lstrip(".") for part in path.parts)])
    return uri if path.suffix in IMAGES else f"{uri}.md"


def _content(path: PurePosixPath) -> str | bytes:
    """An image as it is, or a page that shows a text file or lists a folder."""
    file = ROOT / path
    if path.suffix in IMAGES:
        return file.read_bytes()
    if file.is_dir():
        text = "\n".join(sorted(each.name for each in file.glob("[!_.]*")))
    else:
        text = file.read_text("utf-8").rstrip()
    language = "python" if path.suffix == ".py" else "text"
    return f"---\nsearch: {{exclude: true}}\n---\n# `{path}`\n\n````{language}\n{text}\n````\n"
