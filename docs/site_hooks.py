"""MkDocs hooks, so that links which work in the repository work on the site too.

The README becomes the home page, and each file outside docs/ that a page links to gets a page of its own.
"""

import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).resolve().parents[1]
OUTSIDE = re.compile(r"\]\(\.\./([^)#]+)")


def on_files(files, config):
    pages = {"index.md": _as_if_in_docs("README.md")}
    texts = [pages["index.md"], *(file.content_string for file in files.documentation_pages())]
    for path in {path for text in texts for path in OUTSIDE.findall(text)} - {"README.md"}:
        if path.endswith(".md"):
            pages[_page_of(path)] = _as_if_in_docs(path)
        elif (ROOT / path).is_dir():
            names = sorted(file.name for file in (ROOT / path).glob("*.*"))
            pages[_page_of(path)] = f"# `{path}`\n\n" + "".join(f"- `{name}`\n" for name in names)
        else:
            source = (ROOT / path).read_text("utf-8")
            pages[_page_of(path)] = f"# `{path}`\n\n````{Path(path).suffix[1:]}\n{source}````\n"
    for name, text in pages.items():
        files.append(File.generated(config, name, content=text))
    return files


def on_page_markdown(markdown, **_):
    return OUTSIDE.sub(lambda link: f"]({_page_of(link[1])}", markdown)


def _as_if_in_docs(path):
    """Read a page at the repository's root, with its links as they would be in docs/."""
    text = (ROOT / path).read_text("utf-8")
    text = re.sub(r"\]\((?!https?:|#)", "](../", text)
    return text.replace("](../docs/", "](").replace('src="docs/', 'src="')


def _page_of(path):
    if path == "README.md":
        return "index.md"
    return f"file-{path.replace('/', '-').removesuffix('.md')}.md"
