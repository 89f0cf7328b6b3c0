"""Calibrators around other things: a scikit-learn classifier, and several labels a row."""
