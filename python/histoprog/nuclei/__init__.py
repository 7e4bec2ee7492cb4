"""Finding nuclei in H&E, and describing a tile by them."""
