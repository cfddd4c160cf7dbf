"""Saving and resuming a run.

A checkpoint is an uncompressed NumPy ``.npz`` archive of plain arrays, with no pickle. ``header``
holds JSON that identifies the format and the run; ``behaviour`` holds what the model returned at
``probes``; ``<chain>/<field>`` holds each field of a chain's `State`;
``<chain>/pending/<job>/<field>`` holds the finished walkers of the current stage.
"""

import json
import os
import time
import zipfile
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
import pymc as pm

from pymc_nonempirical.errors import CheckpointError
from pymc_nonempirical.model.compiled import CompiledModel
from pymc_nonempirical.sampling.chains import Chain
from pymc_nonempirical.smc.state import State
from pymc_nonempirical.smc.walkers import Outcome

FORMAT, VERSION = "pymc_nonempirical checkpoint", 2
PROBES = 3
# Writing may take one part in this many of the run's time.
THRIFT = 50
LEAST_INTERVAL = 0.5


class Checkpoint:
    """The file of one run, which is identified by JSON values and by its model's behaviour."""

    def __init__(
        self,
        path: str | os.PathLike,
        identity: dict[str, Any],
        model: pm.Model,
        compiled: CompiledModel,
    ) -> None:
        self.path = Path(path).expanduser()
        self.identity = json.loads(json.dumps(identity, default=lambda number: number.item()))
        self.model, self.compiled = model, compiled
        self.probes = compiled.prior.first_draws(PROBES)
        self.behaviour = compiled.behaviour(self.probes)
        self._next_write = self._write_seconds = 0.0
        self._written: Any = None

    def resume(self, fresh: list[Chain], seeded: bool) -> list[Chain]:
        """Return the stored chains, or the fresh ones if there is no file; then try a write.

        Without ``seeded``, the stored seeds are taken as they are.
        """
        chains = self._read(fresh, seeded) if os.path.exists(self.path) else fresh
        self._write(self._arrays(chains))
        return chains

    def save(
        self, chains: Sequence[Chain], lock: AbstractContextManager, *, now: bool = False
    ) -> None:
        """Write if there is progress, and it is time to."""
        if not now and time.monotonic() < self._next_write:
            return
        with lock:
            progress = [(c.state.stages, [int(o.done.sum()) for o in c.pending]) for c in chains]
            if progress == self._written:
                return
            arrays = self._arrays(chains)
        self._write(arrays)
        self._written = progress

    def _arrays(self, chains: Sequence[Chain]) -> dict[str, Any]:
        seeds = [list(chain.seed) for chain in chains]
        header = {"format": FORMAT, "version": VERSION, "run": self.identity, "seeds": seeds}
        arrays = {"header": np.array(json.dumps(header)), "behaviour": self.behaviour}
        arrays["probes"] = self.probes
        for index, chain in enumerate(chains):
            arrays |= {f"{index}/{f.name}": getattr(chain.state, f.name) for f in fields(State)}
            for job, (rows, tally, done) in enumerate(chain.pending):
                parts = {"rows": rows[done], "tally": tally.copy(), "done": done.copy()}
                arrays |= {f"{index}/pending/{job}/{name}": part for name, part in parts.items()}
        return arrays

    def _write(self, arrays: dict[str, Any]) -> None:
        started = time.monotonic()
        draft = self.path.with_name(self.path.name + ".partial")
        try:
            with open(draft, "wb") as file:
                np.savez(file, **arrays)
                file.flush()
                os.fsync(file.fileno())
            os.replace(draft, self.path)
        except OSError as error:
            with suppress(OSError):
                draft.unlink()
            raise CheckpointError(
                f"Cannot write the checkpoint '{self.path}': {error.strerror or error}. Any "
                "earlier one is intact. Free some space, or choose a path in a writable folder."
            ) from error
        now = time.monotonic()
        # One stall of the disk must not put off the next write for hours.
        self._write_seconds = min(now - started, 3 * self._write_seconds + 0.1)
        self._next_write = now + max(LEAST_INTERVAL, THRIFT * self._write_seconds)

    def _read(self, fresh: list[Chain], seeded: bool) -> list[Chain]:
        try:
            with open(self.path, "rb") as file:
                arrays = dict(np.lib.npyio.NpzFile(file, allow_pickle=False))
            header = json.loads(arrays["header"].item())
            if header["format"] != FORMAT:
                raise KeyError("format")
            self._check(header, arrays, fresh if seeded else None)
            return [_chain(arrays, index, seed) for index, seed in enumerate(header["seeds"])]
        except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
            raise self._refusal(f"is truncated, damaged or not a checkpoint ({error})") from error

    def _check(
        self, header: dict[str, Any], arrays: dict[str, np.ndarray], chains: list[Chain] | None
    ) -> None:
        if header["version"] > VERSION:
            raise self._refusal(f"has format {header['version']}, which needs a newer release")
        for name, ours in self.identity.items():
            theirs = header["run"].get(name)
            if theirs != ours:
                values = "" if len(str(ours)) == 64 else f" ({theirs!r} then, {ours!r} now)"
                raise self._refusal(f"belongs to a run that differs in its {name}{values}")
        if chains is not None and header["seeds"] != [list(chain.seed) for chain in chains]:
            raise self._refusal("belongs to a run that differs in its random seed")
        # Another release, of this package or of NumPy, may draw other points from the prior.
        probes = arrays["probes"]
        probes = probes.astype(float, order="C").reshape(len(probes), self.probes.shape[1])
        then, now = arrays["behaviour"], self.behaviour
        if not np.array_equal(probes, self.probes):
            now = self.compiled.behaviour(probes)
        if then.shape != now.shape or not np.allclose(then, now, 1e-9, 0, equal_nan=True):
            raise self._refusal("belongs to a run whose model returned other values")

    def _refusal(self, reason: str) -> CheckpointError:
        return CheckpointError(
            f"The checkpoint '{self.path}' {reason}. It was left untouched. "
            "To start afresh, choose another path or delete it."
        )


def _chain(arrays: dict[str, np.ndarray], index: int, seed: list[int]) -> Chain:
    stored = {field.name: arrays[f"{index}/{field.name}"] for field in fields(State)}
    values: dict[str, Any] = {name: a if a.ndim else a.item() for name, a in stored.items()}
    chain = Chain(seed, State(**values))
    while (prefix := f"{index}/pending/{len(chain.pending)}/") + "done" in arrays:
        finished, tally, done = (arrays[prefix + name] for name in Outcome._fields)
        rows = np.zeros((len(done), *finished.shape[1:]))
        rows[done] = finished
        chain.pending.append(Outcome(rows, tally, done))
    return chain
