"""Saving and resuming a run.

A checkpoint is an uncompressed NumPy ``.npz`` archive of plain arrays, with no pickle. ``header``
holds JSON that identifies the format and the run, and ``behaviour`` holds what the model returned
at ``probes``. `checkpoint_format` describes the chains.
"""

import json
import os
import time
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from pymc_nonempirical.errors import CheckpointError
from pymc_nonempirical.model.compiled import CompiledModel
from pymc_nonempirical.model.identity import environment
from pymc_nonempirical.sampling.chains import Chain
from pymc_nonempirical.sampling.checkpoint_format import VERSION, from_arrays, to_arrays
from pymc_nonempirical.smc.particles import positions_of, possible

FORMAT = "pymc_nonempirical checkpoint"
UNREADABLE = (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile)
PROBES = 3
# Stored particles are evaluated again for about this many microseconds, within these counts.
CHECKING_TIME, FEWEST_CHECKED, MOST_CHECKED = 30_000, 16, 2000
# Values may differ by these shares: rounding, or else the error of another release's solvers.
ROUNDING, ACROSS_RELEASES = 1e-9, 1e-3
# Writing may take one part in this many of the run's time, and waits at least so many seconds.
THRIFT, LEAST_INTERVAL = 50, 0.5


def predates_emulation(path: str | os.PathLike | None) -> bool:
    """Say whether a file holds a run that an earlier release began, without an emulator."""
    with suppress(*UNREADABLE), open(Path(path or "").expanduser(), "rb") as file:
        header = np.lib.npyio.NpzFile(file, allow_pickle=False)["header"]
        return not json.loads(header.item())["run"].get("emulable")
    return False


