"""Three ranks call every operator of torch.distributed with staging on. Exits with 1 if a check fails.

It needs nothing but torch, so any release can run it: `python staged_ranks.py [DEVICE]`.
"""

import os
import sys
import traceback
from pathlib import Path
from unittest import mock

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional

sys.path.insert(0, str(Path(__file__).parents[3] / "python"))
from lockstep.worker import staging
from lockstep.worker.group import Group
from lockstep.worker.traffic import Traffic

DEVICE = torch.device(sys.argv[1] if len(sys.argv) > 1 else "cpu")
RANKS = range(3)
WORLD = "0"  # The default group's name.
rank = mesh = None


def of(owner, rows=6, dtype=torch.float32):
    return (torch.arange(rows * 2, device=DEVICE).view(rows, 2) + 16 * owner).to(dtype)


def blank(rows=6, dtype=torch.float32):
    return torch.zeros(rows, 2, device=DEVICE).to(dtype)


def total():
    return sum(map(of, RANKS))


def same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def check_rooted():
    tensor = of(rank)
    dist.broadcast(tensor, 1)
    same(tensor, of(1))
    dist.scatter(tensor, [of(each + 3) for each in RANKS] if rank == 2 else None, 2)
    same(tensor, of(rank + 3))
    parts = [blank() for _ in RANKS]
    dist.gather(of(rank), parts if rank == 1 else None, 1)
    same(parts, [of(each) if rank == 1 else blank() for each in RANKS])
    dist.reduce(tensor := of(rank), 2)
    same(tensor, total() if rank == 2 else of(rank))


def check_all_gather():
    uneven = [blank(each) for each in RANKS]
    dist.all_gather(uneven, of(rank, rank))
    same(uneven, [of(each, each) for each in RANKS])
    stacked = blank(18).view(3, 6, 2)
    dist.all_gather_into_tensor(stacked, of(rank), async_op=True).wait()
    same(stacked, torch.stack([of(each) for each in RANKS]))
    by_rank = [[blank(1), blank(2)] for _ in RANKS]
    dist.all_gather_coalesced(by_rank, [of(rank, 1), of(rank, 2)])
    same(by_rank, [[of(each, 1), of(each, 2)] for each in RANKS])


def check_dtypes():
    for dtype in (torch.bool, torch.int16, torch.bfloat16, torch.float8_e4m3fn, torch.float64):
        dist.all_gather_into_tensor(whole := blank(18, dtype), of(rank, dtype=dtype))
        same(whole.double(), torch.cat([of(each, dtype=dtype).double() for each in RANKS]))
    dist.all_reduce(flags := torch.arange(4, device=DEVICE) == rank, dist.ReduceOp.MAX)
    assert flags.tolist() == [True, True, True, False]
    dist.broadcast(scalar := torch.tensor(rank * 1j, device=DEVICE), 2)
    assert scalar.item() == 2j


def check_all_to_all():
    parts = [blank(each + rank) for each in RANKS]
    dist.all_to_all(parts, [of(3 * rank + each, each + rank) for each in RANKS])
    same(parts, [of(3 * each + rank, each + rank) for each in RANKS])
    dist.all_to_all_single(even := blank(), of(rank))
    same(even, torch.cat([of(each).chunk(3)[rank] for each in RANKS]))
    dist.all_to_all_single(uneven := blank(3 * rank), of(rank, 3), [rank] * 3, [0, 1, 2])
    same(uneven, torch.cat([of(each, 3).split([0, 1, 2])[rank] for each in RANKS]))


def check_reductions():
    for operation, expected in (("SUM", total()), ("AVG", of(1)), ("MAX", of(2))):
        operation = getattr(dist.ReduceOp, operation)
        dist.all_reduce(tensor := of(rank), operation)
        same(tensor, expected)
        dist.reduce_scatter_tensor(part := blank(2), of(rank), operation)
        same(part, expected.chunk(3)[rank])
        dist.reduce_scatter(part := blank(rank + 1), list(of(rank).split([1, 2, 3])), operation)
        same(part, expected.split([1, 2, 3])[rank])
    dist.all_reduce_coalesced(both := [of(rank), -of(rank)])
    same(both, [total(), -total()])
    tensor = of(rank).view(1, 2, 3, 2)
    dist.all_reduce(tensor := tensor.contiguous(memory_format=torch.channels_last))
    same(tensor, total().view(1, 2, 3, 2))


