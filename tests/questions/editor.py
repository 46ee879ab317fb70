"""A simulated editor: builds task data for any config, and results in the format of Label Studio's editor.

It parses configs independently, so that it cannot share a bug with the code under test.
"""

import random
import re
from datetime import datetime, timedelta

import numpy as np
from label_studio_sdk.converter.brush import mask2rle
from lxml import etree

TEXT = "alpha bravo charlie delta echo foxtrot golf hotel india juliet kilo lima mike november oscar papa"
WORDS = TEXT.split()
IMAGE_SIZE = {"original_width": 80, "original_height": 40, "image_rotation": 0}
DRAWING_TOOL_TYPES = ("rectangle", "polygon", "ellipse", "keypoint", "brush", "videorectangle", "timeline")


def parse_tags(config):
    """Return (lower-case type, attributes, element) for each tag in `config`."""
    tags = [tag for tag in etree.fromstring(config.strip()).iter() if isinstance(tag.tag, str)]
    return [(tag.tag.lower(), {key.lower(): value for key, value in tag.attrib.items()}, tag) for tag in tags]


def build_task_data(config, task_index=0):
    """Return task data with a value of the appropriate type for each variable in `config`."""
    data = {}
    for tag_type, attributes, _ in parse_tags(config):
        for key in ("value", "valuelist", "audiourl"):
            for name in re.findall(r"\$(\w+)", attributes.get(key, "")):
                if key == "valuelist":
                    value = [f"/data/upload/{task_index}-{page}.png" for page in range(3)]
                elif key == "audiourl" or tag_type in ("image", "audio", "video", "pdf", "timeseries"):
                    value = f"/data/upload/{task_index}-{name}"
                elif tag_type == "paragraphs":
                    keys = attributes.get("namekey", "author"), attributes.get("textkey", "text")
                    value = [dict(zip(keys, (author, TEXT), strict=True)) for author in "AB"]
                elif tag_type == "list":
                    value = [{"id": word, "title": word} for word in WORDS[:6]]
                elif tag_type == "table":
                    value = {"name": WORDS[task_index % 16], "age": task_index}
                elif "toname" in attributes:
                    value = [{"value": word} for word in WORDS[:4]]
                else:
                    value = f"<p>{TEXT}</p>" if tag_type == "hypertext" else f"{TEXT} {task_index}"
                data.setdefault(name, value)
    return data


def simulate_result(config, data, variant, noise_seed=0, region_count=2):
    """Return an annotation's result. Variants 0, 1 and 2 differ in every answer that can differ.

    A non-zero `noise_seed` adds small random errors to the coordinates.
    """
    tags = parse_tags(config)
    objects = {
        attributes["name"]: (tag_type, attributes)
        for tag_type, attributes, _ in tags
        if "name" in attributes and "toname" not in attributes and tag_type != "rating"
    }
    controls = [
        (tag_type, attributes, tag)
        for tag_type, attributes, tag in tags
        if "toname" in attributes or tag_type == "rating"
    ]
    rng = random.Random(noise_seed)
    result, annotated_objects = [], set()

    def add_entry(tag_type, attributes, entry_id, value, metadata=None):
        """Append an entry for the control with these `attributes` to `result`."""
        target = attributes.get("toname", next(iter(objects))).split(",")[0]
        target = attributes["name"] if tag_type == "pairwise" else target
        result.append(
            {"id": entry_id, "from_name": attributes["name"], "to_name": target, "type": tag_type, "value": value}
            | (metadata or {})
        )

    for tag_type, attributes, tag in controls:
        target = attributes.get("toname", "").split(",")[0]
        is_drawing_tool = tag_type.removesuffix("labels") in DRAWING_TOOL_TYPES
        if not is_drawing_tool and not tag_type.endswith("labels"):
            if attributes.get("perregion") != "true":
                add_entry(
                    tag_type,
                    attributes,
                    f"{attributes['name']}{noise_seed}",
                    _build_value(tag_type, attributes, tag, data, variant),
                )
            continue
        object_type, object_attributes = objects[target]
        if target in annotated_objects or (not is_drawing_tool and object_type in ("image", "video")):
            continue
        annotated_objects.add(target)
        for region_index in range(region_count):
            cell_index = (variant * region_count + region_index) % 12
            shape = tag_type.removesuffix("labels") if is_drawing_tool else object_type
            value, metadata = _build_coordinates(
                shape, object_attributes, cell_index, lambda: rng.uniform(-0.1, 0.1) if noise_seed else 0
            )
            name = f"{target}{region_index}h{noise_seed}"
            own_labels = (
                {tag_type: [_select_option(attributes, tag, data, variant)]} if tag_type.endswith("labels") else {}
            )
            add_entry(tag_type, attributes, name, value | own_labels, metadata)
            for other_type, other_attributes, other_tag in controls:
                if other_attributes.get("toname") != target or other_tag is tag:
                    continue
                if other_type == "labels" and tag_type == "videorectangle":
                    result[-1]["value"]["labels"] = [_select_option(other_attributes, other_tag, data, variant)]
                elif other_type == "labels" and not own_labels:
                    add_entry(
                        other_type,
                        other_attributes,
                        name,
                        value | {"labels": [_select_option(other_attributes, other_tag, data, variant)]},
                        metadata,
                    )
                elif other_attributes.get("perregion") == "true" and (
                    "whenlabelvalue" not in other_attributes or variant == 0
                ):
                    add_entry(
                        other_type,
                        other_attributes,
                        name,
                        value | _build_value(other_type, other_attributes, other_tag, data, variant),
                        metadata,
                    )
    return result


