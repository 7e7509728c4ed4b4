"""Runs a file of tasks on a Ray cluster: python batch_on_ray.py TASKS RESULTS [BATCH OPTIONS]

Every node needs `dsh-host` on its PATH, a key, and the workspaces at the same paths. RESULTS is the
file that `dsh-host batch --results` writes, so either can go on where the other stopped.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import ray


def read_lines(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text("utf-8-sig").split("\n") if line.strip()]


def run_task(task: dict[str, Any], options: list[str]) -> str:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "task.jsonl")
        file.write_text(json.dumps(task))
        # With results of its own, a retry does not meet the lock of an attempt whose worker died.
        command = ["dsh-host", "batch", str(file), "--results", f"{folder}/result", *options]
        ended = subprocess.run(command, capture_output=True, text=True, check=False)
    if not ended.stdout:
        raise RuntimeError(ended.stderr)
    return ended.stdout


def main(tasks: Path, results: Path, options: list[str]) -> int:
    results.touch()
    done = {result["id"] for result in read_lines(results) if "variant" not in result}
    remote = ray.remote(run_task).options(max_retries=3, retry_exceptions=True)
    pending = []
    for task in read_lines(tasks):
        if task.get("workspace"):
            task["workspace"] = str((tasks.parent / task["workspace"]).resolve())
        if task["id"] not in done:
            pending.append(remote.remote(task, options))
    while pending:
        ready, pending = ray.wait(pending)
        with results.open("a", encoding="utf-8") as file:
            file.write(ray.get(ready[0]))
    return int(not all(result["passed"] for result in read_lines(results)))


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    sys.exit(main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:]))
