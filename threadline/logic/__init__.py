"""Logic over entries: state, programs, deciding and spans. Nothing here does I/O of its own."""
