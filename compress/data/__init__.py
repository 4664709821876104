"""Images: finding, decoding, preprocessing and augmenting them."""
