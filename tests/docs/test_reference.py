"""The package's public names."""

import re

from support import ROOT

import ipmf


def test_the_reference_has_every_public_name():
    page = (ROOT / "docs" / "reference.md").read_text("utf-8")
    assert set(re.findall(r"::: ipmf\.(\w+)", page)) == set(ipmf.__all__) - {"__version__"}
