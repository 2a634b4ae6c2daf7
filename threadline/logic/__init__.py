"""Pure logic over entries: state, programs, deciding, spans and patterns. Nothing here does I/O."""
