"""Reads the page in a browser."""

from playwright.sync_api import expect


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def selected(page):
    (title,), (name,) = texts(page, ".selected .title"), texts(page, ".selected .name")
    expect(page.locator(".selected")).to_be_in_viewport(ratio=0.99)
    return title, name


def shown(page, key="name"):
    """Of all that is laid out, in view or not."""
    return page.evaluate(f"state.items.map(item => item.{key})")


def facts(page):
    """The details of the selection, by heading."""
    return dict(zip(texts(page, "#details h3"), texts(page, "#details h3 + *"), strict=True))


def found(page, query):
    """The title and the name of each match."""
    page.fill("#search", query)
    return [tuple(text.split("  ")) for text in texts(page, "#matches .link")]


def choose(page, query, place=0):
    """Select a match, and give its details."""
    page.fill("#search", query)
    page.locator("#matches .link").nth(place).click()
    return facts(page)


def each_tab(page):
    for title in texts(page, "#tabs button"):
        page.click(f"#tabs >> text={title}")
        yield title
