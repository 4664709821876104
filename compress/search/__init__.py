"""The search for the best student within a budget. It uses the same stages as explicit recipes.

`policy` decides, from `history`, `budget` and `forecast` alone. None of the four imports torch.
`evaluator` does what was decided.
"""
