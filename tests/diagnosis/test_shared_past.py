from tests.web.stores import begin
from threadline.cli.diagnose import patterns
from threadline.edges.store.removal import remove


def test_patterns_of_a_fork_tell_what_is_in_its_shared_past_and_no_more(offline, capsys):
    def printed(id):
        patterns(id)
        return capsys.readouterr().out

    source = begin(offline.store, "source").send()
    for _ in range(3):
        source.say("", "look_up").finish("look_up", value="paid")
    source.fork("early", 3)
    source.fork("late").say("Sorry.").fork("later")
    assert printed("early") == "No findings.\n"
    shared = "In the past that it shares with source, up to checkpoint 7:"
    assert printed("later").startswith(f"No findings of its own.\n{shared}\nloop")

    remove(offline.store, "source")
    assert "a session that is deleted" in printed("later")
