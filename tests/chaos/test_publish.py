from tests.chaos import publish


def test_the_page_and_the_readme_show_the_saved_runs():
    assert publish.saved()
    for page in publish.PAGES:
        assert publish.rewritten(page.read_text(), publish.saved()) == page.read_text(), (
            "Run: python -m tests.chaos.publish"
        )


def test_a_broken_rule_reaches_the_page_and_the_readme():
    run = next(iter(publish.saved().values())) | {"broken": {"s1": ["trace"], "s2": ["messages", "trace"]}}
    page, readme = (publish.rewritten(page.read_text(), {"odd": run}) for page in publish.PAGES)
    assert "| **2**: `messages`, `trace` |" in page
    assert 'all but 2 in the run "odd"' in readme
