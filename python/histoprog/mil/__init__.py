"""Multiple-instance learning: networks that weigh the tiles of a bag by attention."""
