"""Opening one of the product's pages in a browser."""


def text_of(page, file):
    """The page's text, once it has loaded with no error, no request and no broken picture."""
    troubles = []
    page.on("console", lambda message: troubles.append(message.text))
    page.on("pageerror", troubles.append)
    page.on("request", lambda r: r.url.startswith(("file:", "data:")) or troubles.append(r.url))
    page.goto(file.as_uri())
    assert troubles == []
    assert page.locator("script").count() == 0
    assert page.evaluate("document.images.length > 0")
    assert page.evaluate("[...document.images].every(picture => picture.naturalWidth > 0)")
    return " ".join(page.locator("body").inner_text().split())
