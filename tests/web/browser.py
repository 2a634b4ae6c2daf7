"""The Chromium on PATH, kept from reaching out on its own."""

import shutil

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


async def launch(playwright):
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    return await playwright.chromium.launch(executable_path=CHROMIUM, args=quiet)


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def row(page, session):
    """That of a session's ask in the inbox's list."""
    return page.locator(".ask-row").filter(has=page.get_by_text(session, exact=True))


def card(page, session):
    """The inbox's card, while it shows an open ask of this session."""
    return page.locator(".ask:not(.settled)").filter(has=page.get_by_role("link", name=session, exact=True))