class Checkpoint:
    """The file of one run, which is identified by its settings and its model.

    Parameters
    ----------
    settings : dict
        JSON values that must all be as they were.
    parts : dict
        The digests of the model's parts.
    """

    def __init__(
        self,
        path: str | os.PathLike,
        settings: dict[str, Any],
        parts: dict[str, str],
        model: CompiledModel,
    ) -> None:
        self.path, self.parts, self.model = Path(path).expanduser(), parts, model
        self.settings = json.loads(json.dumps(settings, default=lambda number: number.item()))
        self.probes = model.prior.first_draws(PROBES)
        self.behaviour = self._behaviour_at(self.probes)
        self._next_write = self._write_seconds = 0.0
        self._written: Any = None
        self._tolerance = ROUNDING

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keep other runs off the file. The system frees the lock if this process dies."""
        lock = FileLock(f"{self.path}.lock", timeout=0)
        try:
            os.stat(self.path.parent)
            lock.acquire()
        except Timeout:
            raise CheckpointError(
                f"The checkpoint '{self.path}' is in use by another run. Wait for that one to "
                "end, or choose another path."
            ) from None
        except OSError as error:
            raise self._cannot_write(error) from error
        try:
            yield
        finally:
            with suppress(OSError):
                os.unlink(lock.lock_file)
            lock.release()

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
            progress = [
                (
                    chain.state.history.stages,
                    chain.state.learning.rounds,
                    chain.state.attempt.index,
                    chain.state.attempt.is_final,
                    [outcome.done.sum() for _, outcome in chain.pending],
                )
                for chain in chains
            ]
            if progress == self._written:
                return
            arrays = self._arrays(chains)
        self._write(arrays)
        self._written = progress

    def _arrays(self, chains: Sequence[Chain]) -> dict[str, Any]:
        header = {"format": FORMAT, "version": VERSION, "run": self.settings, "parts": self.parts}
        header |= {"environment": environment(), "tolerance": self._tolerance}
        header |= {"seeds": [list(chain.seed) for chain in chains]}
        arrays = {"header": json.dumps(header), "behaviour": self.behaviour, "probes": self.probes}
        for index, chain in enumerate(chains):
            arrays |= {f"{index}/{name}": array for name, array in to_arrays(chain).items()}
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
            raise self._cannot_write(error) from error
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
            self._check_run(header, arrays, fresh if seeded else None)
            chains = []
            for index, seed in enumerate(header["seeds"]):
                prefix = f"{index}/"
                own = {k.removeprefix(prefix): a for k, a in arrays.items() if k.startswith(prefix)}
                chains.append(from_arrays(own, header["version"], seed, self.model.target))
        except UNREADABLE as error:
            raise self._refusal(f"is truncated, damaged or not a checkpoint ({error})") from error
        self._check_particles(np.concatenate([chain.state.particles for chain in chains]))
        return chains

    def _check_run(
        self, header: dict[str, Any], arrays: dict[str, np.ndarray], chains: list[Chain] | None
    ) -> None:
        if not 2 <= header["version"] <= VERSION:
            needed = "a newer release" if header["version"] > VERSION else "release 0.2.0"
            raise self._refusal(f"has format {header['version']}, which needs {needed}")
        # Digests depend on the releases that made them. Without them, the values must tell.
        is_comparable = header.get("environment") == environment()
        self._tolerance = header["tolerance"] if is_comparable else ACROSS_RELEASES
        parts = header["parts"] if is_comparable else self.parts
        changed = [
            name for name in self.parts if parts.get(name, self.parts[name]) != self.parts[name]
        ]
        for name, ours in self.settings.items() if not changed else ():
            if (theirs := header["run"].get(name)) != ours:
                of = "model's " * (name == "constraints")
                values = f"({theirs!r} then, {ours!r} now)"
                raise self._refusal(f"belongs to a run that differs in its {of}{name} {values}")
        changed = changed or sorted(parts.keys() ^ self.parts.keys())
        reasons = [f"that differs in its model, data or bounds at {changed}"] * bool(changed)
        if not self._behaves_as_before(arrays["probes"], arrays["behaviour"]):
            reasons.append("whose model returned other values")
        if not reasons and chains and header["seeds"] != [list(chain.seed) for chain in chains]:
            reasons.append("that differs in its random seed")
        if reasons:
            raise self._refusal(f"belongs to a run {', and '.join(reasons)}")

    def _behaves_as_before(self, probes: np.ndarray, then: np.ndarray) -> bool:
        if probes.shape[1:] != self.probes.shape[1:]:
            return False
        # Another release, of this package or of NumPy, may draw other points from the prior.
        now = self.behaviour if np.array_equal(probes, self.probes) else self._behaviour_at(probes)
        return len(then) == len(now) and self._agree(then[:, : now.shape[1]], now)

    def _behaviour_at(self, probes: np.ndarray) -> np.ndarray:
        found = self.model.behaviour(probes.astype(float))
        names = ("log_prior", "log_likelihood", "discrepancies", "carried")
        return np.column_stack([found[name] for name in names])

    def _check_particles(self, particles: np.ndarray) -> None:
        """Evaluate some stored particles again, since they lie where the model matters."""
        particles, model = possible(particles), self.model
        if model.evaluator.is_noisy or not len(self.behaviour) or not len(particles):
            return
        count = int(np.clip(CHECKING_TIME / model.target.cost, FEWEST_CHECKED, MOST_CHECKED))
        stored = particles[:: 1 + len(particles) // count]
        fresh = model.ungated(positions_of(stored))
        for name in ("log_prior", "log_likelihood", "discrepancies"):
            # An infinity may stand for a test that was skipped.
            then, now = stored[name], np.where(np.isinf(stored[name]), stored[name], fresh[name])
            if not self._agree(then.reshape(len(then), -1), now.reshape(len(now), -1)):
                raise self._refusal("holds particles at which the model returned other values")

    def _agree(self, then: np.ndarray, now: np.ndarray) -> bool:
        """Compare columns, each within a share of its values and of their typical size."""
        typical = np.ma.median(np.ma.masked_invalid(np.abs(then)), axis=0) if len(then) else 0
        slack = self._tolerance * (np.ma.filled(typical, 0) + (self._tolerance > ROUNDING))
        return then.shape == now.shape and np.allclose(then, now, self._tolerance, slack, True)

    def _cannot_write(self, error: OSError) -> CheckpointError:
        return CheckpointError(
            f"Cannot write the checkpoint '{self.path}': {error.strerror or error}. Any earlier "
            "one is intact. Free some space, or choose a path in a writable folder."
        )

    def _refusal(self, reason: str) -> CheckpointError:
        return CheckpointError(
            f"The checkpoint '{self.path}' {reason}. It was left untouched. "
            "To start afresh, choose another path or delete it."
        )
