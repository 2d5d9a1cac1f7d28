"""OME-TIFF series, in which every file describes the planes of all the others too."""

from xml.etree.ElementTree import tostring

from defusedxml.ElementTree import fromstring


def own_planes(description: str, name: str) -> str | None:
    """The OME-XML of the file `name` alone, with its axes; None if it describes no other file."""
    root, changed = fromstring(description), False
    for image in root.findall("{*}Image"):
        pixels = image.find("{*}Pixels")
        blocks = [] if pixels is None else pixels.findall("{*}TiffData")
        own = [
            block
            for block in blocks
            if (uuid := block.find("{*}UUID")) is None
            or uuid.text == root.get("UUID")
            or uuid.get("FileName") == name
        ]
        if pixels is None or own == blocks:
            continue
        if not own:
            root.remove(image)
        elif all(block.get("PlaneCount", "1") == "1" for block in own):
            pixels[:] = [*pixels.findall("{*}Channel"), *own]
            for axis in "ZCT":
                indices = [int(block.get(f"First{axis}", 0)) for block in own]
                ranks = {index: rank for rank, index in enumerate(sorted(set(indices)))}
                if axis != "C" or len(ranks) != len(pixels.findall("{*}Channel")):
                    pixels.set(f"Size{axis}", str(len(ranks)))
                for block, index in zip(own, indices, strict=True):
                    block.set(f"First{axis}", str(ranks[index]))
        changed = True
    return tostring(root, "unicode") if changed else None
