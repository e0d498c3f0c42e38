"""Many fits on one data set: the path over C, and the search along it."""
