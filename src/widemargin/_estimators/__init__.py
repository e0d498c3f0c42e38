"""scikit-learn estimators. Each validates its input, states its problems, has them solved, and stores arrays."""