def check_functional():
    operators, own = torch.ops._c10d_functional, of(rank)
    gathered = torch.cat([of(each) for each in RANKS])
    same(operators.wait_tensor(operators.all_gather_into_tensor(own, 3, WORLD)), gathered)
    same(operators.wait_tensor(operators.reduce_scatter_tensor(own, "avg", 3, WORLD)), of(1).chunk(3)[rank])
    same(functional.all_reduce(own, "sum", dist.group.WORLD) + 0, total())
    exchanged = torch.cat([of(each).chunk(3)[rank] for each in RANKS])
    same(functional.all_to_all_single(own, None, None, dist.group.WORLD) + 0, exchanged)
    if hasattr(operators, "isend"):
        sent = operators.isend(own, (rank + 1) % 3, 0, WORLD)
        same(operators.wait_tensor(operators.irecv(blank(), (rank - 1) % 3, 0, WORLD)), of((rank - 1) % 3))
        operators.wait_tensor(sent)


def check_ring():
    after, before = (rank + 1) % 3, (rank - 1) % 3
    # More than a socket's buffer holds, and every rank receives first.
    rows = 1 << 20
    works = [dist.irecv(received := blank(rows), before), dist.isend(of(rank, rows), after)]
    for work in works * 2:
        work.wait()
    same(received, of(before, rows))
    batch = [dist.P2POp(dist.isend, of(rank), after), dist.P2POp(dist.irecv, received := blank(), before)]
    for work in dist.batch_isend_irecv(batch):
        work.wait()
    same(received, of(before))
    # As torch 2.4 batches them on a GPU.
    with dist._coalescing_manager(dist.group.WORLD, DEVICE, async_ops=True) as manager:
        dist.isend(of(rank), after)
        dist.irecv(received := blank(), before)
    manager.wait()
    same(received, of(before))


def check_any_source():
    if rank == 2:
        dist.send(of(rank), 0, tag=7)
    if rank == 0:
        source = dist.recv(received := blank(), tag=7)
        assert source == 2
        same(received, of(2))
    dist.barrier()


def check_autograd_does_not_see_the_copies():
    weight = of(rank).requires_grad_()
    loss = weight.square().sum()
    dist.all_reduce(weight)
    loss.backward()
    same(weight.grad, 2 * total())
    with torch.inference_mode():
        tensor = of(rank)
    dist.all_reduce(tensor)
    same(tensor, total())


def check_ddp():
    linear = torch.nn.Linear(2, 1, bias=False, device=DEVICE)
    model = torch.nn.parallel.DistributedDataParallel(linear)
    for _ in range(2):
        model(3 * of(rank)).sum().backward()
    same(linear.weight.grad, 2 * total().sum(0, keepdim=True))


def check_traffic():
    traffic = Traffic(mesh)
    traffic.begin()
    for work in [dist.isend(of(rank), (rank + 1) % 3), dist.irecv(blank(), (rank - 1) % 3)]:
        work.wait()
    assert traffic.finish() == {"collectives": 1, "axes_used": ["tp"]}
    traffic.begin()
    dist.all_reduce(of(rank), group=mesh.get_group("dp"))
    assert traffic.finish() == {"collectives": 0, "axes_used": []}
    functional.all_gather_tensor(of(rank), 0, mesh["tp"]) + 0
    assert traffic.finish() == {"collectives": 1, "axes_used": ["tp"]}


def check_later_groups():
    dist.init_process_group("nccl")
    asked = [dist.new_group(backend=backend) for backend in (None, "nccl", "cpu:gloo,cuda:nccl")]
    for group in (mesh.get_group("tp"), mesh.get_group("dp"), *asked):
        assert dist.get_backend(group) == "gloo"
        assert group._get_backend(DEVICE).options._timeout.days == 1


def check_every_operator_was_staged():
    names = {name[6:] for name in torch._C._dispatch_get_all_op_names() if name.startswith("c10d::")}
    assert names - set(staging._OPERATORS) <= {"barrier", "monitored_barrier_", "check_for_nan"}
    unused = [name for name, kernel in staging._OPERATORS.items() if not kernel.called]
    assert rank > 0 or not unused, unused


def run_rank(group, port):
    global mesh
    torch.set_num_threads(1)
    staging._OPERATORS.update({name: mock.Mock(wraps=each) for name, each in staging._OPERATORS.items()})
    if DEVICE.type == "cpu":
        staging.stage_through_host("BackendSelect")
    request = {"rank": rank, "hosts": ["here"] * 3, "address": "127.0.0.1", "port": port, "backend": "gloo"}
    mesh = group.join(request | {"mesh": [["dp", 1], ["tp", 3]]}, DEVICE)
    for name, check in list(globals().items()):
        if name.startswith("check_"):
            check()
    dist.barrier()


if __name__ == "__main__":
    first = Group()
    port = first.listen(one_host=True)
    children = []
    for rank in RANKS:
        if (child := os.fork()) == 0:
            try:
                run_rank(first if rank == 0 else Group(), port)
            except BaseException:
                # The other ranks then fail in their next collective.
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
        children.append(child)
    statuses = [os.waitpid(child, 0)[1] for child in children]
    sys.exit(any(statuses))
