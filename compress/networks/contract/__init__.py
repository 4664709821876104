"""The teacher's contract: how it takes pictures, and how that is found by trial."""
