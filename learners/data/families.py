"""Dividing a source's examples into tasks, and those into the blobs that a plan cites."""

from dataclasses import replace
from pathlib import Path
from string import ascii_lowercase

import numpy as np

from learners import tensor_bytes
from learners.data import digits, synthetic, transport
from learners.data.examples import Splits, Tasks
from learners.data.files import read_examples
from learners.transport.groups import MAX_SCALE
from ledger.errors import BadInput
from ledger.plan import Family, FamilyFacts, SplitFacts
from ledger.store.commits import sha256


def build_family(name: str, family: Family, folder: Path) -> tuple[FamilyFacts, dict[str, bytes]]:
    """What the plan records about a family, and its blobs by digest. `folder` anchors a relative path."""
    place = f"families.{name}"
    if (family.data is None) == (family.generator is None):
        raise BadInput(f"{place}: expected either `data` or `generator`")
    for dial in synthetic.DIALS:
        if family.generator != "synthetic" and getattr(family, dial) is not None:
            raise BadInput(f'{place}.{dial}: only `generator = "synthetic"` has this dial')
    for key in ("cases", "confirmation_seed", "commitment"):
        if family.generator != "transport" and getattr(family, key) is not None:
            raise BadInput(f'{place}.{key}: only `generator = "transport"` has this key')
    by_task, outputs = _divided(family, folder, place)
    facts: dict[str, dict[str, SplitFacts]] = {task: {} for task in by_task}
    blobs = {}
    for task, splits in by_task.items():
        for split, examples in splits.items():
            if not len(examples):
                raise BadInput(f"{place}: the task {task!r} has no {split} examples")
            blob = tensor_bytes.encode(vars(examples))
            blobs[digest := sha256(blob)] = blob
            facts[task][split] = SplitFacts(digest, len(examples), len(blob))
    return FamilyFacts(examples.x.shape[1:], outputs, facts), blobs


def _divided(family: Family, folder: Path, place: str) -> tuple[dict[str, Splits], int]:
    """Each task's splits, in name order, and the number of outputs."""
    if family.generator == "transport":
        return {transport.TASK: transport.transport_splits(family, place)}, MAX_SCALE
    if family.tasks is not None:
        _check_tasks(family.tasks, place)
    source, tasks = _source(family, folder, place)
    _check_classes(tasks, source, place)
    labels, outputs = _labels(tasks, family.scenario)
    return {task: _task_splits(task, labels[task], source, family) for task in sorted(tasks)}, outputs


def _source(family: Family, folder: Path, place: str) -> tuple[Splits, Tasks]:
    if family.data is not None:
        source = read_examples(folder / Path(family.data).expanduser(), family.seed)
        tasks = family.tasks or _class_pairs(source)
        _check_tasks(tasks, place)
        return source, tasks
    if family.generator == "synthetic":
        tasks = family.tasks or synthetic.TASKS
        return synthetic.synthetic(family, tasks, place), tasks
    return digits.digits(family.seed), family.tasks or digits.TASKS


def _class_pairs(source: Splits) -> Tasks:
    """The default for a file: up to four tasks, of two classes each."""
    classes = np.unique(source["train"].y).tolist()
    pairs = zip(classes[0:8:2], classes[1:8:2], strict=False)
    return dict(zip(ascii_lowercase, pairs, strict=False))


def _check_tasks(tasks: Tasks, place: str) -> None:
    if len(tasks) < 2:
        raise BadInput(f"{place}.tasks: an order needs at least two tasks, found {len(tasks)}")
    for task, classes in tasks.items():
        if task != task.strip():
            raise BadInput(f"{place}.tasks: the name {task!r} begins or ends with a space")
        if not classes or len(set(classes)) != len(classes):
            raise BadInput(f"{place}.tasks.{task}: expected distinct classes, found {list(classes)}")


def _check_classes(tasks: Tasks, source: Splits, place: str) -> None:
    present = np.unique(source["train"].y).tolist()
    for task, classes in tasks.items():
        if absent := set(classes) - set(present):
            raise BadInput(
                f"{place}.tasks.{task}: the training data has no class {min(absent)}; "
                f"its classes run from {present[0]} to {present[-1]}"
            )


def _labels(tasks: Tasks, scenario: str) -> tuple[dict[str, dict[int, int]], int]:
    """Each task's map from class to label, and the number of outputs. Under `task` each has its own head."""
    if scenario == "class":
        used = sorted({each for classes in tasks.values() for each in classes})
        return {task: {each: used.index(each) for each in tasks[task]} for task in tasks}, len(used)
    width = max(map(len, tasks.values()))
    stride = width if scenario == "task" else 0
    labels = {
        task: {each: head * stride + index for index, each in enumerate(tasks[task])}
        for head, task in enumerate(sorted(tasks))
    }
    return labels, width + stride * (len(tasks) - 1)


def _task_splits(task: str, labels: dict[int, int], source: Splits, family: Family) -> Splits:
    splits = {}
    for split, examples in source.items():
        own = examples.take(np.isin(examples.y, list(labels)))
        splits[split] = replace(own, y=np.array([labels[each] for each in own.y.tolist()], np.int64))
    splits["train"] = splits["train"].take(slice(family.train_examples))
    if "validation" not in splits and family.validation:
        splits["train"], splits["validation"] = splits["train"].set_aside(
            family.validation, task, family.seed, "validation"
        )
    return splits
