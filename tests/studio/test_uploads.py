"""The translation of task data for the expert project."""

import pytest

from label_triage.studio.uploads import translate_for_expert_project

ORIGINAL = {"image": "upload/10/x.png", "count": 3}


def test_an_upload_is_translated_to_its_download_url_idempotently():
    translated = translate_for_expert_project(ORIGINAL, 10, lambda: "/a/b")
    assert translated == {"image": "/a/b/storage-data/uploaded/?filepath=upload/10/x.png", "count": 3}
    assert translate_for_expert_project(translated, 10, lambda: "/a/b") == translated
    assert translate_for_expert_project(translated, 10) == translate_for_expert_project(ORIGINAL, 10)
    assert ORIGINAL["image"] == "upload/10/x.png"


@pytest.mark.parametrize(
    "value", ["upload/11/x.png", "/data/upload/10/x.png", "see upload/10/x.png", "s3://a/upload/10/x", ["upload/10/x"]]
)
def test_other_values_are_unchanged_and_need_no_prefix(value):
    assert translate_for_expert_project({"key": value}, 10, lambda: pytest.fail("prefix requested")) == {"key": value}
