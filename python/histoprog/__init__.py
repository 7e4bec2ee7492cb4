"""From whole-slide images and outcomes to a prognosis study."""
