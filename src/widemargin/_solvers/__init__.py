"""The algorithms, one to a file. They neither print nor warn: each fit ends in a solution with a status."""
