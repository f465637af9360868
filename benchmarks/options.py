"""What the command line can change about a workload."""

from dataclasses import dataclass
from pathlib import Path

REFERENCE = Path(__file__).resolve().parents[2] / "shared" / "reference"


@dataclass(frozen=True)
class Options:
    scale: float = 1.0
    problems: int | None = None
    peer_problems: int | None = None
    repeats: int = 5
    peers: tuple[str, ...] | None = None
    routes: tuple[str, ...] = ("nuts", "mcmc")
    pymc_python: str | None = None
    deseq_python: str | None = None
    reference: Path = REFERENCE

    def size(self, standard: int, least: int = 2) -> int:
        """A workload's standard size, scaled."""
        return max(least, round(standard * self.scale))

    def count(self, standard: int) -> int:
        """How many problems to make."""
        return self.problems or self.size(standard)

    def sample(self, standard: int, available: int) -> int:
        """How many of the problems a slow peer runs."""
        return min(available, self.peer_problems or self.size(standard))

    def wants(self, peer: str) -> bool:
        return self.peers is None or any(peer.startswith(name) for name in self.peers)
