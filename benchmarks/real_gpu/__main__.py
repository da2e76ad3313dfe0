"""Checks the exporter and the probe on the first NVIDIA GPU, which nothing else should be using. It changes no setting.

Run it with a Python that has Joulewatch and PyTorch for CUDA. It ends with status 1 if a job is misread or disturbed.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import driver

import probe

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="*", help=f"only these of: {', '.join((*probe.JOBS, *probe.FEATURES))}")
parser.add_argument("--keep", type=Path, help="the folder for logs and reports (default: a new temporary one)")
options = parser.parse_args()
names = options.names or (*probe.JOBS, *probe.FEATURES)
if unknown := set(names) - {*probe.JOBS, *probe.FEATURES}:
    parser.error(f"there is no check named {', '.join(unknown)}")
folder = options.keep or Path(tempfile.mkdtemp(prefix="joulewatch-"))
folder.mkdir(parents=True, exist_ok=True)
os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
os.environ["CUDA_DEVICE_ORDER"], os.environ["CUDA_VISIBLE_DEVICES"] = "PCI_BUS_ID", "0"
right = []
if jobs := [name for name in names if name in probe.JOBS]:
    with driver.compared():
        right += [probe.verdict(name, folder) for name in jobs]
    driver.poll_cost()
if features := [name for name in names if name in probe.FEATURES]:
    right.append(probe.untouched(features, folder))
sys.exit(0 if all(right) else 1)
