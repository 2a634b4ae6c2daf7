"""Google ADK's agents, apps and workflows as hosted programs."""
