"""Finding the best student for a budget, with the stages that an explicit recipe uses."""
