"""What a run found, as data, as a terminal table and as a page."""
