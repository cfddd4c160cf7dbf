"""Run every benchmark, each in a process of its own."""

import subprocess
import sys
from pathlib import Path

modules = [
    f"tests.benchmarks.{path.stem}" for path in sorted(Path(__file__).parent.glob("bench_*.py"))
]
failed = [module for module in modules if subprocess.call([sys.executable, "-m", module])]
sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
