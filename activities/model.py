"""The model that the application uses. Once you have a key, all this can become `MODEL = "its name"`."""

import logging
import os

from threadline import Model

if os.environ.get("OPENAI_API_KEY") or os.environ.get("OPENAI_BASE_URL"):
    MODEL = Model(os.environ.get("OPENAI_MODEL") or "gpt-5.4-mini")
else:
    from activities import stand_in

    MODEL = Model("stand-in", api="chat", client=stand_in.client)
    logging.getLogger(__name__).warning(
        "Using a scripted stand-in for the model. Set OPENAI_API_KEY or OPENAI_BASE_URL to use a real one."
    )
