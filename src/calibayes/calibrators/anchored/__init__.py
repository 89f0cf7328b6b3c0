"""`AnchoredBNN`'s network: temperature scaling, plus learned corrections that start at zero.

With l a row's log-probabilities, p = exp(l), and x the centred and standardised l:

    logits = (slope + sharpness) l  +  shared(l, p, the row's summary)
             + bias + diagonal_x x + diagonal_p p + matrix_x x + matrix_p p + hidden(x, p)

The module `network` implements this formula and its gradient once, in the array API, so the same
code runs in NumPy, on a GPU and in a trace. Two classes get the smaller model in `curve`, which
keeps the order of the scores.
"""