def _select_option(attributes, tag, data, variant):
    options = [option.get("alias") or option.get("value") for option in tag.xpath("Choice|Label|View//Choice")]
    options += [option["value"] for option in data.get(attributes.get("value", " ")[1:], [])]
    options = list(dict.fromkeys(options))
    return options[variant % len(options)]


def _build_value(tag_type, attributes, tag, data, variant):
    if tag_type in ("choices", "taxonomy"):
        option = _select_option(attributes, tag, data, variant)
        return {tag_type: [[option] if tag_type == "taxonomy" or attributes.get("allownested") else option]}
    if tag_type == "ranker":
        ids = WORDS[variant * 2 % 6 : 6] + WORDS[: variant * 2 % 6]
        buckets = [bucket.get("name") for bucket in tag]
        columns = {buckets[0]: ids[:2], buckets[1]: ids[2:4], "_": ids[4:]} if buckets else {attributes["name"]: ids}
        return {"ranker": columns}
    return {
        "rating": {"rating": 1 + (int(attributes.get("maxrating", 5)) - 1) * (variant % 3) // 2},
        "number": {"number": 10 * variant},
        "pairwise": {"selected": ("left", "right")[variant % 2]},
        "textarea": {"text": [" ".join(WORDS[4 * (variant % 4) :][:4])]},
        "datetime": {"datetime": f"2024-01-{variant % 28 + 1:02}"},
    }[tag_type]


def _build_coordinates(shape, object_attributes, cell_index, sample_noise):
    x, y = 5 + 24 * (cell_index % 4) + sample_noise(), 5 + 30 * (cell_index // 4) + sample_noise()
    start = TEXT.index(WORDS[cell_index])
    end, quoted_text = start + len(WORDS[cell_index]), {"text": WORDS[cell_index]}
    image_metadata = IMAGE_SIZE | ({"item_index": cell_index % 3} if "valuelist" in object_attributes else {})
    box = {"x": x, "y": y, "width": 15 + sample_noise(), "height": 20 + sample_noise(), "rotation": 0}
    if shape == "brush":
        mask = np.zeros((40, 80), dtype=np.uint8)
        mask[int(y * 0.4) : int(y * 0.4) + 10, round(x * 0.8) : round(x * 0.8) + 12] = 255
        return {"format": "rle", "rle": mask2rle(mask)}, image_metadata
    if shape == "timeseries":
        times = [100 * cell_index + round(10 * sample_noise()), 100 * cell_index + 60]
        if pattern := object_attributes.get("timeformat"):
            times = [(datetime(2020, 1, 1) + timedelta(days=time)).strftime(pattern) for time in times]
        return {"start": times[0], "end": times[1], "instant": False}, {}
    offsets = {"startOffset": start, "endOffset": end} | quoted_text
    return {
        "rectangle": (box, image_metadata),
        "polygon": (
            {"points": [[x, y], [x + 15, y + sample_noise()], [x + 15, y + 20], [x, y + 15]], "closed": True},
            image_metadata,
        ),
        "ellipse": (
            {"x": x + 5, "y": y + 5, "radiusX": 7, "radiusY": 9 + sample_noise(), "rotation": 20},
            image_metadata,
        ),
        "keypoint": ({"x": x, "y": y, "width": 0.3}, image_metadata),
        "videorectangle": (
            {
                "framesCount": 50,
                "duration": 2,
                "sequence": [box | {"frame": frame, "enabled": frame < 20} for frame in (1, 20)],
            },
            {},
        ),
        "timeline": (
            {"ranges": [{"start": 50 * cell_index + 2 + round(10 * sample_noise()), "end": 50 * cell_index + 40}]},
            {},
        ),
        "audio": (
            {"start": 5 * cell_index + 1 + sample_noise(), "end": 5 * cell_index + 5, "channel": 0},
            {"original_length": 70},
        ),
        "text": ({"start": start, "end": end} | quoted_text, {}),
        "hypertext": (
            {"start": "/p[1]/text()[1]", "end": "/p[1]/text()[1]", "globalOffsets": {"start": start, "end": end}}
            | offsets,
            {},
        ),
        "paragraphs": ({"start": "1", "end": "1"} | offsets, {}),
    }[shape]
