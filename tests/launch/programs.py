"""Programs that know nothing of Probeboard. `python programs.py NAME` runs one.

`python programs.py --each FOLDER` runs them all under the hooks of `probeboard run`, each in a
process forked from this one, so that torch is imported only once.
"""

import copy
import gc
import os
import signal
import sys
from contextlib import nullcontext
from importlib import import_module
from pathlib import Path

import torch
from torch import nn

PROGRAMS = {}


def program(monitors=False, **options):
    def register(function):
        PROGRAMS[function.__name__] = function, monitors, options
        return function

    return register


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.norm, self.head = nn.Embedding(20, 8), nn.LayerNorm(8), nn.Linear(8, 20)

    def forward(self, ids, positions=None):
        return self.head(self.norm(self.embed(ids)))

    @torch.no_grad()
    def generate(self, ids, count):
        for _ in range(count):
            ids = torch.cat([ids, self(ids[:, -3:])[:, -1:].argmax(-1)], 1)
        return ids


def setup(count=5):
    torch.manual_seed(0)
    model = Net()
    return model, torch.optim.AdamW(model.parameters(), 0.01), torch.randint(20, (count, 2, 6))


def loss_of(model, ids):
    return nn.CrossEntropyLoss()(model(ids).transpose(1, 2), ids)


def train(model, optimizer, batches, step=nullcontext):
    for ids in batches:
        with step():
            loss_of(model, ids).backward()
            optimizer.step()
        optimizer.zero_grad()


@program()
def plain():
    model, *rest = setup()
    train(model, *rest)
    assert nn.Module.__call__ is nn.Module._wrapped_call_impl


@program()
def own_probe():
    from probeboard.collector import Probe

    model, *rest = setup(3)
    with Probe(model, "own") as probe:
        train(model, *rest, probe.step)


@program()
def with_evaluation():
    model, optimizer, batches = setup()
    average = copy.deepcopy(model)  # noqa: F841
    for ids in batches:
        with torch.no_grad():
            for each in batches:
                model.eval()(each)
        train(model.train(), optimizer, [ids])


@program()
def with_loader():
    model, optimizer, batches = setup()
    transform = Net()
    loader = torch.utils.data.DataLoader(
        batches, None, num_workers=1, collate_fn=lambda ids: (transform(ids), ids)[1]
    )
    train(model, optimizer, loader)


