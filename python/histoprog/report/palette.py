"""One colour for each cluster, the same in every picture."""

import colorsys

_GOLDEN = 0.618034
_SHADES = ((0.75, 0.85), (0.9, 0.6), (0.45, 0.95))

LOW, HIGH, GREY = "#0072b2", "#d55e00", "#777777"
SERIES = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")


def cluster_rgb(cluster: int) -> tuple[int, int, int]:
    red, green, blue = colorsys.hsv_to_rgb((0.58 + cluster * _GOLDEN) % 1, *_SHADES[cluster % 3])
    return round(255 * red), round(255 * green), round(255 * blue)


def cluster_colour(cluster: int) -> str:
    return "#" + bytes(cluster_rgb(cluster)).hex()
