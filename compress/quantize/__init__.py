"""The int8 forms of an exported model, and the choice between them."""
