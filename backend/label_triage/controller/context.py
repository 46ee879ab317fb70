"""Everything about a connected project but its tasks."""

import json
import math
import zlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from label_triage.questions import LabelSchema
from label_triage.questions.shown import ShownFields
from label_triage.settings import Settings
from label_triage.studio.connection import Connection
from label_triage.studio.hooks import is_own_version
from label_triage.studio.predictions import LLM_VERSION_PREFIX
from label_triage.studio.projects import Member, Project

# Settings that change no routing decision, or only through the votes and answers that count.
_NON_MODEL_SETTINGS = {"paused", "expert_review", "patience", "audit", "experts", "annotators"}


def hash_json(value: Any) -> int:
    """Return a checksum that is the same for equal JSON values, in every process."""
    return zlib.crc32(json.dumps(value, sort_keys=True).encode())


@dataclass(frozen=True)
class Context:
    """A project's settings, its connection and the organisation's members."""

    project: Project
    connection: Connection
    members: dict[int, Member]
    has_unversioned_predictions: bool = False  # read only while no version of the user's is selected

    @cached_property
    def schema(self) -> LabelSchema:
        return LabelSchema.parse(
            self.project.label_config, self.connection.settings.questions, self.connection.settings.tolerance
        )

    @cached_property
    def shown_fields(self) -> ShownFields:
        return ShownFields(self.project.label_config)

    @cached_property
    def member_ids(self) -> dict[str, int]:
        """The user id of each name in --experts, --annotators and --excluded, including removed members."""
        settings = self.connection.settings
        names = (*settings.experts, *settings.annotators, *settings.excluded)
        known = {name: self.connection.member_ids[name] for name in names if name in self.connection.member_ids}
        return known | {
            name: member.id for name in names for member in self.members.values() if member.matches_any((name,))
        }

    def _resolve_names(self, names: tuple[str, ...]) -> frozenset[int]:
        return frozenset(self.member_ids[name] for name in names if name in self.member_ids)

    @cached_property
    def expert_ids(self) -> frozenset[int]:
        """The users in --experts, except a lone member who is in --annotators too and whose annotations are votes."""
        return self._resolve_names(self.connection.settings.experts) - self.listed_annotator_ids

    @cached_property
    def listed_annotator_ids(self) -> frozenset[int]:
        """The users in --annotators."""
        return self._resolve_names(self.connection.settings.annotators)

    @cached_property
    def excluded_ids(self) -> frozenset[int]:
        return self._resolve_names(self.connection.settings.excluded)

    @cached_property
    def removed_ids(self) -> frozenset[int]:
        return frozenset(member.id for member in self.members.values() if member.is_removed)

    @cached_property
    def non_annotator_ids(self) -> frozenset[int]:
        """The users from whom no vote is expected."""
        return self.expert_ids | self.excluded_ids | self.removed_ids

    @cached_property
    def lone_member_id(self) -> int | None:
        """The user who is both the only annotator and the only expert, so that nobody can answer blind; or None."""
        experts = self.connection.settings.experts
        user_ids = self._resolve_names(experts) | self.listed_annotator_ids if experts else self.members.keys()
        eligible_ids = user_ids - self.excluded_ids - self.removed_ids
        return min(eligible_ids) if len(eligible_ids) == 1 and self.expert_ids.isdisjoint(eligible_ids) else None

    def was_lone_member(self, user_id: int, time: float) -> bool:
        """Return whether `user_id` is the lone member now, or still was at `time`."""
        end_time = self.connection.lone_until.get(user_id, -math.inf)
        return user_id == self.lone_member_id or end_time is None or time <= end_time

    def was_listed_expert(self, user_id: int, time: float) -> bool:
        """Return whether `user_id` is in --experts now, or was at `time`."""
        if user_id in self.expert_ids or not self.connection.expert_terms:
            return user_id in self.expert_ids
        return any(
            user_id in (term.experts or ()) and term.since < time <= term.until and user_id not in self.excluded_ids
            for term in self.connection.expert_terms
        )

    def is_user_version(self, version: str) -> bool:
        """Return whether `version`, as the project's `model_version`, selects the user's model or pre-annotations."""
        if not version:
            return self.has_unversioned_predictions
        return version != self.connection.backend_title and not is_own_version(version)

    @cached_property
    def prefill_version(self) -> str | None:
        """The version whose predictions the label stream pre-fills, or None."""
        version = self.project.model_version
        return version if self.project.show_collab_predictions and self.is_user_version(version) else None

    @cached_property
    def voting_versions(self) -> frozenset[str] | None:
        """The versions in --models with that of --llm, or None if every version votes."""
        settings = self.connection.settings
        llm_versions = [LLM_VERSION_PREFIX + settings.llm] if settings.llm else []
        return frozenset([*settings.models, *llm_versions]) if settings.models else None

    @cached_property
    def settings(self) -> Settings:
        """The manager's settings, with N as the seed was drawn, and with `audit` set to 0 for a lone member."""
        overrides = {"votes": self.connection.seed.votes} if self.connection.seed else {}
        if self.lone_member_id is not None:
            overrides["audit"] = 0
        return self.connection.settings.model_copy(update=overrides)

    @cached_property
    def parse_config_hash(self) -> int:
        """Changes when annotations have to be parsed again."""
        project, settings = self.project, self.settings
        return hash_json([project.created_at, project.label_config, settings.questions, settings.tolerance])

    @cached_property
    def routing_config_hash(self) -> int:
        """Changes when the same votes and answers may call for other routes. It is stored in checkpoints."""
        settings = self.settings.model_dump(exclude={*_NON_MODEL_SETTINGS, "excluded"}, exclude_defaults=True)
        if self.settings.requires_proof:  # omitted when False, like a default, so that stored checkpoints still match
            settings["requires_proof"] = True
        return hash_json([self.parse_config_hash, settings, self.connection.seed and self.connection.seed.model_dump()])

    @cached_property
    def model_config_hash(self) -> int:
        """Changes when a trained model no longer applies."""
        return hash_json([self.routing_config_hash, sorted(self.excluded_ids)])
