"""Write annotations as QuPath, ImageScope and ASAP do."""

import json
from xml.sax.saxutils import quoteattr


def box(left, top, right, bottom):
    return [[left, top], [right, top], [right, bottom], [left, bottom]]


def feature(name, *rings, kind="annotation"):
    geometry = {"type": "Polygon", "coordinates": [[*ring, *ring[:1]] for ring in rings]}
    properties = {"objectType": kind} | ({"classification": {"name": name}} if name else {})
    return {"type": "Feature", "geometry": geometry, "properties": properties}


def collection(*features):
    return json.dumps({"type": "FeatureCollection", "features": features}, ensure_ascii=False)


def region(points, kind=0, negative=0, text=""):
    vertices = "".join(f'<Vertex X="{x}" Y="{y}"/>' for x, y in points)
    attributes = f'Type="{kind}" NegativeROA="{negative}" Text="{text}"'
    return f"<Region {attributes}><Vertices>{vertices}</Vertices></Region>"


def layers(*named):
    body = "".join(
        f'<Annotation Id="{n}" Name={quoteattr(name)}><Regions>{regions}</Regions></Annotation>'
        for n, (name, regions) in enumerate(named, 1)
    )
    return f"<Annotations>{body}</Annotations>"


def asap(*named, kind="Polygon", groups=""):
    body = "".join(
        f'<Annotation Type="{kind}" PartOfGroup={quoteattr(name)}><Coordinates>'
        + "".join(f'<Coordinate Order="{n}" X="{x}" Y="{y}"/>' for n, (x, y) in enumerate(points))
        + "</Coordinates></Annotation>"
        for name, points in named
    )
    return (
        f'<?xml version="1.0"?>\n<ASAP_Annotations><Annotations>{body}</Annotations>'
        f"<AnnotationGroups>{groups}</AnnotationGroups></ASAP_Annotations>"
    )


FORMATS = {
    "qupath": lambda *named: collection(*(feature(name, ring) for name, ring in named)),
    "aperio": lambda *named: layers(*((name, region(ring)) for name, ring in named)),
    "asap": asap,
}
"""Each writes pairs of a class and an outline."""
