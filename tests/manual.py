"""The code blocks of the manual's pages."""

import re

from tests.helpers import ROOT

BLOCK = re.compile(r'^```(\w+)(?: title="(.*?)")?\n(.*?)^```', re.DOTALL | re.MULTILINE)


def python_blocks(page):
    return [code for language, _, code in BLOCK.findall((ROOT / page).read_text()) if language == "python"]
