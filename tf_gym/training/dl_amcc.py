"""Training DL-AMCC: rounds of labelling the learner's own states and fitting all labels so far."""

import math
import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from tf_gym.controllers.weights import Weights
from tf_gym.evaluation.parallel import run_tasks
from tf_gym.ids.registry import entry_of
from tf_gym.support.tensors import read_tensors, write_tensors
from tf_gym.training.checkpoints import Progress
from tf_gym.training.dl_amcc_model import Standardise, build_network, loss_terms, weights_of
from tf_gym.training.labels import Labels, Lesson, label
from tf_gym.training.run import TrainingRun
from tf_gym.training.settings import DlAmccSettings

# A task's episodes are in memory together.
_GPUS_A_TASK = 2**14
# Earlier learners' states matter less and less, and every kept round is held in memory.
_ROUNDS_KEPT = 4
_MAX_LABELS_BYTES = 2**34


def train_dl_amcc(
    run: TrainingRun,
    settings: DlAmccSettings,
    on_progress: Callable[[float], None] | None,
    workers: int,
    ray_address: str | None,
) -> Weights:
    """Trains from the run's checkpoint or from scratch, with a checkpoint each round."""
    torch.manual_seed(run.recipe.seed)
    network = build_network(settings, "traffic_class" in entry_of(run.recipe.env).levers)
    optimiser = torch.optim.Adam(network.parameters(), fused=True)
    steps, done = run.restore(network, optimiser)
    shelf = run.folder / "labels"
    while steps < settings.steps:
        random = np.random.default_rng([run.recipe.seed, done])
        torch.manual_seed(int(random.integers(2**62)))
        learner = weights_of(network, settings, run.recipe.env, steps) if done else None
        tasks = _tasks(settings, run, learner, random)
        parts = run_tasks(label, tasks, workers, ray_address)
        labels = _with_earlier_rounds(shelf, done, Labels.joined(parts))
        if not done:
            assert isinstance(network[0], Standardise)
            network[0].measure(labels.inputs[:: 1 + len(labels.inputs) // 50_000])
        before = steps
        steps += sum(task.scenario.control.episode_steps * len(task.episodes) for task in tasks)
        span = (before / settings.steps, min(1.0, steps / settings.steps))
        run.log.scalars(_fit(network, optimiser, labels, settings, span), steps)
        done += 1
        run.checkpoint(network, optimiser, Progress(steps, done))
        if steps < settings.steps:
            run.publish(weights_of(network, settings, run.recipe.env, steps))
        if on_progress:
            on_progress(span[1])
    shutil.rmtree(shelf, ignore_errors=True)
    return weights_of(network, settings, run.recipe.env, steps)


def _tasks(
    settings: DlAmccSettings,
    run: TrainingRun,
    learner: Weights | None,
    random: np.random.Generator,
) -> list[Lesson]:
    """One round's episodes, drawn from the variations."""
    count = math.ceil(settings.steps / settings.rounds / settings.episode_steps)
    mix = run.mix
    counts = random.multinomial(count, [share for _, _, share in mix])
    tasks = []
    for (varied, placement, _), here in zip(mix, counts, strict=True):
        episodes = random.integers(2**61, size=here).tolist()
        size = max(1, _GPUS_A_TASK // varied.cluster.gpus)
        for start in range(0, here, size):
            chosen = episodes[start : start + size]
            tasks.append(Lesson(varied, placement, chosen, settings, learner, run.recipe.env))
    return tasks


def _with_earlier_rounds(shelf: Path, number: int, labels: Labels) -> Labels:
    """Stores a round's labels, so that a resumed run has them, and joins the kept rounds'."""
    write_tensors(shelf / f"{number}.safetensors", labels._asdict(), "labels")
    (shelf / f"{number - _ROUNDS_KEPT}.safetensors").unlink(missing_ok=True)
    parts = []
    for earlier in range(max(0, number + 1 - _ROUNDS_KEPT), number):
        if (path := shelf / f"{earlier}.safetensors").exists():
            # Runs from before checksums left labels without one.
            parts.append(Labels(**read_tensors(path, _MAX_LABELS_BYTES, None, "Remove it.")))
    return Labels.joined([*parts, labels])


def _fit(
    network: torch.nn.Module,
    optimiser: torch.optim.Optimizer,
    labels: Labels,
    settings: DlAmccSettings,
    span: tuple[float, float],
) -> dict[str, float]:
    """Runs the epochs of the round that covers `span` of the run. Returns the mean loss terms."""
    columns = {name: torch.from_numpy(column) for name, column in labels._asdict().items()}
    rows = len(labels.inputs)
    batches = [
        batch
        for _ in range(settings.epochs)
        for batch in torch.randperm(rows).split(settings.batch_size)
        if len(batch) > 1
    ]
    weights = settings.loss.model_dump()
    means = dict.fromkeys(weights, 0.0)
    network.train()
    for index, batch in enumerate(batches):
        progress = span[0] + (span[1] - span[0]) * index / len(batches)
        optimiser.param_groups[0]["lr"] = settings.learning_rate * (1 - progress)
        chosen = {name: column.index_select(0, batch).float() for name, column in columns.items()}
        terms = loss_terms(network(chosen["inputs"]), chosen)
        optimiser.zero_grad()
        torch.stack([weights[name] * term for name, term in terms.items()]).sum().backward()
        optimiser.step()
        for name, term in terms.items():
            means[name] += term.item() / len(batches)
    return {f"train/{name}_loss": mean for name, mean in means.items()}
