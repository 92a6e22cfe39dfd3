"""Running means by name."""

from collections.abc import ItemsView, Mapping

_MEMORY = 0.99


class KeepAverage:
    """`iters` counts the values behind each mean."""

    def __init__(self) -> None:
        self.avg_values: dict[str, float] = {}
        self.iters: dict[str, int] = {}

    def __getitem__(self, key: str) -> float:
        return self.avg_values[key]

    def __contains__(self, key: str) -> bool:
        return key in self.avg_values

    def items(self) -> ItemsView[str, float]:
        return self.avg_values.items()

    def add_value(self, name: str, init_val: float = 0, init_iter: int = 0) -> None:
        self.avg_values[name], self.iters[name] = init_val, init_iter

    def add_values(self, name_dict: Mapping[str, float]) -> None:
        self.avg_values |= name_dict
        self.iters |= dict.fromkeys(name_dict, 0)

    def update_value(self, name: str, value: float, weighted_avg: bool = False) -> None:
        """With `weighted_avg`, older values fade."""
        if weighted_avg and name in self:
            mean = _MEMORY * self[name] + (1 - _MEMORY) * value
            self.add_value(name, mean, self.iters[name] + 1)
        else:
            self.include(name, value, 1)

    def update_values(self, value_dict: Mapping[str, float]) -> None:
        for name in value_dict:
            self.update_value(name, value_dict[name])

    def include(self, name: str, mean: float, count: int) -> None:
        before = self.iters.get(name, 0)
        total = mean * count + (self[name] * before if before else 0)
        self.add_value(name, total / (before + count), before + count)
