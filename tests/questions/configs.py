"""A labelling config for each question type, and builders for configs and result entries."""

from label_triage.questions import LabelSchema

TEXT = '<Text name="t" value="$text"/>'
IMAGE = '<Image name="t" value="$image"/>'
PAGES = '<Image name="t" valueList="$pages"/>'
VIDEO = '<Video name="t" value="$video"/>'
CHOICES = '<Choice value="A"/><Choice value="B"/><Choice value="C"/>'
LABELS = '<Label value="A"/><Label value="B"/><Label value="C"/>'
TREE = '<Choice value="Animal"><Choice value="Cat"/><Choice value="Dog"/></Choice><Choice value="Plant"/>'
TREE += '<Choice value="Rock"/>'


def build_control(tag, content="", name="q", **attributes):
    """Return the XML of a control on the object `t`."""
    xml_attributes = "".join(f' {key}="{value}"' for key, value in ({"name": name, "toName": "t"} | attributes).items())
    return f"<{tag}{xml_attributes}>{content}</{tag}>"


def build_view(*parts):
    """Return `parts` wrapped in a View."""
    return f"<View>{''.join(parts)}</View>"


def build_schema(*parts, **options) -> LabelSchema:
    """Return the label schema of a View that contains `parts`."""
    return LabelSchema.parse(build_view(*parts), **options)


def build_entry(name="q", id=None, metadata=None, **value):
    """Return a result entry for the control `name`. `metadata` holds the keys that are siblings of `value`."""
    return {"from_name": name, "to_name": "t", "value": value} | ({"id": id} if id else {}) | (metadata or {})


QUESTION_CONFIGS = {
    "single choice": build_view(TEXT, build_control("Choices", CHOICES)),
    "multiple choice": build_view(TEXT, build_control("Choices", CHOICES, choice="multiple")),
    "nested choices": build_view(TEXT, build_control("Choices", TREE, allowNested="true")),
    "choices per task": build_view(TEXT, build_control("Choices", value="$options")),
    "taxonomy": build_view(TEXT, build_control("Taxonomy", TREE)),
    "rating": build_view(TEXT, build_control("Rating")),
    "number": build_view(TEXT, build_control("Number")),
    "pairwise": build_view(TEXT, '<Text name="u" value="$other"/>', build_control("Pairwise", toName="t,u")),
    "text": build_view(TEXT, build_control("TextArea")),
    "date": build_view(TEXT, build_control("DateTime", only="date")),
    "ranking": build_view('<List name="t" value="$items"/>', build_control("Ranker")),
    "buckets": build_view(
        '<List name="t" value="$items"/>', build_control("Ranker", '<Bucket name="x"/><Bucket name="y"/>')
    ),
    "spans": build_view(TEXT, build_control("Labels", LABELS)),
    "html spans": build_view('<HyperText name="t" value="$html"/>', build_control("HyperTextLabels", LABELS)),
    "dialogue spans": build_view('<Paragraphs name="t" value="$turns"/>', build_control("ParagraphLabels", LABELS)),
    "audio segments": build_view('<Audio name="t" value="$audio"/>', build_control("Labels", LABELS)),
    "series segments": build_view(
        '<TimeSeries name="t" value="$csv" timeColumn="at" timeFormat="%Y-%m-%d"><Channel column="v"/></TimeSeries>',
        build_control("TimeSeriesLabels", LABELS),
    ),
    "video segments": build_view(VIDEO, build_control("TimelineLabels", LABELS)),
    "boxes": build_view(IMAGE, build_control("RectangleLabels", LABELS)),
    "boxes on pages": build_view(PAGES, build_control("RectangleLabels", LABELS)),
    "boxes with answers": build_view(
        IMAGE,
        build_control("Labels", LABELS),
        build_control("Rectangle", name="box"),
        build_control("TextArea", name="words", perRegion="true"),
        build_control("Rating", name="stars", perRegion="true"),
    ),
    "polygons": build_view(IMAGE, build_control("PolygonLabels", LABELS)),
    "ellipses": build_view(IMAGE, build_control("EllipseLabels", LABELS)),
    "key points": build_view(IMAGE, build_control("KeyPointLabels", LABELS)),
    "masks": build_view(IMAGE, build_control("BrushLabels", LABELS)),
    "video tracks": build_view(VIDEO, build_control("Labels", LABELS), build_control("VideoRectangle", name="box")),
    "several": build_view(
        TEXT,
        build_control("Choices", CHOICES),
        build_control("Rating", name="stars", visibleWhen="choice-selected", whenTagName="q", whenChoiceValue="A,B"),
        build_control("Labels", LABELS, name="spans"),
    ),
}