@program()
def within_a_mode():
    class Mode(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            return function(*args, **(kwargs or {}))

    model, optimizer, batches = setup()
    for ids in batches:
        with Mode():
            loss = loss_of(model, ids)
        assert not any(type(m) is Mode for m in torch.overrides._get_current_function_mode_stack())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()


@program()
def accumulation():
    model, optimizer, batches = setup(8)
    for pair in batches.split(2):
        for ids in pair:
            loss_of(model, ids).backward()
        optimizer.step()
        optimizer.zero_grad()


def scaled():
    model, optimizer, batches = setup()
    scaler = torch.amp.GradScaler("cpu")
    for number, ids in enumerate(batches):
        optimizer.zero_grad()
        scaler.scale(loss_of(model, ids)).backward()
        if number == 1:
            model.head.bias.grad[0] = torch.inf
        scaler.step(optimizer)
        scaler.update()


@program()
def skipped_step():
    scaled()


@program(monitors=True, export=["csv"])
def monitored():
    scaled()


@program()
def distillation():
    student, optimizer, batches = setup()
    teacher = Net().eval()
    for ids in batches:
        with torch.no_grad():
            wanted = teacher(ids)
        nn.MSELoss()(student(ids), wanted).backward()
        optimizer.step()


@program()
def two_optimizers():
    model, _, batches = setup()
    optimizers = [torch.optim.SGD(part.parameters(), 0.1) for part in (model.embed, model.head)]
    for ids in batches:
        loss_of(model, ids).backward()
        for optimizer in optimizers:
            optimizer.step()


@program()
def adversarial():
    generator, optimizer, batches = setup()
    critic = nn.Linear(20, 1)
    critics = torch.optim.SGD(critic.parameters(), 0.1)
    for ids in batches:
        made = generator(ids)
        critic(made.detach()).mean().backward()
        critics.step()
        critic(made).mean().neg().backward()
        optimizer.step()


@program()
def closure():
    model, optimizer, batches = setup()
    for ids in batches:
        optimizer.step(lambda ids=ids: loss_of(model, ids).backward())


@program()
def no_optimizer():
    model, _, batches = setup(8)
    del _
    for pair in batches.split(2):
        for ids in pair:
            loss_of(model, ids).backward()
        for weight in model.parameters():
            weight.data -= 0.1 * weight.grad
            weight.grad.zero_()


@program()
def chunks():
    model = [nn.Sequential(nn.Linear(4, 4)), nn.Sequential(nn.Linear(4, 4))]
    optimizer = torch.optim.SGD([one for chunk in model for one in chunk.parameters()], 0.1)
    model[1](model[0](torch.ones(4))).sum().backward()
    optimizer.step()


@program()
def loop_in_a_module():
    class Trainer(nn.Module):
        def forward(self):
            train(self.model, self.optimizer, self.batches)

    trainer = Trainer()
    trainer.model, trainer.optimizer, trainer.batches = setup()
    trainer()


@program()
def forward_called():
    model, optimizer, batches = setup()
    train(model.forward, optimizer, batches)


@program(steps=["1", "3"], level="module")
def chosen_steps():
    train(*setup())


@program(overflow=1, stop_on_overflow=True)
def stopped():
    model, *rest = setup()
    model.head.weight.data.fill_(3e38)
    train(model, *rest)


@program()
def killed():
    train(*setup(2))
    os.kill(os.getpid(), signal.SIGKILL)


def serving():
    model, _, batches = setup()
    torch.set_grad_enabled(False)
    return model.eval(), batches


@program()
def batches():
    model, batches = serving()
    for ids in batches:
        model(ids)


@program()
def generation():
    model, batches = serving()
    for ids in batches:
        model.generate(ids, 4)


@program()
def growing_ids():
    model, batches = serving()
    for ids in batches:
        for _ in range(4):
            ids = torch.cat([ids, model(ids)[:, -1:].argmax(-1)], 1)


@program()
def one_token_at_a_time():
    model, batches = serving()
    for ids in batches:
        for _ in range(4):
            ids = model(ids)[:, -1:].argmax(-1)


@program()
def continuous_batching():
    model, _ = serving()
    for _ in range(5):
        for positions in ([0, 1, 2], [3, 0, 1], [0, 1, 4, 2], [2]):
            model(torch.tensor(positions), torch.tensor(positions))


def infer(_):
    model, batches = serving()
    model(batches[0])


def train_a_rank(rank):
    torch.distributed.init_process_group(
        "gloo", f"file://{Path.cwd()}/store", rank=rank, world_size=2
    )
    model, optimizer, batches = setup()
    train(nn.parallel.DistributedDataParallel(model), optimizer, batches)


@program()
def pool():
    with torch.multiprocessing.get_context("fork").Pool(1) as workers:
        workers.map(infer, [0])


def check_then_fork():
    model, batches = serving()
    model(batches[0])
    torch.set_grad_enabled(True)
    torch.multiprocessing.start_processes(train_a_rank, nprocs=2, start_method="fork")


def pipeline_stage(rank):
    torch.distributed.init_process_group(
        "gloo", f"file://{Path.cwd()}/stages", rank=rank, world_size=2
    )
    torch.manual_seed(rank)
    stage, x = nn.Linear(4, 4), torch.ones(4)
    optimizer = torch.optim.SGD(stage.parameters(), 0.1)
    for is_training in (False, True, False, True):
        with torch.set_grad_enabled(is_training):
            stage.train(is_training)
            if rank == 1:
                torch.distributed.recv(x, 0)
            y = stage(x)
            if rank == 0:
                torch.distributed.send(y.detach(), 1)
        if is_training:
            y.sum().backward()
            optimizer.step()


@program()
def pipeline():
    torch.multiprocessing.start_processes(pipeline_stage, nprocs=2, start_method="fork")


def serve_until_killed():
    infer(0)
    os.kill(os.getpid(), signal.SIGKILL)


def engine():
    worker = torch.multiprocessing.get_context("fork").Process(target=serve_until_killed)
    worker.start()
    worker.join()


def fail():
    infer(0)
    sys.exit(7)


def run_each(folder):
    from probeboard.collector.launch import own, pytorch
    from probeboard.collector.launch.plan import VARIABLE, Plan

    for name in ("torch._dynamo", "probeboard.collector.capture", "probeboard.collector.monitor"):
        import_module(name)
    gc.freeze()  # so that no child searches torch's own objects
    for name, (function, monitors, options) in PROGRAMS.items():
        if pid := os.fork():
            print(name, os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
            continue
        out = Path(folder, name)
        options = options if monitors else {"steps": "0-2", **options}
        os.environ[VARIABLE] = Plan(str(out), str(out / "._notes"), monitors, options).encode()
        own.install()
        pytorch.install()
        try:
            function()
        except Exception:  # noqa: BLE001
            sys.excepthook(*sys.exc_info())
            os._exit(1)
        os._exit(0)


if __name__ == "__main__":
    run_each(sys.argv[2]) if sys.argv[1] == "--each" else globals()[sys.argv[1]]()
