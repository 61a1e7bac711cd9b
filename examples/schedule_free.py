"""Schedule-Free SGD (Defazio et al., 2024), against SGD with and without a cosine schedule, on MNIST-1D."""

import sys

import bpexp


@bpexp.optimizer("schedule_free")
class ScheduleFree:
    """SGD moves z, and x is the mean of all z so far. Gradients are taken between them, and x is scored."""

    beta: float = 0.9

    def init(self, params):
        state = {"steps": 0.0}
        for name, w in params.items():
            state[f"z.{name}"] = w.clone()
            state[f"x.{name}"] = w.clone()
        return state

    def step(self, params, gradient, lr, state):
        steps = state["steps"] + 1
        new_params = {}
        new_state = {"steps": steps}
        for name, g in gradient(params).items():
            z = state[f"z.{name}"] - lr * g
            x = (1 - 1 / steps) * state[f"x.{name}"] + z / steps
            new_params[name] = (1 - self.beta) * z + self.beta * x
            new_state |= {f"z.{name}": z, f"x.{name}": x}
        return new_params, new_state

    def eval_params(self, params, state):
        return {name: state[f"x.{name}"] for name in params}


def train(*overrides):
    setup = "data=mnist1d depth=2 width=64 activation=relu output=softmax batch_size=32 epochs=30"
    arms = "arms={constant:{schedule:constant},cosine:{schedule:cosine},free:{optimizer:schedule_free}}"
    grid = "lr=0.1,0.3,1,2,4 seed=range(5) out=studies/schedule_free"
    return bpexp.sweep(*setup.split(), arms, *grid.split(), *overrides)


if __name__ == "__main__":
    study = train(*sys.argv[1:])
    print(study.compare())
    study.plot("val/accuracy").savefig("studies/schedule_free.png")
