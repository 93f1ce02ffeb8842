"""One name stands for one thing."""

import re
from collections import Counter

from tests.helpers.paths import ROOT


def test_no_two_public_classes_share_a_name():
    sources = (path.read_text() for path in (ROOT / "seqtrain").rglob("*.py"))
    counts = Counter(name for source in sources for name in re.findall(r"^class ([A-Z]\w*)", source, re.MULTILINE))
    assert [name for name, count in counts.items() if count > 1] == []
