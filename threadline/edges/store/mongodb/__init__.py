"""MongoDB. A row is a document, and a write is one transaction with majority writes."""
