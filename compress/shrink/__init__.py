"""Making a network smaller in depth, width and resolution."""
