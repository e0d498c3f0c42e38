"""`widemargin fit`."""
