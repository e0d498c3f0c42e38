"""The interior-point method: a few dozen factorisations, whatever C and the scales of the columns are."""
