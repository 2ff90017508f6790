"""The commands of the README and the manual, the files that they need, and how to make the long ones short."""

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from helpers import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
_FEW_IMAGES = "--set max_val_images=4 --set max_test_images=4"
_TWO_STEPS = f"--set 'budget=2 steps' --set warmup_steps=1 --set batch_size=4 --set lr=1e-3 --set seed=0 {_FEW_IMAGES}"
_SMALL_MODELS = "--set 'model=[ViT-nano, BiT-nano, Hybrid-nano]' --set image_size=32"
# Replaced in this order, in commands that train and in the pages' own files.
SMALLER = {
    r'--budget "\S+ flops"': '--budget "5e8 flops"',
    r'--spend "2 hours"': '--spend "8e9 flops" --set batch_size=8',
    r'--spend "1e17 flops"': '--spend "1e12 flops"',
    r'(ask .*--pretrained --spend) "\d+ minutes"': r'\1 "2e11 flops"',
    r'--spend "\d+ minutes"': '--budget "5e8 flops" --spend "8e9 flops" --set batch_size=8',
    r"run (shapes-8?gpu|imagenet) .*": rf"\g<0> {_TWO_STEPS} {_SMALL_MODELS}",
    r"run \S+-laptop .*": rf"\g<0> {_TWO_STEPS}",
    r"--devices 8": "--devices 2",
    r"--workers 8": "--workers 1",
    r"--protocol finetune .*": r"--protocol finetune --set 'budget=2 steps' --set batch_size=8 --set lr=0.01",
    r'(value: |"budget": ")\de10 flops': r"\g<1>3e9 flops",
    r"(?s)time: \S+\s.*gpus_per_node.*": "time: 20\nmem: 1G\n",
}


@dataclass(frozen=True)
class Example:
    """A command as it is typed, and the output that is `shown` under it."""

    page: Path
    line: str
    shown: list[str]

    @property
    def needs_hardware(self):
        return "# needs " in self.line

    @property
    def is_repeatable(self):
        """It trains nothing and reads only what is shipped, so it prints the same on any machine."""
        reads = re.match(r"scaling (plan|compare|fit|report|next|models|data check) |python analysis/", self.line)
        return bool(reads) and "studies/" not in self.line


def blocks(page, kinds):
    return re.findall(rf"^```({kinds})\n(.*?)^```", page.read_text(), re.M | re.S)


def examples(page):
    for kind, block in blocks(page, "sh|console"):
        block = re.sub(r"\s*\\\n\s*", " ", block)
        for example in re.split(r"^\$ ", block, flags=re.M)[1:] if kind == "console" else block.splitlines():
            line, *shown = example.splitlines()
            yield Example(page, line, shown)


def files(page):
    """Return the blocks that open with a file's name."""
    found = (re.match(r"# (\S+\.\w+)\n(.*)", block, re.S) for _, block in blocks(page, r"\w+"))
    return dict(match.groups() for match in found if match)


def smaller(text):
    for pattern, replacement in SMALLER.items():
        text = re.sub(pattern, replacement, text)
    return text


def without_comment(line):
    return re.sub(r"\s+# .*", "", line)


def words_of(line):
    """Split a command as a shell does."""
    printed = subprocess.run(["bash", "-c", rf"printf '%s\0' {line}"], capture_output=True, text=True, check=True)
    return printed.stdout.split("\0")[:-1]


def pattern_of(shown):
    """A line of dots stands for any lines."""
    return "".join(r"(.*\n)*?" if line.strip() == "..." else re.escape(line) + "\n" for line in shown or ["..."])
