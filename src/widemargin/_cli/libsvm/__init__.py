"""The tools of LIBSVM and LIBLINEAR, with their flags and files."""
