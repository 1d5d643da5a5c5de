"""The figures that follow from a run's records."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from benchmarks.racing import OURS

BFLOAT16 = f"{OURS}, bfloat16"


@dataclass
class Record:
    facts: dict[str, Any]

    def __getitem__(self, name: str) -> Any:
        return self.facts[name]

    def seconds(self, contender: str = OURS) -> float:
        return self["times"][contender]["median"]

    def spread(self) -> float:
        return self["times"][OURS]["spread"] / self.seconds()

    def megabytes(self, contender: str = OURS) -> float:
        return self["times"][contender]["peak_bytes"] / 1e6

    def fastest(self, eager: bool = False) -> str:
        forms = (form for form in self["stock"] if not (eager and form == "torch.compile"))
        return min(forms, key=self.seconds)

    def gain(self, contender: str | None = None) -> float:
        return self.seconds(contender or self.fastest()) / self.seconds()

    def share_of_limit(self) -> float | None:
        """The limit is the longer of the arithmetic at the peak rate, and one copy of the data."""
        if "flops" not in self.facts:
            return None
        copy = self.seconds("copy") if "copy" in self["times"] else 0
        return max(self["flops"] / self["peak_flops"], copy) / self.seconds()


class Stage(NamedTuple):
    name: str
    work: str
    rate: float  # questions a second


class Records:
    def __init__(self, saved: dict[str, Any], device: str) -> None:
        facts = (benchmark["extra_info"] for benchmark in saved["benchmarks"])
        self.all = [Record(one) for one in facts if one["device"] == device]
        self.machine, self.device = saved["machine_info"], device

    def where(self, **wanted: Any) -> list[Record]:
        return [one for one in self.all if wanted.items() <= one.facts.items()]

    def hardware(self) -> str:
        build, cpu = self.machine["rsvqa"], self.machine["cpu"]
        if self.device == "cuda":
            return build["gpu"]
        name = f"{cpu['brand_raw']} (family {cpu.get('family')}, model {cpu.get('model')})"
        return f"{build['threads']} threads of an {name}, {build['cpu_isa'].upper()}"

    def papers(self, dtype: str) -> list[Record]:
        both = self.where(kind="op", dtype=dtype, passes="both")
        return [one for one in both if one["shape"].startswith("paper")]

    def companion(self, record: Record, **changes: Any) -> Record | None:
        """The record of the same shape in another dtype, or for other passes."""
        key = {name: record[name] for name in ("op", "shape", "dtype", "passes")}
        return next(iter(self.where(**key | changes)), None)

    def stages(self) -> list[Stage]:
        """From the published recipe to ours, one change at a time."""
        steps = self.where(job="An Easy-to-Hard step")
        if not steps:
            return []
        (step,) = steps
        literal = step.seconds("literal, on cached maps")
        backbone = step.seconds("backbone") * step["units"] / step["backbone_questions"]
        stages = [
            ("Published recipe", "ResNet-152 for every question", literal + backbone),
            ("Caching", "The literal equations on cached maps", literal),
            ("Sharing", "Image-only layers once per image", step.seconds("shared")),
            ("Folding", "The large products once per image", step.seconds("shared and folded")),
            ("Kernels", "This package's fused ops", step.seconds()),
        ]
        if BFLOAT16 in step["times"]:
            stages.append(("Precision", "The same in bfloat16", step.seconds(BFLOAT16)))
        return [Stage(name, work, step["units"] / seconds) for name, work, seconds in stages]
