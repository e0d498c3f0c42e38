"""Reading and writing files: data sets and models."""
