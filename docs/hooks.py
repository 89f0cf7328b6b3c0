"""MkDocs hooks that let the same Markdown files work both on GitHub and in the built site."""

import html
import re
from pathlib import Path

from latex2mathml.converter import convert
from mkdocs.structure.files import File

#: The pages at the top of the repository, and their names in the site.
TOP_PAGES = {"README.md": "index.md", "CHANGELOG.md": "changelog.md"}


def on_files(files, config):
    """Add the README and the changelog to the site."""
    repository = Path(config.config_file_path).parent
    for source, name in TOP_PAGES.items():
        text = (repository / source).read_text(encoding="utf-8")
        text = text.replace("](docs/", "](").replace("](CHANGELOG.md", "](changelog.md")
        files.append(File.generated(config, name, content=text))
    return files


def on_page_markdown(markdown, page, **_):
    """Redirect the links to the README and the changelog to their pages in the site."""
    to_docs = "../" * page.file.src_uri.count("/")
    for source, name in TOP_PAGES.items():
        markdown = markdown.replace(f"]({to_docs}../{source}", f"]({to_docs}{name}")
    return markdown


def on_page_content(content, **_):
    """Convert formulas to MathML, which browsers display without downloading a script."""

    def to_mathml(match):
        display = "block" if match["tag"] == "div" else "inline"
        latex = html.unescape(match["latex"]).replace(r"\log ", r"\log\,")  # MathML adds no space.
        return convert(latex, display=display)

    formula = r'<(?P<tag>span|div) class="arithmatex">\\[(\[](?P<latex>.*?)\\[)\]]</(?P=tag)>'
    return re.sub(formula, to_mathml, content, flags=re.DOTALL)
