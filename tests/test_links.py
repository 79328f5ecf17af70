"""Every link of the built site leads somewhere. `make paper` ends with this file."""

import re
from functools import cache
from html import unescape
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

from relcomp._modidx import d as index

SITE = Path(__file__).parent.parent / "_site"
built = pytest.mark.skipif(not SITE.exists(), reason="needs the site from `make paper`")


@cache
def attributes(page, name):
    """The values of one attribute in a page's tags. Code and prose have their `<` escaped, so they don't match."""
    text = re.sub(r"(?s)(<script[^>]*>).*?</script>", r"\1", page.read_text(encoding="utf-8"))
    return {unescape(value) for value in re.findall(rf'<\w[^<>]*?\s{name}="([^"]*)"', text)}


def leads_somewhere(link, page):
    parts = urlsplit(link)
    target = (page.parent / unquote(parts.path)).resolve() if parts.path else page
    if parts.scheme or (target.is_dir() and (target / "index.html").is_file()):
        return True
    return target.is_file() and (not parts.fragment or unquote(parts.fragment) in attributes(target, "id"))


def broken(site):
    return [
        f"{page.relative_to(site)}: {link}"
        for page in sorted(site.rglob("*.html"))
        for link in sorted(attributes(page, "href") | attributes(page, "src"))
        if not leads_somewhere(link, page)
    ]


def test_every_broken_link_is_found(tmp_path):
    links = ["a.html", "#here", "a.html#here", "https://example.org", "b.html", "a.html#gone"]
    (tmp_path / "a.html").write_text("".join(f'<a id="here" href="{link}">' for link in links))
    assert broken(tmp_path) == ["a.html: a.html#gone", "a.html: b.html"]


@built
def test_no_link_is_broken():
    if found := broken(SITE):
        pytest.fail("\n".join(["These links are broken:", *found]), pytrace=False)


@built
def test_nbdevs_index_points_at_pages_that_exist():
    """A method is found by its class."""
    places = {place for symbols in index["syms"].values() for place, _ in symbols.values()}
    classes = {re.sub(r"(#\w+)\..*", r"\1", place) for place in places}
    assert len(classes) > 100
    assert sorted(place for place in classes if not leads_somewhere(place, SITE / "index.html")) == []


@built
def test_every_page_is_in_a_menu():
    entries = [SITE / "1_toy/task.html", SITE / "guide/rebuild.html"]
    menus = [
        (page.parent / link).resolve()
        for page in entries
        for link in re.findall(r'href="([^"]+)"', page.read_text(encoding="utf-8").partition("<main")[0])
    ]
    assert [page.name for page in SITE.rglob("*.html") if page.resolve() not in menus] == [], (
        "see _quarto.yml"
    )
