"""`widemargin predict`."""
