"""A conversation with the pure engine, whose model follows a script and remembers what it was shown."""

from tests.engine.driver import readers
from tests.processes.rig import Run
from threadline.logic.streaming import StreamReader


class Chat(Run):
    def __init__(self, agent, *script, auto=True):
        self.script, self.requests = list(script), []
        super().__init__(agent, self._reply, auto)

    def _reply(self, messages):
        self.requests.append([(message.role, message.content) for message in messages])
        return self.script.pop(0)

    def say(self, text, **options):
        """Returns the id of its signal."""
        assert self.send("message", text=text, **options) is None
        return self.entries("received")[-1].signal

    def turn(self, signal):
        return self.state.senders.by_signal[signal]

    def finish(self):
        super().finish()
        for read in vars(readers).values():
            read(self.journal)
        return self

    def events(self, own=None):
        return StreamReader("1.0.0.0", own).take("s", self.journal, None)

    def streamed(self, own=None):
        return [event.text for event in self.events(own) if event.type == "text"]

    @property
    def conversation(self):
        return [(message["role"], message["content"]) for message in self.values["messages"]]

    @property
    def speakers(self):
        return [call.agent for call in readers.prompts(self.journal)]

    @property
    def seen(self):
        """All the text that the model was ever given."""
        return " ".join(content for request in self.requests for _, content in request)
