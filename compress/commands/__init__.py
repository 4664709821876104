"""The commands as library calls: each runs stages in order and writes their results."""
