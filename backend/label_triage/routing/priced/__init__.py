"""The priced policy: after every vote, the action with the lowest expected cost."""
