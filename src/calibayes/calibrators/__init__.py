"""The calibrators, one to a file. Import them from `calibayes`; these modules are private.

`base` says what a method provides. What is done with any calibrator is a function in `inputs`,
`fitting`, `predicting`, `adapting`, `saving` or `export`, and other packages call only those.
"""
