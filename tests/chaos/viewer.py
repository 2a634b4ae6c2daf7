"""A reader of a session's stream, who puts the text together as a chat window would."""

import asyncio

from tests.chaos.story import Story, Streamed
from threadline import Session
from threadline.errors import StoreUnavailable


async def watch(story: Story, session: Session) -> None:
    """From the first checkpoint until every message has had its two replies."""
    shown = story.streamed = Streamed()
    cursor, text = "1.0.0.0", ""
    while True:
        try:
            async for event in session.stream(cursor, follow=True):
                cursor = event.cursor
                if event.type == "text":
                    shown.texts.append(text := text + event.text)
                elif event.type == "reset":
                    text = ""
                elif event.kind == "model" and event.phase == "finished":
                    shown.replies.append(text)
                    text = ""
                if len(shown.replies) == 2 * len(story.messages):
                    return
        except StoreUnavailable:
            await asyncio.sleep(0.3)
        except Exception as error:  # the checker judges it
            story.errors.add(f"stream: {error!r}")
            return
