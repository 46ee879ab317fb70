"""Maps the controls of a config to question types, and selects those that count. Register new types here."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from label_triage.questions.base import QuestionType, ScalarQuestion
from label_triage.questions.boxes import Box, Ellipse
from label_triage.questions.choice import Choice, Pairwise
from label_triage.questions.conditions import Condition, parse_conditions
from label_triage.questions.config import Tag
from label_triage.questions.date import Date
from label_triage.questions.items import PerItem
from label_triage.questions.masks import Mask
from label_triage.questions.objects import OBJECT_EXTRACTORS
from label_triage.questions.options import OptionTree
from label_triage.questions.points import KeyPoint
from label_triage.questions.polygons import Polygon
from label_triage.questions.ranking import Ranking
from label_triage.questions.regions import Regions, Tool
from label_triage.questions.scale import Number, Rating
from label_triage.questions.segments import AudioSegment, FrameSegment, SeriesSegment
from label_triage.questions.selection import Selection
from label_triage.questions.shape import Shape
from label_triage.questions.spans import HtmlSpan, ParagraphSpan, Span
from label_triage.questions.taxonomy import Taxonomy
from label_triage.questions.tracks import Track
from label_triage.questions.transcript import Transcript

RELATIONS = "relations"  # selects relations in --questions, since <Relations> has no name


def _build_choice_question(control: Tag, target: str) -> ScalarQuestion:
    if control.get_flag("allownested"):
        return Taxonomy(control, target)
    options = OptionTree(control)
    is_checkbox = len(options.names) == 1 and not options.is_per_task
    return (Selection if control.get("choice") == "multiple" or is_checkbox else Choice)(control, target)


SCALAR_QUESTION_TYPES: dict[str, Callable[[Tag, str], ScalarQuestion]] = {
    "choices": _build_choice_question,
    "taxonomy": Taxonomy,
    "rating": Rating,
    "number": Number,
    "pairwise": Pairwise,
    "textarea": Transcript,
    "datetime": Date,
    "ranker": Ranking,
}
SHAPES_BY_CONTROL: dict[str, type[Shape]] = {  # by control type, without any "labels" suffix
    "rectangle": Box,
    "polygon": Polygon,
    "ellipse": Ellipse,
    "keypoint": KeyPoint,
    "brush": Mask,
    "magicwand": Mask,
    "videorectangle": Track,
    "timeline": FrameSegment,
}
SHAPES_BY_OBJECT: dict[str, type[Shape]] = {  # by object type, for objects on which a label control creates the regions
    "text": Span,
    "hypertext": HtmlSpan,
    "paragraphs": ParagraphSpan,
    "audio": AudioSegment,
    "audioplus": AudioSegment,
    "timeseries": SeriesSegment,
}
LABEL_CONTROL_TYPES = ("labels", "hypertextlabels", "paragraphlabels", "timeserieslabels")

_COMMENT_NAME_PATTERN = re.compile(
    r"comment|note|remark|feedback|reason|explanation|rationale|justification|why", re.IGNORECASE
)
_ANSWER_NAME_PATTERN = re.compile(r"answer|transcri|translat|caption|summary", re.IGNORECASE)


@dataclass(frozen=True)
class Question:
    """One scalar control, or all the controls that create and describe the regions on one object."""

    name: str
    question_type: QuestionType
    controls: tuple[str, ...]
    conditions: tuple[Condition, ...]
    repeaters: tuple[Tag, ...]


@dataclass
class ControlClassification:
    """The controls of a config, classified as questions, excluded or unsupported."""

    questions: list[Question] = field(default_factory=list)
    controls: dict[str, Tag] = field(default_factory=dict)
    exclusion_reasons: dict[str, str] = field(default_factory=dict)  # by control name
    unsupported_reasons: dict[str, str] = field(default_factory=dict)  # by control name


def classify_controls(root: Tag, selected_names: Collection[str], tolerance: float | None) -> ControlClassification:
    """Classify the controls under `root`. If `selected_names` is empty, all but comment fields count."""
    return _ControlClassifier(root, selected_names, tolerance).classification


class _ControlClassifier:
    def __init__(self, root: Tag, selected_names: Collection[str], tolerance: float | None) -> None:
        self.classification = ControlClassification()
        self._selected_names, self._tolerance = selected_names, tolerance
        self._ancestors = dict(root.iter_tags())
        self._objects = {tag.name: tag for tag in self._ancestors if tag.type in OBJECT_EXTRACTORS and tag.name}
        controls = [tag for tag in self._ancestors if tag.name and _is_control(tag)]
        self.classification.controls = {tag.name: tag for tag in controls}
        self._choice_controls = {tag.name: tag for tag in controls if tag.type in ("choices", "taxonomy")}
        supported_controls = [tag for tag in self.classification.controls.values() if self._check_supported(tag)]
        self._comment_fields = _find_comment_fields(supported_controls)

        controls_by_object: dict[str, list[Tag]] = {}
        for control in supported_controls:
            if (
                control.type in SCALAR_QUESTION_TYPES
                and not control.get_flag("perregion")
                and not control.get_flag("labeling")
            ):
                self._add_scalar_question(control)
            else:
                controls_by_object.setdefault(self._get_target_name(control), []).append(control)
        for name, group in controls_by_object.items():
            self._add_region_question(self._objects[name], group)
        order = {name: index for index, name in enumerate(self.classification.controls)}
        self.classification.questions.sort(key=lambda question: order[question.name])

    def _get_target_name(self, control: Tag) -> str:
        """Return the first object in the control's `toName`, or, as the editor does, the config's first object."""
        return control.get("toname").split(",")[0].strip() or next(iter(self._objects), "")

    def _check_supported(self, control: Tag) -> bool:
        """Return whether `control` is supported, and record the reason if it is not."""
        reason = None
        if (
            control.type not in (*SCALAR_QUESTION_TYPES, *LABEL_CONTROL_TYPES)
            and control.type.removesuffix("labels") not in SHAPES_BY_CONTROL
        ):
            reason = f"<{control.original_name}> answers cannot be compared"
        elif self._get_target_name(control) not in self._objects:
            reason = "its toName is not an object of the config"
        elif control.type in ("choices", "taxonomy") and not OptionTree(control):
            reason = "it offers no options"
        if reason:
            self.classification.unsupported_reasons[control.name] = reason
        return not reason

    def _check_selected(self, control: Tag) -> bool:
        """Return whether `control` counts, and record the reason if it does not."""
        if self._selected_names and control.name not in self._selected_names:
            self.classification.exclusion_reasons[control.name] = "it is not in --questions"
        elif not self._selected_names and control in self._comment_fields:
            self.classification.exclusion_reasons[control.name] = (
                "it looks like a comment box; name it in --questions to count it"
            )
        return control.name not in self.classification.exclusion_reasons

    def _build_scalar_question(self, control: Tag) -> ScalarQuestion:
        question_type = SCALAR_QUESTION_TYPES.get(control.type, Selection)(control, self._get_target_name(control))
        if self._tolerance is not None:
            question_type.tolerance = self._tolerance
        return question_type

    def _add_question(
        self, control: Tag, question_type: QuestionType, controls: tuple[str, ...], is_conditional: bool
    ) -> None:
        ancestors = self._ancestors[control]
        conditions = parse_conditions((*ancestors, control), self._choice_controls) if is_conditional else ()
        repeaters = tuple(tag for tag in ancestors if tag.type == "repeater")
        self.classification.questions.append(Question(control.name, question_type, controls, conditions, repeaters))

    def _add_scalar_question(self, control: Tag) -> None:
        if self._check_selected(control):
            question_type, is_per_item = self._build_scalar_question(control), control.get_flag("peritem")
            self._add_question(
                control,
                PerItem(question_type) if is_per_item else question_type,
                (control.name,),
                is_conditional=not is_per_item,
            )

    def _add_region_question(self, target: Tag, group: list[Tag]) -> None:
        tools = self._build_tools(target, group)
        if not tools:
            reason = f"no supported control creates regions on {target.name}"
            self.classification.unsupported_reasons |= {control.name: reason for control in group}
            return
        tool_controls = {tool.control for tool in tools} | {tool.labels.control for tool in tools if tool.labels}
        region_questions = {
            control.name: self._build_scalar_question(control)
            for control in group
            if (control.type in LABEL_CONTROL_TYPES or control.get_flag("perregion")) and self._check_selected(control)
        }
        # Selecting a label or a per-region answer also selects the tools that create its regions.
        requires_tools = (
            any(self.classification.controls[name] not in tool_controls for name in region_questions)
            or RELATIONS in self._selected_names
        )
        selected_tools = [
            tool
            for tool in tools
            if self._check_selected(tool.control) or _get_label_control_name(tool) in region_questions
        ]
        if not (tools := selected_tools or (tools if requires_tools else [])):
            return
        used_names = (
            {tool.control.name for tool in tools}
            | {_get_label_control_name(tool) for tool in tools}
            | region_questions.keys()
        )
        controls = tuple(control.name for control in group if control.name in used_names)
        for name in controls:
            self.classification.exclusion_reasons.pop(name, None)
        question_type = Regions(
            target,
            tools,
            region_questions,
            include_relations=not self._selected_names or RELATIONS in self._selected_names,
        )
        if self._tolerance is not None:
            question_type.tolerance = self._tolerance
        self._add_question(
            tools[0].labels.control if tools[0].labels else tools[0].control,
            question_type,
            controls,
            is_conditional=False,
        )

    def _build_tools(self, target: Tag, group: list[Tag]) -> list[Tool]:
        shared_labels = next((Selection(control, target.name) for control in group if control.type == "labels"), None)
        tools = []
        for control in group:
            if shape := SHAPES_BY_CONTROL.get(control.type.removesuffix("labels")):
                has_own_labels = control.type.endswith("labels")
                tools.append(
                    Tool(control, shape(target), Selection(control, target.name) if has_own_labels else shared_labels)
                )
            elif target.type in SHAPES_BY_OBJECT and (
                control.type in LABEL_CONTROL_TYPES or control.get_flag("labeling")
            ):
                tools.append(Tool(control, SHAPES_BY_OBJECT[target.type](target), self._build_scalar_question(control)))
        return tools


def _get_label_control_name(tool: Tool) -> str:
    return tool.labels.control.name if tool.labels else ""


def _is_control(tag: Tag) -> bool:
    return (
        tag.type in SCALAR_QUESTION_TYPES
        or (bool(tag.get("toname")) and tag.type != "filter")
        or tag.type.endswith("labels")
    )


def _find_comment_fields(controls: list[Tag]) -> set[Tag]:
    """Return the TextAreas that are named like a comment, or are optional and not named like an answer.

    If all `controls` are TextAreas, only the names are used, and at least one control is always left to count.
    """
    text_areas = [control for control in controls if control.type == "textarea"]
    comments = {tag for tag in text_areas if _COMMENT_NAME_PATTERN.search(tag.name)}
    if len(text_areas) == len(controls):
        return comments if len(comments) < len(text_areas) else set()
    return comments | {
        tag
        for tag in text_areas
        if not (tag.get_flag("required") or tag.get_flag("perregion") or _ANSWER_NAME_PATTERN.search(tag.name))
    }
