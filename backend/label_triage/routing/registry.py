"""The routing policies, by the value of `Settings.policy`."""

from label_triage.routing.base import Policy
from label_triage.routing.paper.policy import PaperPolicy
from label_triage.routing.priced.policy import PricedPolicy

POLICY_TYPES: dict[str, type[Policy]] = {"priced": PricedPolicy, "paper": PaperPolicy}
