"""A graph: a topic, then a joke, then its explanation, with a checkpoint after each."""

from activities.jokes import Joke, explain_joke, write_joke
from threadline import Graph

jokes = Graph("jokes", Joke)
jokes.step()(write_joke)
jokes.step(after=write_joke)(explain_joke)
