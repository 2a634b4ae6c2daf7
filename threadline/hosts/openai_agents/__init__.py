"""Hosting the OpenAI Agents SDK.

A turn is one `Runner.run`, since the SDK can't stop between two model calls and go on as if it hadn't. After a pause or
a kill the turn is run again from its start, and the journal answers the calls that have finished.
"""
